"""Which of a table's columns a task reads, and which of its rows must not be split apart."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from service.errors import InvalidError
from service.tables.rows.table import Table, find_column
from service.tables.rules import Rule
from service.tables.schema import Column
from service.tasks.base import Task
from service.tasks.splits import repeats_are_natural
from service.wording import listed


def input_columns(task: Task[Any], taken: Collection[str] = ()) -> list[Column]:
    """The request's `features`, or else every informative column that is not `taken` or ignored."""
    request, columns = task.request, task.setting.columns
    left_out = {*taken, *(find_column(columns, name, "ignore").name for name in request.ignore)}
    if request.features:
        named = [find_column(columns, name, "features") for name in request.features]
        for name in {column.name for column in named}.intersection(taken):
            raise InvalidError(
                f"{name!r} is the target or has a role, so it cannot be among the `features`."
            )
        return list({c.name: c for c in named if c.name not in left_out}.values())
    splitting = (task.split_column, task.rule and task.rule.group)
    free = [c for c in columns if c.name not in left_out and c.name not in splitting]
    for reason, names in {
        "identifiers": [column.name for column in free if column.identifier],
        "empty": [column.name for column in free if not column.distinct],
    }.items():
        if names:
            task.warnings.append(
                f"Left out as {reason}, unless named in `features`: {listed(names, 30)}."
            )
    return [column for column in free if column.distinct and not column.identifier]


def without_types(task: Task[Any], columns: list[Column], *types: str) -> list[Column]:
    """`columns`, less those of `types`, which the task cannot read."""
    for column in columns:
        if column.type in types:
            reason = f"The task {task.name} cannot use the {column.type} column {column.name!r}"
            if task.request.features:
                raise InvalidError(f"{reason}: remove it from `features`.")
            task.warnings.append(f"{reason}, so it was left out.")
    return [column for column in columns if column.type not in types]


def as_categories(column: Column) -> Column:
    """`column`, with each cell read as one word."""
    rule = Rule(type="category", missing=column.rule.missing)
    return column.model_copy(update={"type": "category", "rule": rule})


def kept_together(task: Task[Any], table: Table, used: Sequence[Column]) -> list[list[str]]:
    """For `split_table`: rows that share an identifier, and copies of a row, stay on one side."""
    names = [column.name for column in used]
    together = [[c.name] for c in table.columns if c.identifier and c.name not in names]
    return together if repeats_are_natural(used, task.setting.rows) else [*together, names]


def filled_rows(task: Task[Any], table: Table, columns: Sequence[Column]) -> Table:
    """The rows that have a value in all of `columns`, with a warning that counts the others."""
    present = [table.frame[column.name].is_not_null().to_numpy() for column in columns]
    filled = np.all([np.ones(len(table), bool), *present], axis=0)
    names = " or ".join(repr(column.name) for column in columns)
    if not filled.any():
        raise InvalidError(f"Every row has an empty {names}, so there is nothing to learn from.")
    if not filled.all():
        task.warnings.append(f"Rows with an empty {names} were left out: {(~filled).sum():,}.")
    return table.where(filled)
