"""Intervals cover the share of fresh rows that they are asked to, whatever the model and split."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from algorithms import catalogue
from tests.frames import normal, numbers
from tests.tasks.training import predict, train

REGRESSORS = [name for name, task in catalogue.entries() if task == "regression"]
QUICK = {
    "random_forest": {"trees": 10},
    "mlp": {"iterations": 5},
    "tabular_network": {"iterations": 3},
}


def uneven(count, seed):
    """The noise is four times as large where x1 is positive."""
    X = normal(count, 3, seed)
    return numbers(X[:, :2], y=2 * X[:, 0] + np.where(X[:, 1] > 0, 2, 0.5) * X[:, 2])


def covered(trained, fresh, level=0.9):
    answer, y = predict(trained, fresh, interval=level), fresh["y"].to_numpy()
    return (answer["lower"] <= y) & (y <= answer["upper"])


@pytest.mark.parametrize("algorithm", REGRESSORS)
def test_every_regressor_has_intervals(algorithm):
    trained = train(uneven(1500, 0), algorithm=algorithm, params=QUICK.get(algorithm, {}))
    # The coverage of one model, from 300 scored rows, has a deviation of 0.017.
    assert covered(trained, uneven(3000, 1)).mean() == pytest.approx(0.9, abs=0.055)


def test_intervals_are_nested_and_wider_where_the_noise_is():
    trained, fresh = train(uneven(8000, 0), algorithm="linear_regression"), uneven(5000, 1)
    half, most = (predict(trained, fresh, interval=level) for level in (0.5, 0.9))
    assert (most["lower"] < half["lower"]).all()
    assert (half["lower"] < half["predictions"]).all()
    noisy, width = fresh["x1"].to_numpy() > 0, most["upper"] - most["lower"]
    assert width[noisy].mean() > 2.3 * width[~noisy].mean()
    assert covered(trained, fresh)[noisy].mean() > 0.82
    assert covered(trained, fresh, 0.5).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "body"),
    [(200, {}), (1000, {}), (1000, {"refit": False}), (1200, {"split": {"test": 0, "folds": 3}})],
    ids=["few rows", "refit", "no refit", "folds"],
)
def test_coverage_is_right_on_average_for_a_model_that_gains_from_rows(rows, body):
    def smooth(count, seed):
        X = normal(count, 4, seed)
        return numbers(X[:, :3], y=X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.1 * X[:, 3])

    fresh, body = smooth(3000, 99), body | {"algorithm": "decision_tree"}
    shares = [covered(train(smooth(rows, seed), **body), fresh).mean() for seed in range(12)]
    assert 0.88 < np.mean(shares) < 0.92


def test_coverage_holds_on_later_rows_when_the_noise_has_changed():
    def coverage(seed):
        x, noise = normal(3000, 2, seed).T
        at = [datetime(2021, 1, 1) + timedelta(hours=8 * row) for row in range(3000)]
        y = x + noise * np.where(np.arange(3000) < 1500, 1, 3)
        frame = pl.DataFrame({"at": at, "x": x, "y": y})
        trained = train(frame[:2500], algorithm="linear_regression")
        assert trained.data.split.in_time_order
        return covered(trained, frame[2500:]).mean()

    assert 0.88 < np.mean([coverage(seed) for seed in range(8)]) < 0.92


def test_test_rows_that_the_user_set_aside_do_not_shape_the_intervals():
    frame = uneven(1500, 0).with_columns(split=pl.Series(["train"] * 1200 + ["test"] * 300))
    spoiled = frame.with_columns(y=pl.when(pl.col("split") == "test").then(-99).otherwise("y"))
    first, second = (
        predict(train(rows, algorithm="linear_regression"), frame[:9], interval=0.9)["upper"]
        for rows in (frame, spoiled)
    )
    assert np.array_equal(first, second)


def test_bounds_keep_the_sign_of_a_target_that_has_one():
    frame = uneven(600, 0).with_columns(pl.col("y").clip(0))
    assert (
        predict(train(frame, algorithm="linear_regression"), frame, interval=0.9)["lower"].min()
        == 0
    )
