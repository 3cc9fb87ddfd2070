"""Reads binary columns, which hold 1 and 0, true and false, or yes and no."""

from typing import Any

from service.tables.cells import Cells, Input
from service.tables.schema import Column

YES = ("1", "1.0", "true", "yes")
_NO = ("0", "0.0", "false", "no")


def is_yes_or_no(column: Column) -> bool:
    """Whether a column holds only 0 and 1, true and false, or yes and no."""
    words = {str(value).casefold() for value in column.commonest_values}
    return column.distinct <= 2 and words <= {*YES, *_NO}


def answers(cells: Cells, input: Input) -> list[bool | None]:
    """Whether each cell says yes, with None for a missing one."""

    def read(cell: Any) -> bool | None:
        if (value := input.rule.read(cell)) is None:
            return None
        if (word := str(value).casefold()) not in (*YES, *_NO):
            raise ValueError(f"{value!r:.60} is neither yes nor no")
        return word in YES

    return cells.read(input, read)
