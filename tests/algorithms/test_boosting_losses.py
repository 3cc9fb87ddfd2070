"""The losses of gradient boosting, against calculus, scikit-learn's metrics and LightGBM."""

from functools import partial

import lightgbm
import numpy as np
import pytest
from scipy import optimize
from sklearn import metrics

from algorithms.ensembles.boosting import GradientBoostingRegressor
from algorithms.ensembles.losses import BinaryLogLoss, ScoredRows, SoftmaxLogLoss
from algorithms.ensembles.regression_losses import (
    AbsoluteError,
    HuberLoss,
    QuantileLoss,
    SquaredError,
    TweedieLoss,
)
from algorithms.errors import FitError, ParameterError
from algorithms.features import Features
from algorithms.rows import Block, Rows
from tests.algorithms.saving import reloaded

SMOOTH = [SquaredError(), TweedieLoss(1), TweedieLoss(1.3, scale=0.7), TweedieLoss(2)]
LINE_SEARCHED = [AbsoluteError(), QuantileLoss(0.8), HuberLoss(delta=1.2)]

# For each loss: our other parameters, LightGBM's, and the metric that it should lower.
CASES = {
    "absolute": ({}, {"objective": "l1"}, metrics.mean_absolute_error),
    "huber": ({}, {"objective": "huber"}, metrics.mean_absolute_error),
    "quantile": (
        {"quantile": 0.9},
        {"objective": "quantile", "alpha": 0.9},
        partial(metrics.mean_pinball_loss, alpha=0.9),
    ),
    "poisson": ({}, {"objective": "poisson"}, metrics.mean_poisson_deviance),
    "gamma": ({}, {"objective": "gamma"}, metrics.mean_gamma_deviance),
    "tweedie": ({}, {"objective": "tweedie"}, partial(metrics.mean_tweedie_deviance, power=1.5)),
}


def booster(loss, **params):
    return GradientBoostingRegressor(loss=loss, **CASES[loss][0], **params)


def table_for(loss, count):
    """Rows whose target has the kind of noise that this loss is meant for."""
    rng = np.random.default_rng(count)
    X = rng.normal(size=(count, 4))
    mean = np.exp(0.6 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.4 * (X[:, 2] > 0))
    return X, {
        "poisson": rng.poisson(mean).astype(float),
        "gamma": rng.gamma(3, mean / 3),
        "tweedie": rng.gamma(2 * rng.poisson(mean), 0.5),
    }.get(loss, mean + 0.5 * rng.standard_t(2, count))


@pytest.mark.parametrize("loss", [*SMOOTH, *LINE_SEARCHED, BinaryLogLoss(), SoftmaxLogLoss(4)])
def test_derivatives_match_finite_differences(loss):
    rng = np.random.default_rng(0)
    y = rng.gamma(2, size=30)
    if isinstance(loss, BinaryLogLoss | SoftmaxLogLoss):
        y = rng.integers(max(loss.outputs, 2), size=30).astype(float)
    rows = ScoredRows(y, rng.uniform(0.5, 3, 30), rng.normal(1, size=(loss.outputs, 30)))
    gradients, hessians = np.empty((2, loss.outputs, 30))
    for part in slice(0, 11), slice(11, 30):
        loss.derivatives(rows, part, gradients, hessians)

    for output, step in enumerate(1e-4 * np.eye(loss.outputs)[:, :, None]):
        low, mid, high = (
            rows.weight * loss.row_losses(y, rows.scores + k * step) for k in (-1, 0, 1)
        )
        np.testing.assert_allclose(gradients[output], (high - low) / 2e-4, rtol=1e-5)
        second = (high - 2 * mid + low) / 1e-8 * (4 / 3 if loss.outputs == 4 else 1)
        expected = rows.weight if loss in LINE_SEARCHED else second
        np.testing.assert_allclose(hessians[output], expected, rtol=1e-3)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_the_tweedie_loss_is_half_of_scikit_learns_deviance(power):
    y, means = np.array([0.1 * (power == 2), 1, 7]), np.array([0.5, 1, 3])
    ours = TweedieLoss(power).row_losses(y, np.log([means])).mean()
    assert 2 * ours == pytest.approx(metrics.mean_tweedie_deviance(y, means, power=power))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", [*SMOOTH, AbsoluteError(), QuantileLoss(0.8)])
def test_the_initial_score_is_the_best_constant(loss, weighted):
    rng = np.random.default_rng(1)
    y, weight = rng.gamma(2, size=41), rng.uniform(0.1, 5, 41) if weighted else np.ones(41)

    def cost(score):
        return weight @ loss.row_losses(y, np.full((1, 41), score))

    best = optimize.minimize_scalar(cost, bounds=(-5, 10))
    assert cost(loss.initial_scores(y, weight)[0]) <= best.fun + 1e-9


