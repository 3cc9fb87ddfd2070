"""Checks rows of feedback against the columns that a model was trained on."""

from collections.abc import Sequence
from typing import Any

from service.tables.cells import Input, RowCells
from service.tables.schema import Column, match_name
from service.tasks.model import Model


def optional_values(rows: list[dict[str, Any]], input: Input) -> list[Any]:
    """A column's typed values, with None in the rows that lack it."""
    name = input.name
    cells = [[row.get(match_name(name, list(row)) or name)] for row in rows]
    return RowCells(cells, [name]).values(input)


def training_values(model: Model, rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """The typed values of each column that the model learns from."""
    cells = RowCells(rows)
    if any(input.type == "image" for input in model.inputs):
        # Only decoding an image shows that it is one, and a bad one would fail every training.
        model.predict(cells)
    values = {input.name: cells.values(input) for input in model.training_inputs}
    model.check_feedback(cells)
    return values


def payloads(
    values: dict[str, list[Any]], rows: list[dict[str, Any]], columns: Sequence[Column]
) -> list[dict[str, Any]]:
    """The rows to log: `values`, and what `rows` hold of the dataset's other `columns`.

    A later training may need a column that this one left out, such as an id or a date to split by.
    """
    given = list({name for row in rows for name in row})
    others = {
        column.name: optional_values(rows, Input.of(column))
        for column in columns
        if column.name not in values and column.type != "image" and match_name(column.name, given)
    }
    values = values | others
    return [dict(zip(values, cells, strict=True)) for cells in zip(*values.values(), strict=True)]
