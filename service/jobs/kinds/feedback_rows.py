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
from service.tables.rows.table import Table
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
    kept = stored.scan().collect()
    if user and erased:
        kept = kept.filter(~kept[user.name].cast(pl.String).is_in(erased).fill_null(False))
    logged, warnings = new_training_rows(rows, kept, source.info.columns, task)
    result = {"feedback_rows": logged.height, "erased_rows": source.info.rows - kept.height}
    if warnings:
        result["warnings"] = warnings
    if not logged.height and not result["erased_rows"]:
        return Merged(table, None, result)

    frame = pl.concat([kept, logged], how="diagonal_relaxed")
    name, path = feedback_dataset_name(log.name), job.scratch / "rows.parquet"
    if result["erased_rows"]:  # An erased user's rows must not stay in a file that is shared.
        stored = StoredTable.from_file(path, store_frame(frame, path, like=source.info.columns))
    else:
        stored = _longest_prefix(job, name, stored, frame)
        stored = append_frame(stored, frame[stored.info.rows :], path)
    marks = source.feedback | ({log.name: end} if request.feedback else {})
    return Merged(Table(frame, stored.info.columns), NewDataset(name, stored, marks), result)


def _longest_prefix(
    job: JobContext, name: str, source: StoredTable, frame: pl.DataFrame
) -> StoredTable:
    """Return the last training's table if `frame` only adds rows to it, and otherwise `source`.

    Each training then stores only the feedback that has come since the one before.
    """
    with suppress(NotFoundError, DamagedBlobError):
        last = job.store.datasets.open(job.store.datasets.get(name), job.scratch)
        keys, start = [part.key for part in source.parts], source.info.rows
        extends = [part.key for part in last.parts[: len(keys)]] == keys
        if extends and not any(len(part.replaces) for part in last.parts[len(keys) :]):
            added = last.read(start, last.info.rows)
            if added.equals(frame[start : last.info.rows]):
                return last
    return source
