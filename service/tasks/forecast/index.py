"""Gives each row its series and its step, and writes steps as times again."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from algorithms.arrays import Array, Ints
from algorithms.forecast.grid import DAY, HOUR, SECOND, Grid
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Cells, FrameCells, Input
from service.tables.rules import WORDS
from service.tables.schema import Column
from service.tasks.columns import as_categories
from service.tasks.forecast.steps import (
    SLACK,
    commonest,
    days_of_month,
    describe,
    find_grid,
    in_unit,
)

# Unix times from 1990 to 2100, in seconds.
_UNIX_SECONDS = (6.3e8, 4.1e9)
_MAX_TIME = 2.0**60
# Summer time ends in one of these months, counted from 0, in a night of a weekend.
_CLOCK_CHANGE_MONTHS, _CLOCK_CHANGE_HOURS = (2, 3, 8, 9, 10), (23, 0, 1, 2, 3)


class Places(NamedTuple):
    """Where some rows belong."""

    grown: "SeriesIndex"
    """The index, with any series that only these rows have."""
    keys: Ints
    steps: Ints
    fits: Array
    """Whether a row names its series, and has a time on the grid."""


class SeriesIndex(Stored, tag="series_index"):
    """The series by their ids, and the grid of steps that they share."""

    series: Input | None
    time: Input
    ids: list[Any]
    """The id of each series, by its key. With no column of series, the one series has None."""
    grid: Grid
    offsets: Ints
    """By key, how much later than the grid a series' times are, as with weeks that end on another
    day. A series that came after training has none."""
    slack: int = 0
    """How far a time may be from its step. It is 0 unless the training rows were that uneven."""
    day: int = 1
    """For steps of months, the day of the month on which times fall, or 31 for the last."""
    scale: int = 1
    """For Unix times, the microseconds in one of their units."""

    @classmethod
    def of(cls, cells: FrameCells, roles: Mapping[str, Column], season: int | None = None) -> Self:
        """Find the series and their step, from rows that all have an id and a time."""
        series, time = None, Input.of(roles["time"])
        if column := roles.get("series"):
            series = Input.of(
                column if column.type in ("integer", *WORDS) else as_categories(column)
            )
        ids = cells.series(series).unique().sort().to_list() if series else [None]
        index = cls(series=series, time=time, ids=ids, grid=Grid(), offsets=np.zeros(len(ids), int))
        numbers = cells.numbers(time)
        if (low := numbers.min()) == (high := numbers.max()):
            raise InvalidError(f"Every row has the same {time.name!r}: a forecast needs a history.")
        for per_second in (1, 1000) if time.type == "integer" else ():
            if _UNIX_SECONDS[0] < low / per_second and high / per_second < _UNIX_SECONDS[1]:
                index.scale = SECOND // per_second
        (_, keys), (times, _) = index._keys(cells), index._times(cells)
        grid = index.grid = replace(find_grid(keys, times, index.has_dates), season=season)
        if grid.unit == "month":
            index.day = commonest(days_of_month(times))
        late = (times := in_unit(times, grid.unit)) - grid.times(grid.steps(times))
        if late.any():
            most = int(SLACK * grid.size) * (grid.unit == "microsecond")
            rows = pl.DataFrame({"key": keys, "late": late})
            usual = rows.group_by("key").agg(pl.col("late").quantile(0.5, "lower")).sort("key")
            offsets = usual["late"].to_numpy().astype(np.int64)
            is_steady = np.bincount(keys, late != offsets[keys]) == 0
            index.offsets = offsets * (is_steady | (np.abs(offsets) > most))
            index.slack = most * bool((late != index.offsets[keys]).any())
        if time.rule.zoned and grid.size >= DAY:  # Local midnight moves in UTC with summer time.
            index.slack = max(index.slack, HOUR)
        return index

    @property
    def inputs(self) -> list[Input]:
        return [self.series, self.time] if self.series else [self.time]

    @property
    def has_dates(self) -> bool:
        return self.time.type == "datetime" or self.scale > 1

    def key(self, id: Any) -> int:
        """Return the key of a series, or -1 if it is unknown."""
        return self._keys_by_id.get(id, -1)

    def locate(self, cells: Cells) -> Places:
        """Place each row, whether or not it fits."""
        (index, keys), (times, has_time), grid = self._keys(cells), self._times(cells), self.grid
        steps = grid.steps(times := in_unit(times, grid.unit) - index._offsets(keys))
        is_on_grid = np.abs(times - grid.times(steps)) <= self.slack
        return Places(index, keys, steps, (keys >= 0) & has_time & is_on_grid)

    def place(self, cells: Cells) -> Places:
        """Place each row, and refuse the first that does not fit."""
        index, keys, steps, fits = places = self.locate(cells)
        for row in np.flatnonzero(~fits)[:1].tolist():
            for input in self.inputs:
                if cells.values(input)[row] is None:
                    raise InvalidError(f"Row {row} needs a value for {input.name!r}.")
            nearest = index.labels(keys[[row]], steps[[row]])[0]
            raise InvalidError(
                f"In {index.name(keys[row])}, the time {cells.values(self.time)[row]} is not on "
                f"the regular step ({describe(self.grid)}) that the other rows keep. The nearest "
                f"time that is on it is {nearest}."
            )
        return places

    def refuse_repeats(self, keys: Ints, steps: Ints) -> None:
        """Refuse two rows for one step, but for the hour that comes twice as summer time ends."""
        rows = pl.DataFrame({"key": keys, "step": steps})
        counted = (
            rows.filter(rows.is_duplicated()).group_by("key", "step", maintain_order=True).len()
        )
        keys, steps, counts = counted.to_numpy().T
        is_wrong = (counts > 2) | ~self._may_come_twice(steps)
        for at in np.flatnonzero(is_wrong)[:1].tolist():
            advice = "keep one row for each, or sum them"
            advice += (
                ". If a series is a pair, such as a shop and a product, join both in one column"
                if self.series
                else '. For several series, name their column in "columns": {"series": "…"}'
            )
            raise InvalidError(
                f"Times are repeated in {self.name(keys[at])}, which has {counts[at]:,} rows for "
                f"{self.labels(keys[[at]], steps[[at]])[0]}: {advice}."
            )

    def name(self, key: int) -> str:
        """Name a series in a message."""
        return f"the series {self.ids[key]!r:.80}" if self.series else "the series"

    def labels(self, keys: Ints, steps: Ints) -> list[Any]:
        """Return each step's time: in ISO form or, if the column has numbers, as a number."""
        times, rule = self.grid.times(steps) + self._offsets(keys), self.time.rule
        times, positions = np.unique(times, return_inverse=True)
        if self.grid.unit == "month":
            firsts, following = (
                (times + later).astype("datetime64[M]").astype("datetime64[D]") for later in (0, 1)
            )
            times = np.minimum(firsts + (self.day - 1), following - 1).astype(np.int64) * DAY
        labels = times // self.scale
        if self.time.type == "datetime":
            has_clock = rule.timed and self.grid.unit != "month"
            unit: Any = "us" if self.grid.size % SECOND else "s"
            zone: Any = "UTC" if rule.zoned else "naive"
            labels = np.datetime_as_string(
                times.astype("datetime64[us]"), unit if has_clock else "D", zone
            )
        return list(labels.astype(object)[positions])

    def _keys(self, cells: Cells) -> tuple[Self, Ints]:
        """Return the index with these rows' new series, and each row's key, or -1 for no id."""
        if not self.series:
            return self, np.zeros(cells.count, np.int64)
        if isinstance(cells, FrameCells):
            column = cells.series(self.series)
            unique = column.unique(maintain_order=True)
            ids, numbers = unique.to_list(), pl.int_range(len(unique), eager=True)
            positions: Any = column.replace_strict(unique, numbers).to_numpy()
        else:
            ids, positions = cells.distinct(self.series)
        new = [id for id in ids if id is not None and self.key(id) < 0]
        index = replace(self, ids=self.ids + new) if new else self
        return index, np.array(list(map(index.key, ids)), np.int64)[positions]

    def _times(self, cells: Cells) -> tuple[Ints, Array]:
        """Return the times as integers, and the mask of the rows that have one."""
        numbers = cells.numbers(self.time)
        has_time = (np.abs(numbers) < _MAX_TIME / self.scale) & (numbers == np.floor(numbers))
        return np.where(has_time, numbers, 0).astype(np.int64) * self.scale, has_time

    def _offsets(self, keys: Ints) -> Ints:
        offsets: Ints = self.offsets.take(keys, mode="clip") * (keys < len(self.offsets))
        return offsets

    def _may_come_twice(self, steps: Ints) -> Array:
        times, is_local = self.grid.times(steps), self.time.rule.local
        if self.grid.unit != "microsecond" or self.grid.size > HOUR or not is_local:
            return np.zeros(len(steps), bool)
        is_night = np.isin(times % DAY // HOUR, _CLOCK_CHANGE_HOURS) & ((times // DAY + 3) % 7 >= 5)
        is_the_month = np.isin(in_unit(times, "month") % 12, _CLOCK_CHANGE_MONTHS)
        may: Array = is_night & is_the_month
        return may

    @cached_property
    def _keys_by_id(self) -> dict[Any, int]:
        return {id: key for key, id in enumerate(self.ids)}
