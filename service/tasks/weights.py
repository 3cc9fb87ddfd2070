"""The column that says how much each row counts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Cells, Input
from service.tables.rows.table import Table, find_column
from service.tables.rules import NUMERIC
from service.tables.schema import Column

_NEGATIVE = "a weight cannot be negative"


def weight_column(columns: Sequence[Column], name: str, targets: Sequence[Column]) -> Column:
    """Find the request's `weight`, or refuse a column that cannot hold weights."""
    column = find_column(columns, name, "weight")
    if column in targets:
        raise InvalidError(f"{column.name!r} is the target, so it cannot be the `weight`.")
    if column.type not in NUMERIC:
        raise InvalidError(f"`weight` needs numbers, but {column.name!r} is of type {column.type}.")
    if float(column.min or 0) < 0 or not float(column.max or 0) > 0:
        raise InvalidError(
            f"`weight` needs numbers of 0 or more, not all 0, but {column.name!r} runs from "
            f"{column.min} to {column.max}."
        )
    return column


class RowWeights(Stored, tag="row_weights"):
    """Reads weights as multiples of their mean in training, so that their unit does not matter."""

    input: Input
    mean: float

    @classmethod
    def of(cls, column: Column, table: Table) -> Self:
        input = Input.of(column)

        def sums(part: Table) -> tuple[float, int]:
            values = part.cells().numbers(input)
            return float(np.nansum(values)), int((values > 0).sum())

        total, count = table.reading([input]).total(sums)
        return cls(input=input, mean=total / count)

    def read(self, cells: Cells) -> Floats:
        """Return each row's weight. A row without one counts as an average row does."""
        if not cells.has(self.input.name):
            return np.ones(cells.count)
        values = cells.numbers(self.input)
        if (values < 0).any():
            raise InvalidError(f"{self.input.name!r} holds {np.nanmin(values):g}, but {_NEGATIVE}.")
        return np.where(np.isnan(values), 1, values / self.mean)

    def read_cell(self, cell: Any) -> Any:
        """Read one weight as its column's rule does, but refuse a negative one."""
        if ((value := self.input.rule.read(cell)) or 0) < 0:
            raise ValueError(_NEGATIVE)
        return value
