"""Seasonal naive, the baseline of forecasting: ŷ(t) = y(t − m), for a season of m steps."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.forecast.base import Forecaster
from algorithms.forecast.panel import Panel, Queries
from algorithms.stored import read_only


class SeasonalNaive(Forecaster, tag="seasonal_naive"):
    """Repeats the last season: the same as yesterday, last week or last year. It is the baseline
    that other forecasters are measured against."""

    def _values(self, panel: Panel, queries: Queries) -> Floats:
        firsts, found = panel.bounds[queries.series], np.empty(len(queries.series))
        stops, season = firsts + queries.origins, panel.grid.seasons[0]
        _repeat(read_only(panel.values), firsts, stops, queries.ahead % season, season, found)
        return found


@kernel
def _repeat(
    values: Floats, firsts: Ints, stops: Ints, phases: Ints, season: int, found: Floats
) -> None:
    """Find the latest value at each phase of the season, or else the latest of any phase."""
    for row in range(len(found)):
        cell = stops[row] - season + phases[row]
        while cell >= firsts[row] and np.isnan(values[cell]):
            cell -= season
        if cell < firsts[row]:
            cell = stops[row] - 1
            while cell > firsts[row] and np.isnan(values[cell]):
                cell -= 1
        found[row] = values[cell]
