"""What every forecaster has in common: a backtest for its intervals, and a floor at zero."""

import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Algorithm, Progress, silent, stage
from algorithms.forecast.backtest import Backtest
from algorithms.forecast.intervals import USUAL_LEVEL, Intervals
from algorithms.forecast.panel import Panel, Queries
from algorithms.parallel import chunks, parallel_map
from algorithms.stored import learned

_QUERIES_PER_TASK = 8192


class Forecasts(NamedTuple):
    values: Floats
    lower: Floats
    upper: Floats


class Forecaster(Algorithm, tag="forecaster"):
    """Learns from a panel of series, and then forecasts from any origin of those or of others.

    A forecaster keeps no values. It is handed them with each question, so newer ones count with no
    new fit. A subclass implements `learn` and `_values`.
    """

    reads_known: ClassVar[bool] = False
    """Whether it uses the columns that are known in advance."""

    horizon_: int = learned()
    intervals_: Intervals | None = learned()
    """It is None in a member of an ensemble."""

    def fit(self, panel: Panel, horizon: int, progress: Progress = silent) -> Self:
        """Backtest on the last steps, which gives the intervals, and then learn from them all."""
        self._begin_fit()
        self.horizon_ = horizon
        earlier, backtest = Backtest.at_end(panel, horizon)
        forecasts = self._try(earlier, backtest, stage(progress, 0, 0.5))
        self.intervals_ = Intervals.of(backtest, forecasts)
        self.learn(panel, stage(progress, 0.5, 1))
        return self

    def refitted(self, panel: Panel, progress: Progress = silent) -> Self:
        """Return a copy that has learned from `panel`, and keeps what the backtest gave."""
        refit = copy.copy(self)
        refit.learn(panel, progress)
        return refit

    def predict(self, panel: Panel, level: float = USUAL_LEVEL) -> Forecasts:
        """Forecast the horizon after each series' last value, as arrays of series by steps."""
        self._require_fitted()
        counts = np.full(len(panel), self.horizon_)
        answer = self.answer(panel, panel.queries(np.arange(len(panel)), panel.ends, counts), level)
        return Forecasts(*(part.reshape(len(panel), -1) for part in answer))

    def answer(self, panel: Panel, queries: Queries, level: float = USUAL_LEVEL) -> Forecasts:
        """Forecast each query, with an interval that should hold this share of true values."""
        assert self.intervals_
        values = self.values(panel, queries)
        widths = self.intervals_.half_widths(panel, queries, level)
        # Where zeros are too common to leave in the lower tail, the interval must reach them.
        zeros = panel.zeros.between(queries.series, queries.origins * 0, queries.origins)
        lower = np.where(
            zeros > max(1 - level, 0.25), np.minimum(values - widths, 0), values - widths
        )
        return Forecasts(values, _floored(lower, panel, queries), values + widths)

    def values(self, panel: Panel, queries: Queries) -> Floats:
        """Forecast each query. A series that has never been negative is not forecast below zero."""
        parts = parallel_map(
            lambda rows: self._values(panel, queries.take(rows)),
            chunks(len(queries.series), _QUERIES_PER_TASK),
        )
        return _floored(np.concatenate([np.zeros(0), *parts]), panel, queries)

    def learn(self, panel: Panel, progress: Progress) -> None:
        """Set the learned attributes, replacing rather than changing any that are set."""

    def summary(self) -> dict[str, Any]:
        """Describe what was learned, as JSON values."""
        return {}

    def _values(self, panel: Panel, queries: Queries) -> Floats:
        raise NotImplementedError

    def _try(self, earlier: Panel, backtest: Backtest, progress: Progress) -> Floats:
        """Learn from the `earlier` steps, and return the forecasts for the backtest."""
        self.learn(earlier, progress)
        return self.values(backtest.panel, backtest.queries)


def _floored(values: Floats, panel: Panel, queries: Queries) -> Floats:
    was_negative = panel.first_negatives[queries.series] < queries.origins
    return np.where(was_negative, values, np.maximum(values, 0))
