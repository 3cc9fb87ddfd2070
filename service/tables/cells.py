"""Reads the cells that a model is asked about as they were read in training, from any source."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cached_property, partial
from itertools import chain, starmap
from math import nan
from operator import itemgetter
from struct import Struct
from struct import error as struct_error
from typing import Any, Self

import numpy as np
import polars as pl

from algorithms.arrays import Array, Floats, Ints
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.rules import NUMERIC, WORDS, ColumnType, Rule
from service.tables.schema import Column, match_name
from service.tables.series import read_series
from service.tables.written import as_written, is_written, written_name
from service.wording import about

EPOCH = datetime(1970, 1, 1)
MICROSECONDS_PER_DAY = 86_400e6
UNUSUAL = KeyError, TypeError, ValueError, OverflowError, struct_error
"""What a `Block` raises for a row that needs the rules."""
_MICROSECOND = timedelta(microseconds=1)
_FEW_ROWS = 16


class Input(Stored, tag="input"):
    """A column that a model reads."""

    name: str
    type: ColumnType
    rule: Rule
    identifier: bool = False
    """Whether its values match only as they are spelled."""
    exact_name: bool = False
    """Whether another input has the same name but for letter case."""

    @classmethod
    def of(cls, column: Column) -> Self:
        return cls(
            name=column.name, type=column.type, rule=column.rule, identifier=column.identifier
        )


class Block:
    """The fast path of a request: inputs that give one feature each and are packed in one step."""

    def __init__(self, names: list[str], codes: dict[int, dict[Any, float]]) -> None:
        # Models with the same columns then share these strings, which keeps them in the cache.
        self.names = list(map(sys.intern, names))
        self.pick = _picker(self.names)
        self.lookups = [(at, code.__getitem__) for at, code in codes.items()]
        """The position of each input that is not a number, and the look-up of its codes."""
        self._format = f"{len(names)}d"

    def ordered(self, rows: list[Any], names: list[str]) -> list[Any]:
        """Put rows whose cells have these `names` in the block's order."""
        if names == self.names:
            return rows
        return list(map(_picker(list(map(names.index, self.names))), rows))

    def matrix(self, rows: list[Any]) -> Floats | None:
        """Pack rows that are in its order. An unusual cell gives None or one of `UNUSUAL`."""
        if self.lookups:
            rows = list(map(list, rows))
            for at, lookup in self.lookups:
                for row in rows:
                    row[at] = lookup(row[at])
        pack = Struct(self._format).pack  # It takes a third of the time that `np.array` does.
        try:
            packed = bytearray().join(starmap(pack, rows))
        except struct_error:
            filled = ([nan if cell is None else cell for cell in row] for row in rows)
            packed = bytearray().join(starmap(pack, filled))
        matrix: Floats = np.ndarray((len(rows), len(self.names)), float, packed)
        # An infinity's top byte is one of these two, which is quicker to see than `isinf` is.
        tops = packed[7::8]
        return None if (0x7F in tops or 0xFF in tops) and np.isinf(matrix).any() else matrix


