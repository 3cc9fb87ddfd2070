"""Many series on one grid of steps, and the questions that a forecaster is asked about them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.errors import DamagedModelError
from algorithms.forecast.grid import Grid
from algorithms.stored import Stored, read_only

MAX_HORIZON = 10_000
# With its running sums, a value takes about this many bytes while a forecaster is fitted.
_BYTES_PER_VALUE = 120


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Join `range(start, start + length)` for each pair into one array."""
    joined: Ints = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return joined + np.arange(len(joined))


class Observations(Stored, tag="observations"):
    """Rows in any order. NaN is a value that is not given, and a later row overrides an earlier."""

    keys: Ints
    """The number of each row's series."""
    steps: Ints
    values: Floats
    known: Floats
    """Rows by the columns that are known in advance, such as a price."""

    def take(self, rows: Array) -> Self:
        """Return the rows at these positions, or under this mask."""
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def followed_by(self, later: Self) -> Self:
        columns = vars(self).items()
        return type(self)(**{n: np.concatenate([own, vars(later)[n]]) for n, own in columns})


class Queries(NamedTuple):
    """Values to forecast, one a row. Those that share an origin are quickest side by side."""

    series: Ints
    """The position of the series in its panel."""
    origins: Ints
    """How many of the series' steps the forecast may see. The last of them has a value."""
    ahead: Ints
    """0 for the first step that it may not see, 1 for the next, and so on."""
    known: Floats
    """The columns that are known in advance, at the step that is forecast."""

    def take(self, rows: Array | slice) -> "Queries":
        return Queries(*(column[rows] for column in self))

    def opens_origin(self) -> Array:
        """Return the mask of the rows whose series or origin is not that of the row before."""
        opens: Array = np.diff(self.series, prepend=-1) != 0
        opens |= np.diff(self.origins, prepend=-1) != 0
        return opens


