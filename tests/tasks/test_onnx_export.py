"""ONNX Runtime, given an exported graph, answers as the model does."""

import numpy as np
import onnx
import polars as pl
import pytest

from algorithms import catalogue
from service.errors import InvalidError
from service.exchange.onnx_out.models import to_onnx
from service.tables.cells import RowCells
from tests.onnx_files import run_onnx
from tests.tasks.training import train

SMALL = {
    "random_forest": {"trees": 8},
    "gradient_boosting": {"iterations": 15},
    "bagging": {"bags": 3},
    "mlp": {"hidden": [8], "iterations": 3},
    "tabular_network": {"hidden": [8], "iterations": 3},
}
MEMBERS = [{"algorithm": name, "params": SMALL[name]} for name in SMALL]
SMALL["averaging"] = {"members": MEMBERS}
CONVERTED = {*SMALL, "linear_regression", "logistic_regression", "decision_tree"}
TARGETS = {"classification": ["yes", "grade"], "regression": ["amount"]}


def rows(count, seed):
    rng = np.random.default_rng(seed)
    size, shop = rng.normal(50, 20, count).round(1), rng.integers(0, 130, count)
    plan, member = rng.choice(["basic", "plus", "pro"], count), rng.random(count) < 0.4
    code = rng.choice([200, 404, 500], count)
    score = size / 20 + (plan == "pro") * (1 + member) + shop % 2 + (code == 404)
    score += rng.normal(0, 0.3, count)
    inputs = {
        "size": size,
        "stamp": 1e7 + rng.random(count) / 10,  # Single precision cannot tell these apart.
        "visits": rng.poisson(1, count),
        "plan": plan,
        "shop": [f"s{number}" for number in shop],
        "member": member,
        "status_code": code,
    }
    frame = pl.DataFrame(inputs).with_columns(
        pl.when(pl.Series(rng.random(count) > 0.1)).then(pl.col(name)).alias(name)
        for name in ("size", "plan", "member", "status_code")
    )
    grade = np.digitize(score, [3, 4.5])
    return frame.with_columns(
        yes=score > 4, grade=np.array([*"abc"])[grade], amount=np.exp(score / 3)
    )


def fitted(target, **body):
    table = rows(500, seed=0).drop({"yes", "grade", "amount"} - {target})
    return train(table, target, **{"split": None} | body).model


def assert_same_answers(model):
    asked = rows(200, seed=1).to_dicts()
    asked[0] = dict.fromkeys(asked[0])
    asked[1] |= {"plan": "unheard of", "status_code": 418, "size": 1e4, "visits": -3}
    content = to_onnx(model)
    onnx.checker.check_model(onnx.load_from_string(content), full_check=True)
    theirs, ours = run_onnx(content, asked), model.predict(RowCells(asked))
    if model.task == "regression":
        assert np.std(ours["predictions"]) > 0
        assert theirs["predictions"] == pytest.approx(ours["predictions"], rel=1e-5, abs=1e-5)
    else:
        np.testing.assert_allclose(theirs["probabilities"], ours["probabilities"], atol=1e-5)
        top = np.sort(ours["probabilities"])
        is_clear = top[:, -1] - top[:, -2] > 1e-5
        assert (theirs["predictions"] == np.array(ours["predictions"]))[is_clear].all()


@pytest.mark.parametrize(
    ("algorithm", "target"),
    [
        (name, target)
        for name, task in catalogue.entries()
        if name in CONVERTED
        for target in TARGETS.get(task, ())
    ],
)
def test_each_converted_algorithm_agrees_with_onnx_runtime(algorithm, target):
    assert_same_answers(fitted(target, algorithm=algorithm, params=SMALL.get(algorithm, {})))


@pytest.mark.parametrize(
    ("algorithm", "target", "params", "others"),
    [
        ("gradient_boosting", "amount", {"loss": "poisson"}, {}),
        ("gradient_boosting", "amount", {"loss": "squared_log"}, {}),
        ("gradient_boosting", "amount", {"loss": "quantile", "quantile": 0.9}, {}),
        ("gradient_boosting", "grade", {"shared_trees": True}, {}),
        ("gradient_boosting", "grade", {"shared_trees": False}, {"metric": "balanced_accuracy"}),
        ("logistic_regression", "yes", {}, {"threshold": 0.2, "positive": False}),
        ("logistic_regression", "grade", {"multiclass": "one_vs_all"}, {}),
        ("linear_regression", "amount", {}, {"preprocess": {"polynomial": 2, "sqrt": True}}),
        ("linear_regression", "amount", {}, {"preprocess": {"pca": 3, "scale": "robust"}}),
        ("linear_regression", "amount", {}, {"preprocess": {"select": {"k": 3}}}),
        ("mlp", "grade", {"activation": "maxout", "batch_norm": True, "dropout": 0.2}, {}),
        ("mlp", "amount", {"activation": "tanh"}, {}),
        ("mlp", "yes", {"batch_norm": True}, {}),
        ("averaging", "grade", {"temperature": 1.5, "smoothing": 0.1}, {}),
    ],
)
def test_losses_thresholds_layers_and_preprocessing_carry_over(algorithm, target, params, others):
    params = SMALL.get(algorithm, {}) | params
    assert_same_answers(fitted(target, algorithm=algorithm, params=params, **others))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["yes", "amount"])
def test_the_default_model_agrees_with_onnx_runtime(target):
    table = rows(900, seed=0).drop({"yes", "grade", "amount"} - {target})
    assert_same_answers(train(table, target).model)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"algorithm": "naive_bayes"}, "it uses a naive_bayes"),
        ({"algorithm": "decision_tree", "params": {"method": "c45"}}, "down both sides"),
    ],
)
def test_another_algorithm_is_refused_with_the_reason(body, reason):
    with pytest.raises(InvalidError, match=reason):
        to_onnx(fitted("yes", **body))


def test_a_date_is_refused_by_its_name():
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 4, 9), eager=True)
    table = pl.DataFrame({"day": days, "y": np.arange(100) % 7 + 0.5})
    with pytest.raises(InvalidError, match="'day' is of type datetime"):
        to_onnx(train(table, algorithm="linear_regression", split=None).model)