class Cells(ABC):
    """The rows that a model is to answer. Messages count them from 0."""

    __slots__ = ("count", "encoded", "ids", "sent_bytes", "unseen", "warnings")
    count: int
    warnings: list[str]
    encoded: Any
    """The matrix that a model's encoder made of them, which the monitor summarises."""
    unseen: tuple[tuple[str, int], ...]
    """For each input that had any, the number of rows whose category that encoder did not know."""
    ids: list[Any] | None
    """The caller's id for each row, if they are to be logged."""
    sent_bytes: int
    """With `ids`, the size of the request."""

    def __init__(self, count: int) -> None:
        self.count, self.warnings = count, []
        self.encoded, self.unseen, self.ids = None, (), None

    @abstractmethod
    def names(self) -> list[str]:
        """List the columns that are there, as the caller spelled them."""

    @abstractmethod
    def raw(self, name: str, *, exact: bool = False) -> list[Any]:
        """Return a column's cells as they were given."""

    def has(self, name: str) -> bool:
        """Whether the column is there."""
        return match_name(name, self.names()) is not None

    def values(self, input: Input) -> list[Any]:
        """Return a column's typed values, with None for a missing one."""
        return self.read(input, input.rule.read)

    def read(self, input: Input, read: Callable[[Any], Any]) -> list[Any]:
        """Apply `read` to a column's cells. Its `ValueError` becomes a refusal naming the cell."""
        values: list[Any] = []
        try:
            for cell in self.raw(input.name, exact=input.exact_name):
                values.append(read(cell))
        except ValueError as error:
            raise bad_cell(len(values), input, error) from None
        return values

    def numbers(self, input: Input) -> Floats:
        """Return a column as floats, with NaN for a missing value.

        A date is in microseconds since 1970, and a time of day in seconds since midnight.
        """
        values = self.values(input)
        if input.type == "datetime":
            values = [value and (value - EPOCH) / _MICROSECOND for value in values]
        elif input.type == "time":
            moments = (value and datetime.combine(EPOCH, value) for value in values)
            values = [moment and (moment - EPOCH).total_seconds() for moment in moments]
        return np.array(values, np.float64)

    def distinct(self, input: Input) -> tuple[list[Any], Ints | list[int]]:
        """Return a column's distinct values, and the position of each row's value among them."""
        seen: dict[Any, int] = {}
        positions = [seen.setdefault(value, len(seen)) for value in self.values(input)]
        return list(seen), positions

    def block(self, block: Block) -> Floats | None:
        """Make the block's matrix in one step, or return None if some cell needs its rule."""
        return None

    def objects(self) -> list[dict[str, Any]]:
        """Return each row as an object, if these are rows that may have `ids`."""
        raise NotImplementedError

    def warn(self, warning: str) -> None:
        """Tell the caller something, once."""
        if warning not in self.warnings:
            self.warnings.append(warning)


class RowCells(Cells):
    """The rows of a request: objects, or arrays in the order of `names`."""

    __slots__ = ("_block", "_matrix", "_names", "_rows")
    _matrix: Floats | None

    def __init__(self, rows: list[Any], names: list[str] | None = None) -> None:
        Cells.__init__(self, len(rows))
        self._rows = rows
        self._names = names
        self._block: Block | None = None
        if names is None:
            for row in rows:
                if type(row) is not dict:
                    raise self._wrong_shape(row)
        elif rows and type(rows[0]) is dict:
            self._names = RowCells(rows)._names
        else:
            width = len(names)
            for row in rows:
                if type(row) is not list or len(row) != width:
                    raise self._wrong_shape(row)
            if len(set(names)) < width:
                twice = next(name for name in names if names.count(name) > 1)
                raise InvalidError(f'"columns" names {twice!r} twice.')

    def _wrong_shape(self, row: Any) -> InvalidError:
        at = next(at for at, other in enumerate(self._rows) if other is row)
        if self._names is None:
            return InvalidError(
                f'Row {at} must be an object such as {{"column": 1.5}}, or an array with the names'
                ' of its cells in "columns".'
            )
        return InvalidError(
            f'Row {at} must be an array of {len(self._names)} cells, one for each of "columns".'
        )

    def names(self) -> list[str]:
        if self._names is not None:
            return self._names
        return list(dict.fromkeys(chain.from_iterable(self._rows)))

    def raw(self, name: str, *, exact: bool = False) -> list[Any]:
        if self._names is not None:
            at = self._names.index(_find(name, self._names, exact))
            return [row[at] for row in self._rows]
        try:
            return [row[name] for row in self._rows]
        except KeyError:
            cells, key = [], name
            for at, row in enumerate(self._rows):
                if name in row or key not in row:
                    key = _find(name, list(row), exact, f"Row {at} lacks")
                cells.append(row[key])
            return cells

    def block(self, block: Block) -> Floats | None:
        # The result is kept, because the server asks first whether a large request will be quick.
        if self._block is not block:
            try:
                self._matrix = block.matrix(self._picked(block))
            except UNUSUAL:
                self._matrix = None
            self._block = block
        return self._matrix

    def objects(self) -> list[dict[str, Any]]:
        if self._names is None:
            return self._rows
        return [dict(zip(self._names, row, strict=True)) for row in self._rows]

    def _picked(self, block: Block) -> list[Any]:
        if self._names is None and self.count <= _FEW_ROWS:
            return list(map(block.pick, self._rows))
        if self._names is None:
            # Parsed rows share their keys, and a dict finds the very same string soonest.
            own = {key: key for key in self._rows[0]}
            return list(map(_picker([own[name] for name in block.names]), self._rows))
        return block.ordered(self._rows, self._names)


