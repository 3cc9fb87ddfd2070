"""Gradient boosting through the service, where it is measured, refitted, saved and explained."""

import numpy as np
import pytest

from tests.frames import normal, numbers

X = normal(1500, 2, 0)
COUNTS = numbers(X, y=np.random.default_rng(0).poisson(np.exp(1 + X[:, 0])))
BODY = {"algorithm": "gradient_boosting", "task": "regression", "target": "y"}


def test_a_refitted_model_says_that_it_stopped_early(server):
    summary = server.train_on(COUNTS, **BODY)["summary"]
    assert summary["rows"]["served"] == len(COUNTS)
    assert summary["stopped"] == "the validation cost stopped falling"


def test_a_poisson_model_is_served_with_explanations_that_add_up(server):
    model = server.train_on(COUNTS, **BODY, params={"loss": "poisson"})
    answer = server.predict(model["ref"], [{"x0": 1, "x1": 0}], explain=True)
    assert answer["predictions"][0] == pytest.approx(np.exp(2), rel=0.2)
    total = answer["base"][0] + sum(answer["contributions"][0].values())
    assert total == pytest.approx(answer["predictions"][0])
