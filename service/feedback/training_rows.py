"""Turns logged rows into rows of a training table, and sets aside those that would spoil it.

Nobody looks over feedback as they do a file, and one bad row would be in every later training.
"""

import base64
from typing import Any

import polars as pl

from service.feedback.rows import RowObjects, RowReader
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC
from service.tables.schema import Column
from service.tables.series import is_int64
from service.tables.vocabulary import Vocabulary
from service.tasks.base import Task
from service.wording import about, listed

_OUTLIER_FACTOR = 10_000
_ADVICE = "If they are right, append them to it."
# The other roles hold ids and words, whose exact spelling counts.
_ROLES_LIKE_FEATURES = (None, "action", "reward", "rating")
_TASKS_WITH_CLASSES = ("classification", "anomaly", "projection")


def new_training_rows(
    rows: RowObjects, table: pl.DataFrame, columns: list[Column], task: Task[Any]
) -> tuple[pl.DataFrame, list[str]]:
    """Return the logged `rows` that are to follow those of `table`, and warnings of the others.

    `table` needs only those of the dataset's `columns` that the rows name.
    """
    columns = [column for column in columns if column.name != task.split_column]
    logged = _as_frame(rows, columns, table.schema, task.assigned.get("user"))
    warnings = []
    if unfit := len(rows) - logged.height:
        warnings.append(f"{unfit:,} rows of feedback do not fit the dataset's columns.")
    if not logged.height:
        return logged, warnings
    roles = {column.name: role for role, column in task.assigned.items()}
    for column in columns:
        name = column.name
        if name not in logged or column.identifier or roles.get(name) not in _ROLES_LIKE_FEATURES:
            continue
        if column.type == "category":
            logged = logged.with_columns(Vocabulary(table[name].unique()).respell_all(logged[name]))
        if name == task.target and task.name in _TASKS_WITH_CLASSES:
            logged = _without_unknown_labels(logged, table[name], warnings)
        elif column.type in NUMERIC:
            logged = _without_outliers(logged, table[name], warnings)
    logged, said = task.new_feedback(logged, dataset := Table(table, columns))
    warnings += said
    if not task.natural_repeats:
        logged = _without_repeats(logged, dataset, task)
    if task.split_column:
        logged = logged.with_columns(pl.lit("train").alias(task.split_column))
    return logged, warnings


def _without_unknown_labels(
    logged: pl.DataFrame, labels: pl.Series, warnings: list[str]
) -> pl.DataFrame:
    classes = labels.drop_nulls().unique().cast(logged[labels.name].dtype)
    if len(classes) < 2:  # Feedback may well bring the first anomaly, or the first yes.
        return logged
    unknown = ~logged[labels.name].is_in(classes.implode()).fill_null(True)
    if unknown.any():
        found = logged[labels.name].filter(unknown).unique(maintain_order=True)
        warnings.append(
            about(
                [labels.name],
                f"Rows of feedback whose {labels.name!r} is {listed(found.to_list())}, which the "
                f"dataset lacks, were left out: {unknown.sum():,}. {_ADVICE}",
            )
        )
    return logged.filter(~unknown)


def _without_outliers(logged: pl.DataFrame, values: pl.Series, warnings: list[str]) -> pl.DataFrame:
    if not (largest := values.cast(pl.Float64).abs().max()):
        return logged
    ratios = logged[values.name].cast(pl.Float64).abs() / largest
    if (outlying := (ratios > _OUTLIER_FACTOR).fill_null(False)).any():
        warnings.append(
            about(
                [values.name],
                f"Rows of feedback whose {values.name!r} is over {_OUTLIER_FACTOR:,} times the "
                f"dataset's largest were left out: {outlying.sum():,}. {_ADVICE}",
            )
        )
    return logged.filter(~outlying)


def _without_repeats(logged: pl.DataFrame, table: Table, task: Task[Any]) -> pl.DataFrame:
    """Leave out one logged copy of a row for each copy that the table has."""
    if not (add_up := task.repeats_add_up(table)):
        logged = logged.unique(keep="last", maintain_order=True)
    names, copies = logged.columns, "\0"
    old = pl.DataFrame(table.frame[name].cast(dtype) for name, dtype in logged.schema.items())
    held = old.join(logged, names, "semi", nulls_equal=True).group_by(pl.all()).len(copies)
    counted = logged.join(held, names, "left", nulls_equal=True, maintain_order="left")
    earlier = pl.int_range(pl.len()).over(pl.struct(pl.exclude(copies)))
    is_new = counted.select(earlier >= pl.col(copies).fill_null(0)).to_series()
    pair = [task.assigned[role].name for role in ("user", "item") if role in task.assigned]
    if not add_up and pair and set(pair) <= set(names):
        # A rating that was changed and then changed back must come last.
        is_new |= logged.select(pair).is_duplicated()
    return logged.filter(is_new)


def _as_frame(
    rows: RowObjects, columns: list[Column], schema: pl.Schema, user: Column | None
) -> pl.DataFrame:
    """Return the rows that the columns can read, in the table's types or wider ones."""
    # A new user's id may be a word where all others are numbers, so ids stay as they were logged.
    parsers = {user.name: _unchanged} if user else {}
    values = RowReader([], list(map(Input.of, columns)), parsers).read_fitting(rows)
    parts = []
    for column in columns:
        if (cells := values.get(column.name)) is None:
            continue
        dtype = schema[column.name]
        whole = all(cell is None or is_int64(cell) for cell in cells)
        if column.name in parsers and (dtype == pl.String or not whole):
            cells, dtype = [None if cell is None else str(cell) for cell in cells], pl.String()
        elif column.type == "integer" and not whole:
            cells, dtype = [None if cell is None else float(cell) for cell in cells], pl.Float64()
        elif column.type == "image":
            cells = [cell and base64.urlsafe_b64decode(cell.rpartition(",")[2]) for cell in cells]
        parts.append(
            pl.Series(column.name, cells, None if dtype.is_temporal() else dtype).cast(dtype)
        )
    return pl.DataFrame(parts)


def _unchanged(cell: Any) -> Any:
    return cell
