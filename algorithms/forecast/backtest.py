"""Rolling-origin backtests: forecast from past origins, and compare with what then happened."""

from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.forecast.panel import Panel

_MAX_SERIES, _MAX_VALUES = 5000, 600_000
# Few series get many origins each, and many series get few.
_ORIGINS_IN_ALL, _MIN_ORIGINS, _MAX_ORIGINS = 2000, 3, 40


def held_out_steps(lengths: Ints, horizon: int, season: int) -> int:
    """Return how many of each series' last steps to backtest on.

    That is a fifth of the median length, but at least the horizon and at most a third.
    """
    length = int(np.median(lengths))
    return min(max(horizon, length // 5), length // 3, 8 * max(horizon, season))


def sample_series(count: int, horizon: int) -> Ints:
    """Return the positions of the series to backtest: all of them, unless they are very many."""
    most = max(min(_MAX_SERIES, _MAX_VALUES // (_MIN_ORIGINS * horizon)), 1)
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def error_terms(actuals: Floats, forecasts: Floats) -> tuple[Floats, Floats]:
    """Return each forecast's absolute error, and its term of sMAPE, from 0 to 2."""
    errors, sizes = np.abs(actuals - forecasts), np.abs(actuals) + np.abs(forecasts)
    return errors, 2 * errors / np.where(sizes, sizes, 1)


class Backtest:
    """Asks for a whole horizon from origins that are spread over a stretch of each series.

    Args:
        firsts: For each series, the place of the first step to forecast.
        stops: The place after the last. A stretch shorter than the horizon has one origin.
    """

    def __init__(self, panel: Panel, firsts: Ints, stops: Ints, horizon: int) -> None:
        # A forecast from a few values says little about those that will be made from many.
        shortest = min(2 * panel.grid.seasons[0] + 2, int(np.median(panel.ends)) // 2)
        firsts, stops = np.maximum(firsts, max(shortest, 1)), np.minimum(stops, panel.ends)
        (series,) = np.nonzero(firsts < stops)
        in_all = min(_ORIGINS_IN_ALL, _MAX_VALUES // horizon)
        count = np.clip(in_all // max(len(series), 1), _MIN_ORIGINS, _MAX_ORIGINS)
        room = np.maximum(stops - firsts - horizon, 0)[series]
        origins = firsts[series, None] + room[:, None] * np.arange(count) // (count - 1)
        is_new = np.diff(origins, prepend=-1) > 0
        series, origins = series[np.nonzero(is_new)[0]], origins[is_new]
        queries = panel.queries(series, origins, np.minimum(stops[series] - origins, horizon))
        actuals = panel.actuals(queries)

        self.panel = panel
        self.queries, self.actuals = queries.take(~np.isnan(actuals)), actuals[~np.isnan(actuals)]
        self.scales = panel.naive_errors(self.queries.series, self.queries.origins)

    @classmethod
    def at_end(cls, panel: Panel, horizon: int) -> tuple[Panel, Self]:
        """Return the series without their last steps, and a backtest on those steps."""
        panel = panel.take(sample_series(len(panel), horizon))
        cuts = panel.ends - held_out_steps(panel.ends, horizon, panel.grid.seasons[0])
        (kept,) = np.nonzero(cuts > 0)
        return panel.take(kept, cuts[kept]), cls(panel, cuts, panel.ends, horizon)

    def __len__(self) -> int:
        return len(self.actuals)

    def metrics(self, forecasts: Floats, bounds: Floats | None = None) -> dict[str, float | None]:
        """Measure the forecasts and, if they are given, their lower and upper `bounds`."""
        errors, symmetric = error_terms(self.actuals, forecasts)
        varies = self.scales > 0
        terms = {"mase": errors[varies] / self.scales[varies], "mae": errors, "smape": symmetric}
        if bounds is not None:
            terms["coverage"] = (bounds[0] <= self.actuals) & (self.actuals <= bounds[1])
        return {name: float(own.mean()) if len(own) else None for name, own in terms.items()}
