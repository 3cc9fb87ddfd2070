"""The features of a boosted forecaster: lags, means and calendar parts, alike for all series.

Each value is taken relative to a simple seasonal forecast, and divided by the series' recent
naive error. A large series and a small one then teach the same trees.
"""

from collections.abc import Iterator

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.forecast.panel import Panel, Queries, RunningMeans

_CYCLES = 4
_MIN_LEVEL_STEPS = 3


class Lags:
    """The history of a panel as some queries see it.

    A forecast is `base + scale * output`, where the output is what trees make of `features`.
    """

    def __init__(self, panel: Panel, queries: Queries) -> None:
        self._panel, self._queries = panel, queries
        series, origins, self._season = queries.series, queries.origins, panel.grid.seasons[-1]
        self._span = max(self._season, _MIN_LEVEL_STEPS)
        self._overall = self._mean(origins * 0, origins)
        self._level = _or(self._mean(origins - self._span, origins), self._overall)
        self._offsets = self._seasonal_offsets(queries.ahead, self._season)
        self._offset = _mean_of(self._offsets) * (self._season > 1)
        self.base = self._level + self._offset
        recent = panel.naive_errors(series, origins, max(_CYCLES * self._span, 28))
        self.scale = np.nan_to_num(np.fmax(recent, 0.3 * panel.naive_errors(series, origins)))

    def features(self) -> Floats:
        """Return queries by features. What a short history cannot give is NaN."""
        panel, (series, origins, ahead, _) = self._panel, self._queries
        divisor = np.where(self.scale > 0, self.scale, np.nan)
        amounts = [
            amount / divisor for amount in (*self._recent(), *self._seasonal(), *self._yearly())
        ]
        calendar = panel.grid.calendar(panel.starts[series] + origins + ahead)
        # Until a series has seen a whole year, a date would only be its trend in disguise.
        calendar[origins < (panel.grid.year or self._season), :2] = np.nan
        roughness = panel.changes(1).between(series, origins - _CYCLES * self._span, origins)
        return np.column_stack([ahead, roughness / divisor, *amounts, calendar, *self._known()])

    def _recent(self) -> Iterator[Floats]:
        """Yield the level, how the last values stand to it, and how it has moved."""
        origins, ahead, span = self._queries.origins, self._queries.ahead, self._span
        yield self._level
        latest = []
        for back in (1, 2, 3):
            usual = _mean_of(self._seasonal_offsets(ahead * 0 - back, self._season, skip=1))
            latest.append(self._value(origins - back) - self._level - usual * (self._season > 1))
        yield from (latest[0], latest[1], _mean_of(latest))
        for length in sorted({max(span // 4, 1), max(span // 2, 2), 2 * span, 4 * span, 8 * span}):
            yield self._mean(origins - length, origins) - self._level
        yield self._overall - self._level
        yield (self._level - self._overall) * (ahead + span / 2) / origins
        yield (self._level - self._mean(origins - 2 * span, origins - span)) * (ahead / span + 0.5)

    def _seasonal(self) -> Iterator[Floats]:
        """Yield how the target's phase stood out in the latest cycles of each season."""
        origins, ahead = self._queries.origins, self._queries.ahead
        yield self._offset
        if self._season > 1:
            yield from (offset - self._offset for offset in self._offsets[:2])
            yield _median_of(self._offsets) - self._offset
            yield _mean_of([np.abs(offset - self._offset) for offset in self._offsets])
            yield _mean_of(self._seasonal_offsets(ahead, self._season, _CYCLES)) - self._offset
        for season in self._panel.grid.seasons[:-1]:
            yield self._value(origins + ahead % season - season) - self.base
            yield _mean_of(self._seasonal_offsets(ahead, season)) - self._offset
            day, weeks = self._mean(origins - season, origins), range(1, _CYCLES + 1)
            ends = [origins - week * self._season for week in weeks]
            yield day - _mean_of([self._mean(end - season, end) for end in ends])

    def _yearly(self) -> Iterator[Floats]:
        """For daily steps, yield what happened between origin and target in earlier years."""
        if not (year := self._panel.grid.year):
            return
        origins, ahead, week = self._queries.origins, self._queries.ahead, year // 52
        shifts, weekdays, dates = [], [], []
        for years in (ahead // year + back for back in (1, 2, 3)):
            then, start = origins + ahead - years * year, origins - years * year
            around = self._mean(then - week // 2, np.minimum(then - week // 2 + week, origins))
            shifts.append(around - self._mean(start - week, start))
            weekdays.append(self._surprise(then, week))
            # A date comes a weekday later each year, so fixed holidays need a lag of their own.
            dates.append(self._surprise(self._same_date(origins + ahead, years), week))
        for by_year in (shifts, weekdays, dates):
            yield from (by_year[0], _mean_of(by_year))

    def _known(self) -> Iterator[Floats]:
        """Yield each known column, and how it differs from what the base has absorbed of it."""
        panel, (series, origins, ahead, known) = self._panel, self._queries
        season, cycles = self._season, range(1, _CYCLES + 1)
        for given, column in zip(known.T, panel.known.T, strict=True):
            lags = (origins + ahead % season - cycle * season for cycle in cycles)
            phases = [panel.at(series, places, origins, column) for places in lags]
            latest = [panel.at(series, origins - back, origins, column) for back in (1, 2, 3)]
            # A value that is not given is taken to be the usual one: by weekday, or else of late.
            is_weekly = panel.grid.year or len(panel.grid.seasons) > 1
            given = _or(given, _median_of(phases[:3] if is_weekly else latest))
            recent = RunningMeans(column, panel.bounds).between(
                series, origins - self._span, origins
            )
            yield from (given, given - recent, given - _mean_of(phases), recent)

    def _seasonal_offsets(self, ahead: Ints, season: int, skip: int = 0) -> list[Floats]:
        """For each of the latest whole cycles, how far this phase was from the cycle's mean."""
        offsets = []
        for cycle in range(skip + 1, skip + _CYCLES + 1):
            start = self._queries.origins - cycle * season
            offset = self._value(start + ahead % season) - self._mean(start, start + season)
            offsets.append(np.where(start >= 0, offset, np.nan))
        return offsets

    def _surprise(self, places: Ints, week: int) -> Floats:
        """How far the values at these places were from those of the weeks around them."""
        around = [self._value(places + weeks * week) for weeks in (-2, -1, 1, 2)]
        return self._value(places) - _median_of(around)

    def _same_date(self, places: Ints, years: Ints) -> Ints:
        grid, starts = self._panel.grid, self._panel.starts[self._queries.series]
        days, rest = np.divmod(grid.times(starts + places), grid.size)
        months = (dates := days.astype("datetime64[D]")).astype("datetime64[M]")
        earlier = (months - 12 * years).astype("datetime64[D]") + (dates - months)
        found: Ints = grid.steps(earlier.astype(np.int64) * grid.size + rest) - starts
        return found

    def _value(self, places: Ints) -> Floats:
        return self._panel.at(self._queries.series, places, self._queries.origins)

    def _mean(self, starts: Ints, stops: Ints) -> Floats:
        return self._panel.means.between(self._queries.series, starts, stops)


def _or(values: Floats, fallback: Floats) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def _mean_of(columns: list[Floats]) -> Floats:
    """Average the columns row by row, leaving out NaN. A row with no number gives 0."""
    stacked = np.array(columns)
    is_given = stacked == stacked
    means: Floats = np.where(is_given, stacked, 0).sum(axis=0) / np.maximum(is_given.sum(axis=0), 1)
    return means


def _median_of(columns: list[Floats]) -> Floats:
    """Take the median of the columns row by row, leaving out NaN."""
    ordered = np.sort(np.column_stack(columns))
    counts, rows = (ordered == ordered).sum(axis=1), np.arange(len(ordered))
    medians: Floats = (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
    return medians
