"""Reads rows as observations of series, and lays observations out as a panel."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats
from algorithms.forecast.panel import Observations, Panel
from algorithms.stored import Stored
from service.tables.cells import Cells, FrameCells, Input, bad_cell
from service.tables.rules import NUMERIC
from service.tasks.forecast.index import Places, SeriesIndex

_MAX_LEVELS = 200
# In a column with this share of empty cells, an empty one means "none", as for a holiday's name.
_MIN_BLANK_SHARE = 0.2
# Errors are squared and summed, which must not overflow.
_MAX_VALUE = 1e100


class KnownColumn(Stored, tag="known_column"):
    """A column whose values are known in advance. It is read as a number, or as a code."""

    input: Input
    levels: list[Any] | None
    """The categories, commonest first, unless it holds numbers."""
    blank: float | None
    """The number for a cell with no value. With None, such a cell is taken to be a usual one."""

    @classmethod
    def of(cls, input: Input, cells: FrameCells) -> Self:
        column, levels, blank = cells.series(input).rename("level"), None, -1.0
        if input.type in NUMERIC:
            least = float(np.nanmin(cells.numbers(input), initial=1))
            blank = 0.0 if least >= 0 else least - 1
        else:
            counted = column.drop_nulls().value_counts().sort("count", "level", descending=True)
            levels = counted["level"].head(_MAX_LEVELS).to_list()
        is_sparse = column.null_count() >= _MIN_BLANK_SHARE * len(column)
        return cls(input=input, levels=levels, blank=blank if is_sparse else None)

    def read(self, cells: Cells) -> Floats:
        """Return NaN for a cell that is empty or an unknown category, and for an absent column."""
        if not cells.has(self.input.name):
            return np.full(cells.count, np.nan)
        if self.levels is None:
            return _numbers(cells, self.input)
        values, positions = cells.distinct(self.input)
        codes = {level: float(code) for code, level in enumerate(self.levels)}
        return np.array([codes.get(value, np.nan) for value in values])[positions]


class SeriesReader(Stored, tag="series_reader"):
    """Reads the series of a table or a request, from the columns that it names."""

    index: SeriesIndex
    target: Input
    known: list[KnownColumn]
    window: int
    """How many of each series' latest steps are kept."""
    gaps_are_zero: bool = False
    """Whether a step with no value had none to record, as a day with no sales."""

    def read(self, cells: Cells, *, with_values: bool = True) -> tuple[Self, Observations]:
        """Return a reader that also knows these rows' series, and the rows. Refuse a wrong one."""
        reader, rows = self._observations(cells, self.index.place(cells), with_values)
        has_value = ~np.isnan(rows.values)
        reader.index.refuse_repeats(rows.keys[has_value], rows.steps[has_value])
        return reader, rows

    def read_fitting(self, cells: Cells) -> tuple[Self, Observations]:
        """Do what `read` does, but skip rows that do not fit, and let later rows override."""
        reader, rows = self._observations(cells, places := self.index.locate(cells), True)
        return reader, rows.take(places.fits)

    def completed(self, rows: Observations) -> Observations:
        """If gaps are zero, bring each of a table's series up to the table's last step."""
        if not self.gaps_are_zero or np.isnan(rows.values).all():
            return rows
        keys = np.unique(rows.keys[has_value := ~np.isnan(rows.values)])
        return Observations(
            keys=keys,
            steps=np.full(len(keys), rows.steps[has_value].max()),
            values=np.zeros(len(keys)),
            known=np.full((len(keys), len(self.known)), np.nan),
        ).followed_by(rows)

    def panel(self, rows: Observations) -> Panel:
        gap = 0 if self.gaps_are_zero else np.nan
        panel = Panel.from_rows(self.index.grid, rows, self.window, gap)
        self.fill_blanks(panel.known)
        return panel

    def fill_blanks(self, known: Floats) -> None:
        """Put each column's `blank` in the place of NaN."""
        for column, values in zip(self.known, known.T, strict=True):
            if column.blank is not None:
                values[np.isnan(values)] = column.blank

    def _observations(
        self, cells: Cells, places: Places, with_values: bool
    ) -> tuple[Self, Observations]:
        values = _numbers(cells, self.target) if with_values else np.full(cells.count, np.nan)
        known = np.column_stack(
            [np.zeros((cells.count, 0)), *(one.read(cells) for one in self.known)]
        )
        rows = Observations(keys=places.keys, steps=places.steps, values=values, known=known)
        return replace(self, index=places.grown), rows


def _numbers(cells: Cells, input: Input) -> Floats:
    numbers = cells.numbers(input)
    for row in np.flatnonzero(np.abs(numbers) > _MAX_VALUE)[:1].tolist():
        raise bad_cell(row, input, ValueError(f"{numbers[row]:g} is too large to forecast with"))
    return numbers