@pytest.mark.parametrize("loss", CASES)
def test_each_loss_does_as_well_as_lightgbm_and_better_than_squared_error(loss):
    (X, y), (test_X, test_y) = table_for(loss, 3000), table_for(loss, 6000)
    _, settings, metric = CASES[loss]
    shape = {"n_estimators": 100, "num_leaves": 8, "verbose": -1, "n_jobs": 1}
    models = (
        booster(loss, iterations=100, leaves=8),
        lightgbm.LGBMRegressor(**shape, **settings),
        GradientBoostingRegressor(iterations=100, leaves=8),
    )
    ours, theirs, squared = (model.fit(X, y).predict(test_X) for model in models)
    assert metric(test_y, ours) < 1.02 * metric(test_y, theirs)
    assert metric(test_y, ours) < metric(test_y, np.maximum(squared, 0.01))


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_quantile_has_its_share_of_new_targets_below_it(quantile):
    (X, y), (test_X, test_y) = table_for("gamma", 3000), table_for("gamma", 6000)
    model = GradientBoostingRegressor(loss="quantile", quantile=quantile).fit(X, y)
    assert np.mean(test_y < model.predict(test_X)) == pytest.approx(quantile, abs=0.05)


@pytest.mark.parametrize("loss", ["absolute", "huber", "quantile", "poisson", "tweedie"])
def test_a_target_that_is_mostly_zero_is_learned(loss):
    X = np.arange(400.0)[:, None]
    model = booster(loss, iterations=100).fit(X, 5.0 * (X[:, 0] >= 370))
    np.testing.assert_allclose(model.predict([[10], [395]]), [0, 5], atol=0.1)


@pytest.mark.parametrize("loss", CASES)
def test_the_unit_of_the_target_does_not_matter(loss):
    X, y = table_for(loss, 500)
    small, large = (
        booster(loss, iterations=10).fit(X, unit * y).predict(X) / unit for unit in (2**-30, 2**30)
    )
    np.testing.assert_allclose(small, large, rtol=1e-5)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_a_log_link_stays_in_range_beside_a_few_huge_targets(loss):
    X = np.arange(5000.0)[:, None]
    y = np.where(X[:, 0] >= 4980, 1e9, 1.0)
    predictions = booster(loss, iterations=40, learning_rate=1, min_leaf=1).fit(X, y).predict(X)
    assert 0 < predictions.min() < predictions.max() < 2e9


@pytest.mark.parametrize("loss", CASES)
def test_a_loaded_models_contributions_add_up_to_its_prediction(loss):
    X, y = table_for(loss, 400)
    X[:, 3] = 1
    model = booster(loss, iterations=20).fit(X, y)
    base, contributions, scale = reloaded(model).explain(X[:40])
    assert scale == "prediction"
    np.testing.assert_allclose((base + contributions.sum(axis=1))[:, 0], model.predict(X[:40]))
    assert not contributions[:, 3].any()
    assert np.corrcoef(X[:40, 0], contributions[:, 0, 0])[0, 1] > 0.7


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, -1, -2], "poisson loss cannot take a negative target, but the rows have 2"),
        ("tweedie", [0, 1, -1], "tweedie loss cannot take a negative"),
        ("gamma", [1, 0, 2], "cannot take a target of zero.*use the loss 'tweedie'"),
        ("poisson", [0, 0, 0], "Every target is zero"),
    ],
)
def test_targets_that_a_loss_cannot_take_are_refused(loss, y, message):
    with pytest.raises(FitError, match=message):
        booster(loss).fit(np.eye(3), y)


def test_a_negative_target_among_the_validation_rows_is_refused_too():
    good = Block(*table_for("poisson", 100), np.ones(100))
    rows = Rows(good, Features.plain(4), good._replace(y=good.y - 1))
    with pytest.raises(FitError, match="negative target"):
        booster("poisson").fit_rows(rows)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "quantile"}, "needs a `quantile`"),
        ({"quantile": 0.9}, "only when `loss` is 'quantile'"),
        ({"loss": "quantile", "quantile": 90}, "less than 1"),
        ({"loss": "gamma", "tweedie_power": 1.2}, "only when `loss` is 'tweedie'"),
    ],
)
def test_parameters_that_do_not_suit_the_loss_are_refused(params, message):
    with pytest.raises(ParameterError, match=message):
        GradientBoostingRegressor.build(params)
