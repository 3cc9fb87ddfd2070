"""Prediction intervals from the errors of a backtest.

An error is divided by its series' recent variability, so that all series can be pooled. The
half-width of an interval is then that variability, times the usual size of such errors at that
step ahead, times the quantile of what is left.
"""

from dataclasses import replace
from typing import Self

import numpy as np
import scipy
from scipy import special

from algorithms.arrays import Floats
from algorithms.forecast.backtest import Backtest
from algorithms.forecast.panel import Panel, Queries
from algorithms.stored import Stored

USUAL_LEVEL = 0.8
_LEVELS = np.append(np.linspace(0, 0.99, 100), [0.995, 0.999])
_NORMAL = special.ndtri((1 + _LEVELS) / 2) / special.ndtri((1 + USUAL_LEVEL) / 2)
_MIN_ERRORS = 5
# A series with too few values to show how it varies is taken to vary by this share of its level.
_UNKNOWN_VARIABILITY, _MIN_VALUES = 0.25, 4


class Intervals(Stored, tag="forecast_intervals"):
    """How far from its forecast a value may be, in units of its series' variability."""

    by_step: Floats
    """The half-width at `USUAL_LEVEL` for each step ahead. It never falls."""
    by_level: Floats
    """The half-width at each of `_LEVELS`, as a multiple of that."""
    count: int
    """How many errors it rests on. With none, the series are taken for random walks."""

    @classmethod
    def of(cls, backtest: Backtest, forecasts: Floats) -> Self:
        scales = _variability(backtest.panel, backtest.queries)
        errors = np.abs(backtest.actuals - forecasts)[scales > 0] / scales[scales > 0]
        ahead = backtest.queries.ahead[scales > 0]
        if len(errors) < _MIN_ERRORS:
            return cls(by_step=np.ones(1), by_level=_NORMAL, count=0)
        steps, counts = np.unique(ahead, return_counts=True)
        groups = np.split(errors[np.argsort(ahead, kind="stable")], np.cumsum(counts)[:-1])
        usual = [np.quantile(group, USUAL_LEVEL) for group in groups]
        # Reached through `scipy`, the module is imported only by the jobs that need it.
        rising = np.maximum(scipy.optimize.isotonic_regression(usual, weights=counts).x, 1e-12)
        by_step = np.interp(np.arange(steps[-1] + 1), steps, rising)
        quantiles = np.quantile(errors / by_step[ahead], _LEVELS)
        # Few errors cannot show the tails, where a normal distribution is the least to expect.
        is_rare = len(errors) * (1 - _LEVELS) < 10
        least = _NORMAL * np.interp(USUAL_LEVEL, _LEVELS, quantiles) * is_rare
        by_level = np.maximum.accumulate(np.maximum(quantiles, least))
        return cls(by_step=by_step, by_level=by_level, count=len(errors))

    def pooled(self, other: Self) -> Self:
        """Average with those of an earlier backtest, each of whose errors counts half."""
        if not (count := self.count + other.count):
            return self
        steps = np.arange(max(len(self.by_step), len(other.by_step)))
        share = self.count / (self.count + other.count / 2)
        by_step = share * self._at(steps) + (1 - share) * other._at(steps)
        by_level = share * self.by_level + (1 - share) * other.by_level
        return replace(self, by_step=by_step, by_level=by_level, count=count)

    def half_widths(self, panel: Panel, queries: Queries, level: float) -> Floats:
        factor = np.interp(level, _LEVELS, self.by_level)
        widths: Floats = factor * self._at(queries.ahead) * _variability(panel, queries)
        return widths

    def _at(self, ahead: Floats) -> Floats:
        """Past the last step that was measured, the width grows as a random walk's does."""
        measured = np.minimum(ahead, len(self.by_step) - 1)
        widths: Floats = self.by_step[measured] * np.sqrt((ahead + 1) / (measured + 1))
        return widths


def _variability(panel: Panel, queries: Queries) -> Floats:
    """Return the geometric mean of the recent errors of naive and seasonal naive, at each origin.

    It is raised for a short history, from which any model is less sure. Otherwise a backtest, whose
    histories are shorter than the served ones, would give intervals that are too wide.
    """
    series, origins, season = queries.series, queries.origins, panel.grid.seasons[-1]
    latest = max(2 * season, 28 if panel.grid.year else 12)
    naive = panel.changes(1).between(series, origins - latest, origins)
    recent = np.sqrt(naive * panel.naive_errors(series, origins, latest))
    # A quiet spell does not show that a series which once varied has stopped for good.
    recent = np.fmax(recent, 0.1 * panel.naive_errors(series, origins))
    guess = _UNKNOWN_VARIABILITY * np.abs(panel.means.between(series, origins * 0, origins))
    recent = np.where(np.isnan(recent) | (origins < _MIN_VALUES), np.fmax(recent, guess), recent)
    scales: Floats = recent * np.sqrt(1 + 3 * (season + 10) / (origins + season / 4 + 4))
    return scales
