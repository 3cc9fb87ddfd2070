"""Chooses the columns that a task reads, and finds the rows that a split must keep together."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from service.errors import InvalidError
from service.tables.rows.table import Table, find_column
from service.tables.rules import Rule, folded
from service.tables.schema import Column
from service.tasks.base import Fitted, Task
from service.tasks.data import UsableRows
from service.wording import about, listed

# A column of numbers or texts with more values than this makes equal rows unlikely.
_MAX_DISCRETE_VALUES = 32


def input_columns(
    task: Task[Fitted], taken: Collection[str] = (), unreadable: Collection[str] = ()
) -> tuple[list[Column], list[str]]:
    """The columns to learn from, and warnings that name those left out.

    They are the request's `features`, or else every informative column that is not `taken` or
    ignored. `unreadable` names the column types that the task cannot use.
    """
    request, columns = task.request, task.context.columns
    left_out = {*taken, *(find_column(columns, name, "ignore").name for name in request.ignore)}
    warnings: list[str] = []
    if request.features:
        named = [find_column(columns, name, "features") for name in request.features]
        for name in {column.name for column in named}.intersection(taken):
            raise InvalidError(
                f"{name!r} is the target, the weight or has a role: remove it from `features`."
            )
        kept = list({c.name: c for c in named if c.name not in left_out}.values())
    else:
        left_out |= {task.split_column or "", (task.rule and task.rule.group) or ""}
        kept, warnings = _informative([c for c in columns if c.name not in left_out])
    for column in kept:
        if column.type in unreadable:
            reason = f"The task {task.name} cannot use the {column.type} column {column.name!r}"
            if request.features:
                raise InvalidError(f"{reason}: remove it from `features`.")
            warnings.append(about([column.name], f"{reason}, so it was left out."))
    return [column for column in kept if column.type not in unreadable], warnings


def _informative(columns: list[Column]) -> tuple[list[Column], list[str]]:
    reasons = {
        "identifiers": [column.name for column in columns if column.identifier],
        "empty": [column.name for column in columns if not column.distinct],
    }
    warnings = [
        about(names, f"Left out as {reason}, unless named in `features`: {listed(names, 30)}.")
        for reason, names in reasons.items()
        if names
    ]
    return [column for column in columns if column.distinct and not column.identifier], warnings


def columns_to_read(columns: Sequence[Column], used: Collection[str]) -> list[str]:
    """The names of all columns but unused texts and images, which are worth leaving in the file."""
    wanted = set(map(folded, used))
    return [
        column.name
        for column in columns
        if column.type not in ("text", "image")
        or column.identifier
        or folded(column.name) in wanted
    ]


def as_categories(column: Column) -> Column:
    """A copy of `column` whose cells are each read as one word."""
    rule = Rule(type="category", missing=column.rule.missing)
    return column.model_copy(update={"type": "category", "rule": rule})


def repeats_are_natural(columns: Sequence[Column], rows: int) -> bool:
    """Whether the columns allow so few different rows that equal ones are not copies."""
    combinations = math.prod(max(column.distinct, 1) for column in columns)
    return not _has_measurement(columns) and combinations < 10 * rows


def related_rows(table: Table, used: Sequence[Column]) -> list[list[str]]:
    """The columns by which copies of a row, and rows that share an identifier, are recognised."""
    names = [column.name for column in used]
    identifiers = [c for c in table.columns if c.identifier and c.name not in names]
    # Rows of categories and whole numbers that have ids of their own are equal only by chance.
    have_own_ids = any(column.distinct > 0.9 * len(table) for column in identifiers)
    are_copies = _has_measurement(used) or not (
        have_own_ids or repeats_are_natural(used, len(table))
    )
    return [names] * are_copies + [[column.name] for column in identifiers]


def _has_measurement(columns: Sequence[Column]) -> bool:
    return any(c.type in ("number", "text") and c.distinct > _MAX_DISCRETE_VALUES for c in columns)


def filled_rows(table: Table, columns: Sequence[Column]) -> UsableRows:
    """The rows that have a value in all of `columns`, with a warning that counts the others."""
    present = [table.frame[column.name].is_not_null().to_numpy() for column in columns]
    filled = np.all([np.ones(len(table), bool), *present], axis=0)
    names = " or ".join(repr(column.name) for column in columns)
    if not filled.any():
        raise InvalidError(f"Every row has an empty {names}, so there is nothing to learn from.")
    warning = about(
        [column.name for column in columns],
        f"Rows with an empty {names} were left out: {(~filled).sum():,}.",
    )
    return UsableRows(table.where(filled), [] if filled.all() else [warning])
