"""The rows of a training: its dataset's, less those of erased users, and then the logged ones."""

from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from service.errors import NotFoundError
from service.feedback.training_rows import new_training_rows
from service.jobs.context import JobContext, NewDataset
from service.store.blobs import DamagedBlobError
from service.store.feedback import FeedbackLog
from service.store.references import feedback_dataset_name
from service.tables.ingest import append_frame, store_frame
from service.tables.rows.opening import open_table
from service.tables.rows.table import Table
from service.tables.schema import match_name
from service.tables.stored import StoredTable
from service.tasks.base import Task


class Merged(NamedTuple):
    table: Table
    """The rows to train on. The last `result["feedback_rows"]` of them came from the log."""
    dataset: NewDataset | None
    """The same rows to publish, so that the model can be reproduced; None if nothing changed."""
    result: dict[str, Any]
    """`feedback_rows` added and `erased_rows` left out, and `warnings` if there are any."""


def with_feedback(job: JobContext, task: Task[Any], table: Table, end: int) -> Merged:
    """Apply the log of the request's name to its dataset, which `table` holds some columns of.

    Rows count up to the position `end`. Erasures count however late they came.
    """
    request, user = task.request, task.assigned.get("user")
    result: dict[str, Any] = {"feedback_rows": 0, "erased_rows": 0}
    if request.dataset is None:
        return Merged(table, None, result)
    log, source = FeedbackLog(job.store, str(request.name)), job.store.datasets.get(request.dataset)
    erased, rows = [], []
    if user:
        job.restart_on_erasure(log, after=(now := log.end()))
        erased = list(log.users("erasure", 0, now))
    if request.feedback:
        # Where equal rows are no copies, only this mark shows that the dataset has some of the log.
        after = source.feedback.get(log.name, 0) if task.natural_repeats else 0
        rows = [entry.payload for entry in log.read("row", after, end)]
    if not rows and not erased:  # Then a large table can still be streamed.
        return Merged(table, None, result)

    stored = job.store.datasets.open(source, job.scratch)
    logged_names = list({name for row in rows for name in row})
    compared = [name for name in stored.names if match_name(name, logged_names)]
    is_kept = pl.lit(True)
    if user and erased:
        compared.append(user.name)
        user_ids = pl.selectors.by_name(user.name).cast(pl.String)
        is_kept = ~user_ids.is_in(erased).fill_null(False)
    kept = open_table(stored, compared).whole().frame.filter(is_kept)
    logged, warnings = new_training_rows(rows, kept, source.info.columns, task)
    erased_rows = source.info.rows - kept.height if erased else 0
    result = {"feedback_rows": logged.height, "erased_rows": erased_rows}
    if warnings:
        result["warnings"] = warnings
    if not logged.height and not erased_rows:
        return Merged(table, None, result)

    name, path = feedback_dataset_name(log.name), job.scratch / "rows.parquet"
    if erased_rows:  # An erased user's rows must not stay in a file that is shared.
        parts = stored.scan().filter(is_kept), logged.lazy()
        info = store_frame(pl.concat(parts, how="diagonal_relaxed"), path, source.info.columns)
        stored = StoredTable.from_file(path, info)
    else:
        stored = _longest_prefix(job, name, stored, logged)
        stored = append_frame(stored, logged[stored.info.rows - source.info.rows :], path)
    marks = source.feedback | ({log.name: end} if request.feedback else {})
    merged = open_table(stored, task.columns_read).whole()
    return Merged(merged, NewDataset(name, stored, marks), result)


def _longest_prefix(
    job: JobContext, name: str, source: StoredTable, logged: pl.DataFrame
) -> StoredTable:
    """Return the last training's table if it is `source` and the first `logged` rows.

    Each training then stores only the feedback that has come since the one before. Otherwise
    this returns `source`.
    """
    with suppress(NotFoundError, DamagedBlobError):
        last = job.store.datasets.open(job.store.datasets.get(name), job.scratch)
        keys = [part.key for part in source.parts]
        extends = [part.key for part in last.parts[: len(keys)]] == keys
        if extends and not any(len(part.replaces) for part in last.parts[len(keys) :]):
            added = last.read(source.info.rows, last.info.rows)
            wanted = pl.concat([source.read(0, 0), logged], how="diagonal_relaxed")
            if added.equals(wanted[: added.height]):
                return last
    return source
