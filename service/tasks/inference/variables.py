"""A column as a variable with a few values: its categories, or ranges of its numbers."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.stored import Stored
from service.tables.cells import Cells, Input, bad_cell
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC, Rule
from service.tables.vocabulary import Vocabulary
from service.wording import about, listed

MAX_VALUES = 500
"""The most values of a variable. The table of a pair of variables grows with its square."""
_MAX_EXACT_NUMBERS = 32
_RANGES = 10


class Variable(Stored, tag="variable"):
    """A column as a discrete variable, whose possible `values` are sorted.

    A numeric column is cut into bins at `edges`, and each value is then the median of its bin.
    """

    input: Input
    values: list[Any]
    edges: Floats | None = None
    is_given: bool = False
    """Whether `values` are all that can exist."""

    @classmethod
    def given(cls, name: str, size: int) -> Self:
        input = Input(name=name, type="integer", rule=Rule(type="integer"))
        return cls(input=input, values=list(range(size)), is_given=True)

    @classmethod
    def fit(cls, input: Input, table: Table) -> Self:
        cells = table.cells().series(input).drop_nulls().rename("value")
        if input.type in NUMERIC and cells.n_unique() > _MAX_EXACT_NUMBERS and not input.identifier:
            ordered = cells.sort().to_numpy()
            edges = np.unique(ordered[np.arange(1, _RANGES) * len(ordered) // _RANGES])
            # A range starts after each edge, so a value that most rows share keeps its own.
            parts = np.split(ordered, np.searchsorted(ordered, edges[edges < ordered[-1]], "right"))
            medians = [part[len(part) // 2].item() for part in parts]
            return cls(input=input, values=medians, edges=edges[: len(parts) - 1].astype(float))
        counts = cells.value_counts().sort("count", "value", descending=[True, False])
        return cls(input=input, values=counts["value"].head(MAX_VALUES).sort().to_list() or [None])

    def encode(self, cells: Cells, values: list[Any]) -> list[int] | Ints:
        """The code of each of the column's `values`; -1 where it is missing or unknown."""
        if self.edges is not None:
            numbers = np.array(values, float)
            return np.where(np.isnan(numbers), -1, np.searchsorted(self.edges, numbers))
        codes = self._codes
        values = [value if value in codes else self._vocabulary.respell(value) for value in values]
        if unseen := [value for value in dict.fromkeys(values) if value not in codes]:
            if self.is_given:
                error = ValueError(f"{unseen[0]!r} is not a value from 0 to {len(self.values) - 1}")
                raise bad_cell(values.index(unseen[0]), self.input, error)
            warning = (
                f"Column {self.input.name!r} has values that the model does not know, and so "
                f"learns nothing from: {listed(unseen)}."
            )
            cells.warn(about([self.input.name], warning))
        return [codes.get(value, -1) for value in values]

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {value: code for code, value in enumerate(self.values)} | {None: -1}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.values, exact=self.input.identifier)
