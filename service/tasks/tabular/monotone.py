"""Checks a request's `monotone` against the columns and the rest of the request."""

from collections.abc import Sequence

from service.errors import InvalidError
from service.tables.rows.table import find_column
from service.tables.schema import Column
from service.tables.statistics import is_code
from service.tasks.base import TrainingContext


def monotone_directions(context: TrainingContext, inputs: Sequence[Column]) -> dict[str, int]:
    """Return the direction of each monotone input by its exact name, or refuse what cannot hold."""
    request, directions = context.request, dict[str, int]()
    for name, direction in request.monotone.items():
        column = find_column(context.columns, name, "monotone")
        if column not in inputs:
            raise InvalidError(f"`monotone` names {column.name!r}, which is not an input.")
        if column.type not in ("integer", "number", "boolean"):
            raise InvalidError(
                f"`monotone` needs numbers, but {column.name!r} is of type {column.type}."
            )
        if is_code(column, context.rows):
            raise InvalidError(
                f"`monotone` needs quantities, but {column.name!r} seems to hold codes. If it does "
                f"not, upload it with types={column.name}:number."
            )
        directions[column.name] = direction
    steps = request.preprocess
    if directions and (steps.polynomial > 1 or steps.sqrt or steps.pca):
        raise InvalidError("`monotone` cannot hold with `polynomial`, `sqrt` or `pca`: remove one.")
    if directions and request.online:
        raise InvalidError("No algorithm that learns `online` can obey `monotone`: remove one.")
    return directions
