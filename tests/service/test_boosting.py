"""Gradient boosting through the service, where it is measured, refitted, saved and explained."""

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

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


def noisy_line(seed, noise):
    X = normal(2000, 2, seed)
    return numbers(X[:, :1], y=10 + X[:, 0] + noise(X[:, 1]))


@pytest.mark.parametrize(
    ("params", "noise"),
    [
        ({"loss": "quantile", "quantile": 0.9}, lambda z: 1.5 * z),
        # A quarter of the targets are far too high, so the median has a poor RMSE.
        ({"loss": "absolute"}, lambda z: 0.1 * z + 10 * (z > 0.67)),
    ],
    ids=["quantile", "absolute"],
)
def test_a_model_is_judged_by_what_its_loss_aims_at(server, params, noise):
    first = server.train_on(noisy_line(0, noise), **BODY, params=params)
    metrics, name = first["metrics"], first["name"]
    assert metrics["test"]["r2"] < 0
    assert not any("baseline" in warning for warning in first["warnings"])
    assert server.train_on(noisy_line(1, noise), **BODY, params=params, name=name)["promoted"]
    weak = params | {"iterations": 2}
    assert not server.train_on(noisy_line(2, noise), **BODY, params=weak, name=name)["promoted"]


def test_a_quantile_model_reports_its_pinball_loss_and_coverage(server):
    params = {"loss": "quantile", "quantile": 0.8}
    model = server.train_on(COUNTS, **BODY, params=params, split=None)
    predicted = server.predict(model["ref"], COUNTS.drop("y").to_dicts())["predictions"]
    y, reported = COUNTS["y"].to_numpy(), model["metrics"]["train"]
    assert reported["pinball_loss"] == pytest.approx(mean_pinball_loss(y, predicted, alpha=0.8))
    assert reported["coverage"] == pytest.approx(np.mean(y <= predicted))