class PackedCells(Cells):
    """The rows of a long request, which went straight into a block's matrix.

    Anything else that is asked of them, as by the prediction log, makes `parse` read them again.
    """

    def __init__(self, block: Block, matrix: Floats, parse: Callable[[], Cells]) -> None:
        super().__init__(len(matrix))
        self._block, self._matrix, self._parse = block, matrix, parse

    @cached_property
    def _parsed(self) -> Cells:
        return self._parse()

    def names(self) -> list[str]:
        return self._parsed.names()

    def raw(self, name: str, *, exact: bool = False) -> list[Any]:
        return self._parsed.raw(name, exact=exact)

    def objects(self) -> list[dict[str, Any]]:
        return self._parsed.objects()

    def block(self, block: Block) -> Floats | None:
        return self._matrix if block is self._block else None


class ColumnCells(Cells):
    """Named columns, each a list or an array: the tensors of a request."""

    __slots__ = ("_columns", "_matrix", "_names")

    def __init__(self, columns: dict[str, Any]) -> None:
        self._columns = columns
        self._names = list(columns)
        self._matrix: Array | None = None
        super().__init__(len(next(iter(columns.values()), ())))
        for name, cells in columns.items():
            if len(cells) != self.count:
                raise InvalidError(
                    f"Column {name!r} has {len(cells)} cells, but {self._names[0]!r} has"
                    f" {self.count}."
                )

    @classmethod
    def of_matrix(cls, matrix: Array, names: list[str]) -> Self:
        """Wrap a matrix whose columns are in the order of `names`."""
        if matrix.ndim != 2 or matrix.shape[1] != len(names):
            raise InvalidError(f"The shape must be [rows, {len(names)}], not {list(matrix.shape)}.")
        cells = cls({})
        cells._matrix, cells._names, cells.count = matrix, names, len(matrix)
        return cells

    def names(self) -> list[str]:
        return self._names

    def _column(self, name: str, exact: bool) -> Any:
        name = _find(name, self._names, exact)
        if self._matrix is None:
            return self._columns[name]
        return self._matrix[:, self._names.index(name)]

    def raw(self, name: str, *, exact: bool = False) -> list[Any]:
        cells = self._column(name, exact)
        return list(cells.tolist() if isinstance(cells, np.ndarray) else cells)

    def numbers(self, input: Input) -> Floats:
        if input.type in NUMERIC and not input.rule.missing_numbers:
            cells = self._column(input.name, input.exact_name)
            is_vector = isinstance(cells, np.ndarray) and cells.ndim == 1
            if is_vector and (numbers := _plain_numbers(cells)) is not None:
                return numbers
        return super().numbers(input)

    def block(self, block: Block) -> Floats | None:
        if self._matrix is not None:
            usable = not block.lookups and self._names == block.names
            return _plain_numbers(self._matrix) if usable else None
        columns = [self._columns.get(name) for name in block.names]
        if all(type(cells) is list for cells in columns):
            return RowCells(list(map(list, zip(*columns, strict=True))), block.names).block(block)
        return None


