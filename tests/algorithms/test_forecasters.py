"""Forecasters against closed forms, plain recursions and series whose law is known."""

import numpy as np
import pytest

from algorithms import (
    BoostedForecaster,
    ExponentialSmoothing,
    ForecastEnsemble,
    SeasonalNaive,
    Theta,
)
from algorithms.forecast.backtest import Backtest
from algorithms.forecast.panel import Panel
from algorithms.forecast.state_space import ALPHA

EVERY = [SeasonalNaive, ExponentialSmoothing, Theta, BoostedForecaster, ForecastEnsemble]
NAN = np.nan


def forecast(kind, series, horizon, season=None, **params):
    panel = Panel.of(series, season)
    return kind(**params).fit(panel, horizon).predict(panel)


def test_seasonal_naive_repeats_the_latest_value_of_each_phase():
    values = forecast(SeasonalNaive, [[1, 2, 3, 4, NAN, 6], [7, 8]], 4, season=3).values
    assert values.tolist() == [[4, 2, 6, 4], [8, 7, 8, 8]]


def test_smoothing_continues_a_line_and_a_season_exactly():
    steps = np.arange(60)
    line = 5 + 2.0 * steps
    seasonal = line + np.array([3, -1, -4, 2])[steps % 4]
    values = forecast(ExponentialSmoothing, [line[:48], seasonal[:48]], 12, season=4).values
    assert values == pytest.approx(np.array([line[48:], seasonal[48:]]), rel=1e-6)


def test_smoothing_chooses_the_form_that_made_the_series():
    rng, steps = np.random.default_rng(0), np.arange(144)
    season = np.sin(steps * np.pi / 6)
    for series, form in [
        ((20 + 2 * steps) * (1 + 0.3 * season), "multiplicative season of 12"),
        (40 + 2 * steps + 20 * season, "additive season of 12"),
    ]:
        model = ExponentialSmoothing().fit(Panel.of([series + rng.normal(size=144)], 12), 12)
        assert model.summary()["forms"] == {f"linear trend, {form}": 1}


def test_simple_smoothing_finds_the_weight_of_a_local_level_model():
    rng = np.random.default_rng(1)
    errors = rng.normal(size=(40, 300))
    series = errors + 0.4 * (errors.cumsum(axis=1) - errors)
    model = ExponentialSmoothing(trend="none").fit(Panel.of(series), 1)
    assert model.forms_[:, ALPHA].mean() == pytest.approx(0.4, abs=0.03)


def test_theta_is_simple_smoothing_with_half_the_slope():
    """The formula is that of Hyndman and Billah (2003), for a series whose start is forgotten."""
    y = 100 + np.random.default_rng(2).normal(0.5, 1, 200).cumsum()
    model = Theta().fit(panel := Panel.of([y]), 6)
    alpha, level, slope = model.forms_[0, ALPHA], y[0], np.polyfit(range(200), y, 1)[0]
    for value in y:
        level += alpha * (value - level)
    assert model.predict(panel).values[0] == pytest.approx(
        level + slope / 2 * (np.arange(6) + 1 / alpha)
    )


def test_a_backtest_measures_what_a_loop_over_its_origins_does():
    y = np.random.default_rng(3).normal(50, 5, 60)
    backtest = Backtest(panel := Panel.of([y], 4), np.array([45]), np.array([60]), 6)
    scaled, errors, symmetric = [], [], []
    for origin in range(45, 55):
        truth, guess = y[origin : origin + 6], np.resize(y[origin - 4 : origin], 6)
        errors.append(np.abs(truth - guess))
        scaled.append(errors[-1] / np.abs(y[4:origin] - y[: origin - 4]).mean())
        symmetric.append(2 * errors[-1] / (truth + guess))
    expected = {"mase": np.mean(scaled), "mae": np.mean(errors), "smape": np.mean(symmetric)}
    measured = backtest.metrics(SeasonalNaive().values(panel, backtest.queries))
    assert measured == pytest.approx(expected)


def test_intervals_of_random_walks_widen_with_the_root_of_the_step_and_cover_their_share():
    walks = np.random.default_rng(4).normal(size=(600, 216)).cumsum(axis=1) - 100
    panel = Panel.of(walks[:, :200])
    model = SeasonalNaive().fit(panel, 16)
    for level in (0.5, 0.8, 0.95):
        _, lower, upper = model.predict(panel, level)
        covered = (lower <= walks[:, 200:]) & (walks[:, 200:] <= upper)
        assert covered.mean() == pytest.approx(level, abs=0.04)
    widths = (upper - lower).mean(axis=0)
    assert widths[15] / widths[0] == pytest.approx(4, rel=0.12)


@pytest.mark.parametrize("kind", EVERY)
def test_a_forecast_never_depends_on_values_from_its_origin_on(kind):
    rng = np.random.default_rng(5)
    series = rng.poisson(30, (4, 80)).astype(float)
    model, answers = kind().fit(Panel.of(series, 7), 9), []
    for _ in range(2):
        panel = Panel.of(series, 7)
        queries = panel.queries(np.arange(4), np.full(4, 60), np.full(4, 9))
        answers.append(np.array(model.answer(panel, queries)))
        series[:, 60:] = rng.normal(-500, 100, (4, 20))
    assert answers[0] == pytest.approx(answers[1], rel=1e-9)


@pytest.mark.parametrize("kind", EVERY)
def test_odd_series_get_finite_ordered_answers_and_stay_above_zero_if_they_were(kind):
    rng = np.random.default_rng(6)
    gappy = np.where(rng.random(60) < 0.5, NAN, rng.poisson(5, 60))
    never_negative = [
        [4],
        [0] * 30,
        [7] * 30,
        np.arange(40.0)[::-1],
        [1, *gappy, 2],
        [0] * 39 + [9],
    ]
    never_negative += [rng.lognormal(0, 4, length) for length in (2, 3, 5, 9, 25, 70)]
    values, lower, upper = forecast(kind, [*never_negative, -np.arange(30.0)], 10, season=4)
    assert np.isfinite([values, lower, upper]).all()
    assert ((lower <= values) & (values <= upper)).all()
    assert lower[:-1].min() == 0 > values[-1].max()
    assert values[1:3] == pytest.approx(np.repeat([[0], [7]], 10, axis=1))


def test_intermittent_demand_is_forecast_at_its_rate_and_not_at_zero():
    rng = np.random.default_rng(7)
    demand = (rng.random((40, 150)) < 0.15) * rng.integers(1, 6, (40, 150))
    values, lower, _ = forecast(ForecastEnsemble, demand, 7)
    assert values.mean() == pytest.approx(0.45, rel=0.2)
    assert not lower.any()


def test_the_ensemble_gives_most_weight_to_a_member_that_is_exact():
    pattern = np.random.default_rng(8).integers(0, 50, (5, 6))
    series = np.tile(pattern, 12).astype(float)
    series[:, :30] = series[::-1, :30] * 3  # An early regime misleads whatever averages seasons.
    model = ForecastEnsemble().fit(panel := Panel.of(series, 6), 6)
    assert model.scores_["seasonal_naive"] == 0
    assert model.predict(panel).values == pytest.approx(pattern, abs=0.01)
