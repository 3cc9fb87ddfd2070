"""Every model that says it learns online does so, from a single feedback row."""

import numpy as np
import pytest

from algorithms import catalogue
from algorithms.ensembles.multilabel import MultiLabel
from algorithms.estimator import Estimator
from tests.frames import normal, numbers
from tests.service.test_online import teach


def says_online(name, task):
    algorithm = catalogue.lookup(name, task)()
    is_estimator = isinstance(algorithm, Estimator)
    return algorithm.traits.online if is_estimator else getattr(algorithm, "online", False)


ONLINE = [(name, task, {}) for name, task in catalogue.entries() if says_online(name, task)]
ONLINE += [
    (name, "multilabel", {"chain": chain})
    for name, task, _ in ONLINE
    for chain in (False, True)
    if task == "classification"
]


def training_case(task):
    """Return a table for the task, the request's fields, and the output that learning moves."""
    X = normal(300, 3, 0)
    a, b = (X[:, :2] + X[:, 2:] > 0).T.astype(int)
    columns, fields, output = {
        "regression": ({"y": X.sum(axis=1)}, {"target": "y"}, "predictions"),
        "classification": ({"y": a}, {"target": "y"}, "probabilities"),
        "multilabel": ({"a": a, "b": b}, {"target": ["a", "b"]}, "probabilities"),
        "clustering": ({}, {}, "distances"),
        "anomaly": ({}, {}, "scores"),
        "policy": ({"action": np.where(a, "up", "down"), "reward": X[:, 2]}, {}, "values"),
    }[task]
    return numbers(X[:, :2], **columns), fields, output


@pytest.mark.parametrize(("name", "task", "options"), ONLINE, ids=str)
def test_one_feedback_row_changes_the_answer(server, name, task, options):
    table, fields, output = training_case(task)
    model = server.train_on(table, algorithm=name, task=task, online=True, **fields, **options)
    asked = table.select("x0", "x1").head(1).to_dicts()
    before = server.predict(model["name"], asked)[output]
    assert teach(server, model["name"], table.head(1), asked)[output] != before


@pytest.mark.parametrize(
    "estimator",
    [
        MultiLabel(by_label=("logistic_regression", "random_forest")),
        catalogue.lookup("bagging", "classification")(base="logistic_regression"),
        catalogue.lookup("averaging", "classification")(members=("naive_bayes",)),
        catalogue.lookup("self_training", "classification")(base="naive_bayes"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_model_does_not_claim_it_just_because_a_member_can(estimator):
    assert not estimator.traits.online
