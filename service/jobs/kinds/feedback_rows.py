"""The rows of a training: its dataset's and the logged ones, less repeats and erased users."""

import base64
from typing import Any, NamedTuple

import polars as pl

from service.jobs.context import JobContext, NewDataset
from service.jobs.kinds.reading import open_dataset
from service.store.feedback import FeedbackLog
from service.tables.ingest import append_frame, store_frame
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC
from service.tables.schema import Column, match_name
from service.tables.series import MOMENT, is_int64
from service.tables.stored import StoredTable
from service.tables.vocabulary import Vocabulary
from service.tasks.base import Task

_WILD = 10_000
# The other roles hold ids and words, whose exact spelling counts.
_LIKE_FEATURES = (None, "action", "reward", "rating")


class Merged(NamedTuple):
    table: Table
    dataset: NewDataset | None
    """The same rows to publish, so that the model can be reproduced; None if nothing changed."""
    result: dict[str, Any]
    """`feedback_rows` added and `erased_rows` left out, and `warnings` if there are any."""


def with_feedback(job: JobContext, task: Task[Any], table: Table, end: int) -> Merged:
    """`table` after the log of the request's name, up to the position `end`."""
    unchanged = Merged(table, None, {"feedback_rows": 0, "erased_rows": 0})
    if not end or task.request.dataset is None:
        return unchanged
    name, user = str(task.request.name), task.assigned.get("user")
    log = FeedbackLog(job.store, name)
    # Even an erasure that came while the job was queued.
    erased = list(log.users("erasure", 0, log.end()))
    # Where equal rows are no copies, only this mark shows that the dataset has some of the log.
    included = job.store.datasets.get(task.request.dataset).feedback
    after = included.get(name, 0) if task.natural_repeats else 0
    rows = [entry.payload for entry in log.read("row", after, end)] if task.request.feedback else []
    # Before `frame`, which loads a table that could otherwise be streamed.
    if not rows and not erased:
        return unchanged
    kept = table.frame
    if user and erased:
        kept = kept.filter(~pl.col(user.name).cast(pl.String).is_in(erased).fill_null(False))
    columns = [column for column in table.columns if column.name != task.split_column]
    readable = _as_frame(rows, columns, kept.schema, user)
    logged, warnings = _in_keeping(readable, kept, task)
    frame = _joined(kept, logged, task) if logged.height else kept
    added, left_out = frame.height - kept.height, len(table) - kept.height
    result: dict[str, Any] = {"feedback_rows": added, "erased_rows": left_out}
    if unfit := len(rows) - readable.height:
        warnings.append(f"{unfit:,} rows of feedback do not fit the dataset's columns.")
    if warnings:
        result["warnings"] = warnings
    if not added and not left_out:
        return Merged(table, None, result)
    path = job.scratch / "rows.parquet"
    if left_out:  # An erased user's rows must not stay in a file that the new version shares.
        stored = StoredTable.from_file(path, store_frame(frame, path, like=table.columns))
    else:
        stored = append_frame(open_dataset(job, task.request.dataset), frame[kept.height :], path)
    marks = included | ({name: end} if task.request.feedback else {})
    dataset = NewDataset(f"{name[:119]}-feedback", stored, marks)
    return Merged(Table(frame, stored.info.columns), dataset, result)


def _in_keeping(
    logged: pl.DataFrame, frame: pl.DataFrame, task: Task[Any]
) -> tuple[pl.DataFrame, list[str]]:
    """`logged` in the spellings of `frame` and without wild rows, and warnings of those.

    Nobody looks over feedback as they do a file, and one wild row would spoil every later training.
    """
    roles = {column.name: role for role, column in task.assigned.items()}
    warnings = []
    for column in task.context.columns:
        name = column.name
        if name not in logged or column.identifier or roles.get(name) not in _LIKE_FEATURES:
            continue
        if column.type == "category":
            known = Vocabulary(frame[name].unique())
            logged = logged.with_columns(known.respell_all(logged[name]))
        elif column.type in NUMERIC and (size := frame[name].cast(pl.Float64).abs().max()):
            wild = (logged[name].cast(pl.Float64).abs() / size > _WILD).fill_null(False)
            if wild.any():
                warnings.append(
                    f"Rows of feedback whose {name!r} is over {_WILD:,} times the dataset's "
                    f"largest were left out: {wild.sum():,}. If they are right, append them to it."
                )
                logged = logged.filter(~wild)
    return logged, warnings


def _joined(frame: pl.DataFrame, logged: pl.DataFrame, task: Task[Any]) -> pl.DataFrame:
    """`frame`, in types that `logged` may have widened, and then the new rows."""
    frame = frame.with_columns(frame[name].cast(dtype) for name, dtype in logged.schema.items())
    if not task.natural_repeats:
        logged = _without_repeats(logged, frame, task)
    if task.split_column:
        logged = logged.with_columns(pl.lit("train").alias(task.split_column))
    return pl.concat([frame, logged], how="diagonal")


def _without_repeats(logged: pl.DataFrame, frame: pl.DataFrame, task: Task[Any]) -> pl.DataFrame:
    logged = logged.unique(keep="last", maintain_order=True)
    numbered = logged.with_row_index(place := "\0")
    old = numbered.join(frame, on=logged.columns, how="semi", nulls_equal=True)[place]
    is_new = ~numbered[place].is_in(old.implode())
    pair = [task.assigned[role].name for role in ("user", "item") if role in task.assigned]
    if pair and set(pair) <= set(logged.columns):
        # A rating that was changed and then changed back must come last.
        is_new |= logged.select(pair).is_duplicated()
    return logged.filter(is_new)


def _as_frame(
    rows: list[dict[str, Any]], columns: list[Column], schema: pl.Schema, user: Column | None
) -> pl.DataFrame:
    """The rows that the columns can read, which may have changed since the rows were logged."""
    names = list({name for row in rows for name in row})
    parts, fits = [], [True] * len(rows)
    for column in columns:
        if (name := match_name(column.name, names)) is None:
            continue
        cells, dtype = [row.get(name) for row in rows], schema[column.name]
        if user and column.name == user.name:
            # A new user's id may be a word where all others are numbers.
            if dtype == pl.String or not all(cell is None or is_int64(cell) for cell in cells):
                cells, dtype = [None if cell is None else str(cell) for cell in cells], pl.String()
            parts.append(pl.Series(column.name, cells, dtype))
            continue
        values: list[Any] = []
        for at, cell in enumerate(cells):
            try:
                values.append(_stored(column, cell))
            except ValueError:
                values.append(None)
                fits[at] = False
        if column.type == "integer" and not all(cell is None or is_int64(cell) for cell in values):
            values, dtype = [cell and float(cell) for cell in values], pl.Float64()
        read_as = MOMENT if column.type == "datetime" else dtype
        parts.append(pl.Series(column.name, values, read_as).cast(dtype))
    return pl.DataFrame(parts).filter(fits) if parts else pl.DataFrame()


def _stored(column: Column, cell: Any) -> Any:
    value = column.rule.read(cell)
    if column.type == "image" and value:
        return base64.urlsafe_b64decode(value.rpartition(",")[2])
    return value
