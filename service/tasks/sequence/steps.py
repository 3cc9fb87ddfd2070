"""Reads sequences from a table, where a row is a step, or a request, where a row is a sequence."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Cells, Input
from service.tables.rows.table import Table
from service.tables.rules import spelling


class Steps(NamedTuple):
    """Sequences laid end to end, as the algorithm takes them."""

    observations: Any
    lengths: Any
    states: list[Any] | None = None


class StepReader(Stored, tag="step_reader"):
    """Reads sequences of observations from the columns that it names.

    `sequence` is the column of sequence ids. Without it, the whole table is one sequence.
    """

    observed: list[Input]
    measured: bool
    """Whether observations are numbers from a Gaussian, and not symbols."""
    given_symbols: list[Any] | None = None
    """The symbols of a model specified in `params`. A cell matches one that has the same text."""
    sequence: Input | None = None
    time: Input | None = None
    state: Input | None = None

    @property
    def inputs(self) -> list[Input]:
        return [input for input in (self.sequence, self.time, *self.observed, self.state) if input]

    def from_table(self, table: Table) -> Steps:
        """Read each sequence's steps, sorted by `time` or else in the order of the rows."""
        order, lengths = self.arrange(table)
        cells = table.take(order).cells()
        states = cells.values(self.state) if self.state else None
        return Steps(self.observations(cells), lengths, states)

    def arrange(self, table: Table) -> tuple[Ints, Ints]:
        """Return the row indices sorted by sequence and time, and the length of each sequence."""
        order = np.arange(len(table))
        if self.time:
            order = np.argsort(table.cells().numbers(self.time), kind="stable")
        if not self.sequence:
            return order, np.array([len(table)])
        numbers = self.sequence_numbers(table)
        return order[np.argsort(numbers[order], kind="stable")], np.bincount(numbers)

    def observations(self, steps: Cells) -> Any:
        if self.measured:
            return np.column_stack([steps.numbers(input) for input in self.observed])
        return self._match_given_symbols(steps.values(self.observed[0]))

    def sequence_numbers(self, table: Table) -> Ints:
        assert self.sequence
        ids = table.cells().series(self.sequence).cast(pl.String).fill_null("")
        numbers: Ints = ids.rank("dense").cast(pl.Int64).to_numpy() - 1
        return numbers

    def from_request(self, cells: Cells) -> Steps:
        read = self._read_vector if len(self.observed) > 1 else self.observed[0].rule.read
        observations, lengths = read_lists(cells.raw("observations"), "observations", read)
        return Steps(self._match_given_symbols(observations), lengths)

    def _read_vector(self, step: Any) -> list[Any]:
        names = [input.name for input in self.observed]
        if isinstance(step, dict) and step.keys() >= {*names}:
            step = [step[name] for name in names]
        elif step is None:
            step = [None] * len(names)
        if not isinstance(step, list) or len(step) != len(names):
            raise ValueError(f"a step needs the numbers {names}, as an array or an object")
        return [input.rule.read(cell) for input, cell in zip(self.observed, step, strict=True)]

    def _match_given_symbols(self, values: list[Any]) -> list[Any]:
        if not self.given_symbols:
            return values
        return [self._symbol_by_spelling.get(spelling(value), value) for value in values]

    @cached_property
    def _symbol_by_spelling(self) -> dict[str | None, Any]:
        return {spelling(symbol): symbol for symbol in self.given_symbols or ()}


def read_lists(
    column: list[Any], name: str, read: Callable[[Any], Any]
) -> tuple[list[Any], list[int]]:
    """Read cells that hold lists, and return their concatenated values and each list's length."""
    values, lengths = list[Any](), list[int]()
    for row, cell in enumerate(column):
        if isinstance(cell, str):  # A dataset holds a list as JSON text.
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        if not isinstance(cell, list):
            raise InvalidError(f"In row {row}, {name!r} must be an array with one entry a step.")
        start = len(values)
        try:
            for step in cell:
                values.append(read(step))
        except ValueError as error:
            step = len(values) - start
            raise InvalidError(f"In row {row}, step {step} of {name!r}, {error}.") from None
        lengths.append(len(cell))
    return values, lengths
