"""Reads sequences: from a table with a row a step, and from a request with a row a sequence."""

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
    """The columns of a table of steps. Without `sequence`, the whole table is one sequence."""

    observed: list[Input]
    measured: bool
    """Whether observations are numbers from a Gaussian, and not symbols."""
    given_symbols: list[Any] | None = None
    """A given model's symbols, which cells match by their spelling."""
    sequence: Input | None = None
    time: Input | None = None
    state: Input | None = None

    @property
    def inputs(self) -> list[Input]:
        return [input for input in (self.sequence, self.time, *self.observed, self.state) if input]

    def from_table(self, table: Table) -> Steps:
        """Each sequence's steps in the order of `time`, or else of the rows."""
        order, lengths = self.arrange(table)
        cells = table.take(order).cells()
        states = cells.values(self.state) if self.state else None
        return Steps(self.observations(cells), lengths, states)

    def arrange(self, table: Table) -> tuple[Ints, Ints]:
        """The rows in the order of the steps, and each sequence's length."""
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
        return self._as_given(steps.values(self.observed[0]))

    def sequence_numbers(self, table: Table) -> Ints:
        assert self.sequence
        ids = table.cells().series(self.sequence).cast(pl.String).fill_null("")
        numbers: Ints = ids.rank("dense").cast(pl.Int64).to_numpy() - 1
        return numbers

    def from_request(self, cells: Cells) -> Steps:
        read = self._read_vector if len(self.observed) > 1 else self.observed[0].rule.read
        observations, lengths = read_lists(cells.raw("observations"), "observations", read)
        return Steps(self._as_given(observations), lengths)

    def _read_vector(self, step: Any) -> list[Any]:
        names = [input.name for input in self.observed]
        if isinstance(step, dict) and step.keys() >= {*names}:
            step = [step[name] for name in names]
        elif step is None:
            step = [None] * len(names)
        if not isinstance(step, list) or len(step) != len(names):
            raise ValueError(f"a step needs the numbers {names}, as an array or an object")
        return [input.rule.read(cell) for input, cell in zip(self.observed, step, strict=True)]

    def _as_given(self, values: list[Any]) -> list[Any]:
        if not self.given_symbols:
            return values
        return [self._spelled.get(spelling(value), value) for value in values]

    @cached_property
    def _spelled(self) -> dict[str | None, Any]:
        return {spelling(symbol): symbol for symbol in self.given_symbols or ()}


def read_lists(
    column: list[Any], name: str, read: Callable[[Any], Any]
) -> tuple[list[Any], list[int]]:
    """The values of cells that are lists, end to end, and each list's length."""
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