class Panel(Stored, tag="panel"):
    """Series laid end to end. Each starts with a value, and has NaN for a step that has none."""

    grid: Grid
    keys: Ints
    """The number of each series, in rising order. A forecaster knows a series by it."""
    starts: Ints
    """The first step of each series."""
    bounds: Ints
    """Series `i` is `values[bounds[i] : bounds[i + 1]]`."""
    ends: Ints
    """How many steps each series has up to its last value. Later ones only have `known` columns."""
    values: Floats
    known: Floats

    @classmethod
    def of(cls, series: Sequence[Any], season: int | None = None) -> Self:
        """Make a panel from a list of values for each series, oldest first."""
        lengths = np.array([len(one) for one in series])
        rows = Observations(
            keys=np.repeat(np.arange(len(series)), lengths),
            steps=ranges(-lengths, lengths),
            values=np.concatenate(series).astype(float),
            known=np.zeros((lengths.sum(), 0)),
        )
        return cls.from_rows(Grid(season=season), rows, int(lengths.max()))

    @classmethod
    def from_rows(cls, grid: Grid, rows: Observations, window: int, gap: float = np.nan) -> Self:
        """Lay out the latest `window` steps of each series that has a value.

        A step that has no value, and that comes before the series' last, gets the value `gap`.
        """
        keys = np.flatnonzero(np.bincount(rows.keys[~np.isnan(rows.values)]))
        rows = rows.take(np.isin(rows.keys, keys, kind="table"))
        owners, steps, valued = np.searchsorted(keys, rows.keys), rows.steps, ~np.isnan(rows.values)
        last = greatest(steps[valued], owners[valued], len(keys))
        valued &= steps > last[owners] - window
        starts = -greatest(-steps[valued], owners[valued], len(keys))
        kept = (steps >= starts[owners]) & (steps <= last[owners] + MAX_HORIZON)
        lengths = greatest(steps[kept], owners[kept], len(keys)) + 1 - starts
        bounds, width = np.concatenate([[0], np.cumsum(lengths)]), rows.known.shape[1]
        size = bounds[-1] * (_BYTES_PER_VALUE + 32 * width)
        memory.require(size, "Laying out the series", "use fewer series, or longer steps")

        values, known = np.full(bounds[-1], np.nan), np.full((bounds[-1], width), np.nan)
        ends, cells = last + 1 - starts, (bounds[:-1] - starts)[owners] + steps
        if not np.isnan(gap):
            values[ranges(bounds[:-1], ends)] = gap
        for laid_out, given in zip([values, *known.T], [rows.values, *rows.known.T], strict=True):
            is_given = kept & ~np.isnan(given)
            laid_out[cells[is_given]] = given[is_given]
        return cls(
            grid=grid,
            keys=keys,
            starts=starts,
            bounds=bounds,
            ends=ends,
            values=values,
            known=known,
        )

    def __len__(self) -> int:
        return len(self.keys)

    def rows(self) -> Observations:
        """Return a row for each step."""
        lengths = np.diff(self.bounds)
        keys, steps = np.repeat(self.keys, lengths), ranges(self.starts, lengths)
        return Observations(keys=keys, steps=steps, values=self.values, known=self.known)

    def take(self, series: Ints, ends: Ints | None = None) -> Self:
        """Return the series at these rising positions, or only their first `ends` steps."""
        lengths = self.bounds[series + 1] - self.bounds[series] if ends is None else ends
        cells = ranges(self.bounds[series], lengths)
        return replace(
            self,
            keys=self.keys[series],
            starts=self.starts[series],
            bounds=np.concatenate([[0], np.cumsum(lengths)]),
            ends=np.minimum(self.ends[series], lengths),
            values=self.values[cells],
            known=self.known[cells],
        )

    def find(self, keys: Ints) -> Ints:
        """Return the position of the series with each key, or -1 if there is none."""
        found = np.searchsorted(self.keys, keys)
        is_there = found < len(self)
        is_there[is_there] = self.keys[found[is_there]] == keys[is_there]
        return np.where(is_there, found, -1)

    def at(self, series: Ints, places: Ints, stops: Ints, column: Floats | None = None) -> Floats:
        """Return the values, or a column's, at these places. Those from `stops` on are NaN."""
        is_there = (places >= 0) & (places < stops)
        cells = self.bounds[series] + places * is_there
        found: Floats = (self.values if column is None else column)[cells]
        found[~is_there] = np.nan
        return found

    def queries(self, series: Ints, origins: Ints, counts: Ints) -> Queries:
        """Ask for the `counts` steps that follow each origin."""
        series, origins = np.repeat(series, counts), np.repeat(origins, counts)
        ahead = ranges(np.zeros_like(counts), counts)
        return self.queries_at(series, origins, ahead)

    def queries_at(self, series: Ints, origins: Ints, ahead: Ints) -> Queries:
        """Ask for single steps, with the known columns that the panel has for them.

        An origin that lies in a gap moves back to the gap's start.
        """
        firsts, places = self.bounds[series], origins + ahead
        origins = self._latest_values[firsts + origins - 1] + 1 - firsts
        known = self.at(series, places, self.bounds[series + 1] - firsts, self.known)
        return Queries(series, origins, places - origins, known)

    def actuals(self, queries: Queries) -> Floats:
        """Return the true values, with NaN where the panel has none."""
        return self.at(queries.series, queries.origins + queries.ahead, self.ends[queries.series])

    def changes(self, lag: int) -> "RunningMeans":
        """Return the running means of how far each value is from the one `lag` steps before."""
        if lag not in self._changes:
            changes = np.full(len(self.values), np.nan)
            changes[lag:] = np.abs(self.values[lag:] - self.values[:-lag])
            changes[ranges(self.bounds[:-1], np.minimum(np.diff(self.bounds), lag))] = np.nan
            self._changes[lag] = RunningMeans(changes, self.bounds)
        return self._changes[lag]

    def naive_errors(self, series: Ints, origins: Ints, latest: int | None = None) -> Floats:
        """Return the mean absolute error of seasonal naive before each origin: the scale of MASE.

        Only the `latest` steps count, if given. Without a whole season, plain naive stands in.
        """
        starts = np.zeros_like(origins) if latest is None else origins - latest
        errors = self.changes(self.grid.seasons[0]).between(series, starts, origins)
        if (unknown := np.isnan(errors)).any():
            errors[unknown] = self.changes(1).between(series, starts * 0, origins)[unknown]
        return errors

    @cached_property
    def means(self) -> "RunningMeans":
        return RunningMeans(self.values, self.bounds)

    @cached_property
    def zeros(self) -> "RunningMeans":
        """The running shares of the values that are zero."""
        return RunningMeans(np.where(np.isnan(self.values), np.nan, self.values == 0), self.bounds)

    @cached_property
    def first_negatives(self) -> Ints:
        """For each series, the place of its first value below zero, or else its length."""
        negatives = np.append(np.flatnonzero(self.values < 0), len(self.values))
        found = np.minimum(negatives[np.searchsorted(negatives, self.bounds[:-1])], self.bounds[1:])
        places: Ints = found - self.bounds[:-1]
        return places

    @cached_property
    def _latest_values(self) -> Ints:
        """For each cell, the last one up to it that has a value."""
        return np.maximum.accumulate(np.arange(len(self.values)) * ~np.isnan(self.values))

    @cached_property
    def _changes(self) -> dict[int, "RunningMeans"]:
        return {}

    def verify(self) -> None:
        lengths, cells = np.diff(self.bounds), (len(self.values), len(self.known))
        sizes = {len(self.keys), len(self.starts), len(self.ends), len(lengths)}
        is_whole = len(sizes) == 1 and self.bounds[0] == 0 and cells == (self.bounds[-1],) * 2
        if not is_whole or ((self.ends < 1) | (self.ends > lengths)).any():
            raise DamagedModelError("Its series do not match their values.")


def greatest(numbers: Ints, groups: Ints, count: int) -> Ints:
    """Return the greatest of the numbers in each of `count` groups."""
    found = np.full(count, -(2**62))
    np.maximum.at(found, groups, numbers)
    return found


class RunningMeans:
    """Gives the mean over any stretch of a series in constant time, leaving out NaN."""

    def __init__(self, column: Floats, bounds: Ints) -> None:
        self._firsts = bounds[:-1] + np.arange(len(bounds) - 1)
        self._sums, self._counts = np.zeros((2, len(column) + len(bounds)))
        column = read_only(np.ascontiguousarray(column))
        _accumulate(column, read_only(bounds), self._sums, self._counts)

    def between(self, series: Ints, starts: Ints, stops: Ints) -> Floats:
        """Return the means from `starts` up to `stops`, with NaN for a stretch with no values."""
        firsts = self._firsts[series]
        low, high = firsts + np.maximum(starts, 0), firsts + np.maximum(stops, 0)
        counts = self._counts[high] - self._counts[low]
        means: Floats = (self._sums[high] - self._sums[low]) / np.where(counts, counts, np.nan)
        return means


@kernel
def _accumulate(column: Floats, bounds: Ints, sums: Floats, counts: Floats) -> None:
    """Each series' sums start from zero, so that a large series costs a small one no precision."""
    for series in range(len(bounds) - 1):
        for cell in range(bounds[series], bounds[series + 1]):
            at, is_given = cell + series, not np.isnan(column[cell])
            sums[at + 1] = sums[at] + (column[cell] if is_given else 0.0)
            counts[at + 1] = counts[at] + is_given
