"""Row weights reach every supervised fit, metric, baseline and threshold."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from algorithms import catalogue
from algorithms.metrics.accumulators import ClassAccumulator
from tests.frames import normal, numbers
from tests.tasks.training import predict, train

SUPERVISED = [
    (name, task)
    for name, task in catalogue.entries()
    if task in ("classification", "regression") and name != "cnn"
]
QUICK = {
    "random_forest": {"trees": 10},
    "mlp": {"iterations": 30},
    "tabular_network": {"iterations": 30},
}


def outvoted(count=500):
    """In two thirds of the rows y falls with x0, but those in which it rises hold the weight."""
    X, heavy = normal(count, 2), np.arange(count) % 3 == 0
    y = np.where(heavy, 1, -1) * X[:, 0] + 0.1 * X[:, 1]
    return numbers(X[:, :1], y=y, w=np.where(heavy, 5000.0, 50.0))


def sided(count=900):
    """A table that states its split, so that a test can pick out the same rows."""
    X, rng = normal(count, 3), np.random.default_rng(1)
    y, w = np.exp(X[:, 0] + X[:, 2]), rng.exponential(size=count) * np.exp(X[:, 1])
    return numbers(X[:, :2], y=y, w=w, split=["train", "validation", "test"] * (count // 3))


def side(frame, name):
    rows = frame.filter(split=name)
    return rows, rows["y"].to_numpy(), rows["w"].to_numpy()


@pytest.mark.parametrize(
    ("name", "task"), [*SUPERVISED, ("auto", "classification"), ("auto", "regression")]
)
def test_every_algorithm_follows_the_rows_that_hold_the_weight(name, task):
    frame = outvoted()
    if task == "classification":
        frame = frame.with_columns(pl.col("y") > 0)
    trained = train(frame, algorithm=name, task=task, weight="w", params=QUICK.get(name, {}))
    assert [column.name for column in trained.model.inputs] == ["x0"]
    x = np.linspace(-1.5, 1.5, 100)
    answers = np.array(predict(trained, pl.DataFrame({"x0": x}))["predictions"], float)
    assert np.corrcoef(x, answers)[0, 1] > 0.3


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("mape", metrics.mean_absolute_percentage_error),
        ("rmsle", metrics.root_mean_squared_log_error),
        ("poisson_deviance", metrics.mean_poisson_deviance),
    ],
)
def test_each_metric_of_numbers_and_its_baseline_match_scikit_learn(metric, reference):
    frame = sided()
    trained = train(frame, algorithm="gradient_boosting", weight="w", metric=metric, refit=False)
    (rows, y, w), (_, known, known_w) = side(frame, "test"), side(frame, "train")
    predicted, figures = predict(trained, rows)["predictions"], trained.metrics
    assert figures.test[metric] == pytest.approx(reference(y, predicted, sample_weight=w))
    assert figures.test["r2"] == pytest.approx(metrics.r2_score(y, predicted, sample_weight=w))
    best = min(
        np.geomspace(0.05, 3, 100),
        key=lambda c: reference(known, np.full(300, c), sample_weight=known_w),
    )
    trivial = reference(y, np.full(300, best), sample_weight=w)
    assert figures.baseline[metric] == pytest.approx(trivial, rel=0.02)


def test_class_metrics_and_the_threshold_match_scikit_learn():
    frame = sided().with_columns(pl.col("y") > 2)
    trained = train(frame, algorithm="logistic_regression", weight="w", threshold="f1", refit=False)
    rows, y, w = side(frame, "test")
    answer = predict(trained, rows)
    labels, scores = answer["predictions"], answer["probabilities"][:, 1]
    assert trained.metrics.test == pytest.approx(
        {
            name: getattr(metrics, f"{name}_score")(y, labels, sample_weight=w)
            for name in ("accuracy", "precision", "recall", "f1", "balanced_accuracy")
        }
        | {
            "roc_auc": metrics.roc_auc_score(y, scores, sample_weight=w),
            "average_precision": metrics.average_precision_score(y, scores, sample_weight=w),
            "log_loss": metrics.log_loss(y, scores, sample_weight=w),
        }
    )
    _, known, known_w = side(frame, "train")
    prior = np.full(300, np.average(known, weights=known_w))
    trivial = metrics.log_loss(y, prior, sample_weight=w)
    assert trained.metrics.baseline["log_loss"] == pytest.approx(trivial)

    rows, y, w = side(frame, "validation")
    scores = predict(trained, rows)["probabilities"][:, 1]
    precision, recall, _ = metrics.precision_recall_curve(y, scores, sample_weight=w)
    best = np.max(2 * precision * recall / (precision + recall + 1e-300))
    assert trained.metrics.validation["f1"] == pytest.approx(best)


def test_whole_weights_count_as_repeated_rows_across_blocks():
    rng = np.random.default_rng(0)
    codes, weight = rng.integers(3, size=200), rng.integers(1, 5, 200)
    rows = codes, (p := rng.dirichlet([1, 1, 1], 200)), p.argmax(axis=1)
    first, second = (
        ClassAccumulator.of(*(one[part] for one in rows), None, weight[part] * 1.0)
        for part in (slice(70), slice(70, None))
    )
    repeated = ClassAccumulator.of(*(one.repeat(weight, axis=0) for one in rows), None)
    assert (first + second).metrics() == pytest.approx(repeated.metrics())


def test_multi_label_metrics_are_weighted():
    frame = sided().with_columns(a=pl.col("y") > 1, b=pl.col("y") > 3)
    body = {"algorithm": "logistic_regression", "weight": "w", "ignore": ["y"], "refit": False}
    trained, (rows, _, w) = train(frame, ["a", "b"], **body), side(frame, "test")
    flags = predict(trained, rows)["probabilities"] > 0.5
    expected = metrics.f1_score(rows["a", "b"].to_numpy(), flags, average="micro", sample_weight=w)
    assert trained.metrics.test["f1"] == pytest.approx(expected)


def test_the_unit_of_weights_and_rows_of_weight_zero_change_nothing():
    frame = outvoted()
    junk = frame[:50].with_columns(y=1e6, w=0.0)
    first, second = (
        train(rows, algorithm="linear_regression", params={"l2": 50}, weight="w")
        for rows in (frame, pl.concat([frame, junk]).with_columns(pl.col("w") / 1e6))
    )
    assert first.metrics.test == pytest.approx(second.metrics.test)
    assert "Rows with an empty target or a weight of 0 were left out: 50." in second.report.warnings