class FrameCells(Cells):
    """Rows of a stored table. `first_row` is where they start in it, for messages."""

    __slots__ = ("_first_row", "_frame", "_names", "_stored")

    def __init__(
        self, frame: pl.DataFrame, columns: Sequence[Column] = (), first_row: int = 0
    ) -> None:
        super().__init__(frame.height)
        self._frame = frame
        self._names = [name for name in frame.columns if not is_written(name)]
        self._stored = {column.name: column for column in columns}
        self._first_row = first_row

    def names(self) -> list[str]:
        return self._names

    def _column(self, name: str, exact: bool) -> pl.Series:
        cells: pl.Series | None = self._frame.get_column(name, default=None)
        if cells is None:
            return self._frame.get_column(_find(name, self._names, exact, "The dataset lacks"))
        return cells

    def raw(self, name: str, *, exact: bool = False) -> list[Any]:
        return self._column(name, exact).to_list()

    def series(self, input: Input) -> pl.Series:
        """Read a column by the model's rule, which may differ from the table's own."""
        cells = self._column(input.name, input.exact_name)
        rule, stored = input.rule, self._stored.get(cells.name)
        if stored and stored.rule == rule and input.type in WORDS:
            return cells
        if stored and stored.rule != rule:
            cells = self._for_rule(stored, rule)
        values, refused = read_series(rule, cells)
        for cell in refused[:1]:
            try:
                rule.read(cell)
            except ValueError as error:
                row = self._first_row + cells.to_list().index(cell)
                raise bad_cell(row, input, error) from None
        return values

    def _for_rule(self, stored: Column, rule: Rule) -> pl.Series:
        """Choose the cells to give another rule: the uploaded text, where that matters."""
        name, own = stored.name, stored.rule
        values, has_text = self._frame[name], written_name(name) in self._frame
        numbers = own.type in NUMERIC and rule.type in NUMERIC
        if numbers and own.unit != rule.unit and own.unit and (rule.unit or own.unit == "%"):
            raise InvalidError(
                f"Column {name!r} is in {own.unit}, but the model learned it in"
                f" {rule.unit or 'plain numbers'}."
            )
        lost = [mark for mark in own.missing if mark not in rule.missing]
        if lost and not (has_text and rule.type in WORDS):
            self.warn(
                about(
                    [name],
                    f"The dataset was read with {lost[0]!r} as missing in column {name!r}, and the"
                    " model was not.",
                )
            )
        if numbers or own.type == rule.type == "datetime":
            return self._reread(stored, rule) if has_text or stored.ambiguous else values
        truths_as_numbers = own.type == "boolean" and rule.type in NUMERIC
        return as_written(self._frame, name) if has_text and not truths_as_numbers else values

    def _reread(self, stored: Column, rule: Rule) -> pl.Series:
        """Read numbers or dates again, with the model's rule for whatever the file left open.

        What the file's own cells proved, such as the decimal mark in 0,5, stands.
        """
        own, values = stored.rule, self._frame[stored.name]
        if own.type == "datetime":
            proved = not stored.ambiguous or rule.day_first is None
            merged = replace(rule, day_first=own.day_first) if proved else rule
            values, _ = read_series(rule, values)
        else:
            merged = replace(own, duration=own.duration and (rule.duration or own.duration))
            merged.negative = own.negative and (rule.negative or own.negative)
            if stored.ambiguous and own.decimal != rule.decimal:
                merged.decimal, merged.grouped = rule.decimal, rule.grouped
            if merged == own:
                return values
            merged.type, values = "number", values.cast(pl.Float64)
        again, _ = read_series(merged, as_written(self._frame, stored.name))
        again = again.zip_with(again.is_not_null() & values.is_not_null(), values)
        if stored.ambiguous and not again.equals(values):
            self.warn(
                about(
                    [stored.name],
                    f"The cells of column {stored.name!r} have two readings, and were read as in"
                    " training. To read them otherwise, upload them with decimal or day_first.",
                )
            )
        return again

    def values(self, input: Input) -> list[Any]:
        return self.series(input).to_list()

    def numbers(self, input: Input) -> Floats:
        numbers = self.series(input).to_physical().cast(pl.Float64).to_numpy()
        return numbers / 1e9 if input.type == "time" else numbers

    def distinct(self, input: Input) -> tuple[list[Any], Ints | list[int]]:
        values = self.series(input)
        if values.dtype != pl.String:
            return super().distinct(input)
        levels = values.drop_nulls().unique(maintain_order=True)
        positions = values.cast(pl.Enum(levels)).to_physical().cast(pl.Int64)
        return [*levels, None], positions.fill_null(len(levels)).to_numpy()


def bad_cell(row: int, input: Input, error: Exception) -> InvalidError:
    """Make the error that refuses one cell."""
    return InvalidError(f"In row {row}, column {input.name!r}, {error}.")


def _find(name: str, names: list[str], exact: bool, subject: str = "The rows lack") -> str:
    match = match_name(name, names)
    if match is None or (exact and match != name):
        near = get_close_matches(name, [other[:200] for other in names[:1000]], n=1, cutoff=0.75)
        hint = f"is {near[0]!r} meant to be it?" if near else "give null for a missing value."
        raise InvalidError(f"{subject} the column {name!r}; {hint}")
    return match


def _picker(keys: list[Any]) -> Callable[[Any], Any]:
    """Work like `itemgetter`, but give a sequence for a single key too."""
    return itemgetter(*keys) if len(keys) > 1 else partial(_pick_few, keys)


def _pick_few(keys: list[Any], row: Any) -> list[Any]:
    return [row[key] for key in keys]


def _plain_numbers(cells: Array) -> Floats | None:
    """Copy the cells as floats for the model to keep, or give None if one needs a rule."""
    if cells.dtype.kind not in "biuf" or np.isinf(cells).any():
        return None
    return cells.astype(np.float64, order="C")
