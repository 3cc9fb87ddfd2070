"""Applies new feedback, in order, to each aliased version of a name that learns online."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl
from sqlalchemy import Connection

from service.errors import InvalidError, NotFoundError
from service.jobs.context import JobContext, Outcome
from service.jobs.kinds.reading import read_model
from service.jobs.payloads import LearnPayload
from service.jobs.publication import store_file
from service.serving.resolution import Registry
from service.store import checkpoints
from service.store.checkpoints import Checkpoint
from service.store.feedback import Entry, FeedbackLog
from service.tables.cells import FrameCells, RowCells
from service.tasks import model_file
from service.tasks.model import Metrics, Model

# Each batch is measured before it is learned, so smaller ones give a fairer metric.
_BATCH_ROWS = 128
# The metrics whose mean over batches is that of all their rows, and the power in which it is.
_POWERS = {"accuracy": 1, "log_loss": 1, "mae": 1, "rmse": 2, "flagged_share": 1, "reward": 1}


def learn(job: JobContext, payload: LearnPayload) -> Outcome:
    name = payload.name
    log = FeedbackLog(job.store, name)
    registry = Registry.read(job.store, name)
    versions = {(name, v): registry.checkpoints.get((name, v)) for v in registry.aliases.values()}
    end, made = log.end(), {}
    for key, last in versions.items():
        with suppress(NotFoundError):  # It was deleted meanwhile.
            if checkpoint := _advance(job, log, "{}:{}".format(*key), last, end):
                made[key] = checkpoint

    def write(connection: Connection) -> None:
        for key, checkpoint in made.items():
            checkpoints.keep(connection, key, checkpoint)

    return Outcome({"feedback": end, "models": ["{}:{}".format(*key) for key in made]}, write=write)


def _advance(
    job: JobContext, log: FeedbackLog, ref: str, last: Checkpoint | None, end: int
) -> Checkpoint | None:
    """The version's next checkpoint, if it needs one."""
    card = job.store.models.get(ref).card
    if not card.learns_online or end <= (last.position if last else card.feedback):
        return None
    # Learning cannot be undone, so after a retraction it starts again from the trained version.
    if last and not any(log.read("retraction", last.position, end)):
        model = model_file.load(job.store.blobs.verified(last.blob))
        rows, metrics = last.state["rows"], last.state["metrics"]
    else:
        model, rows, metrics = read_model(job, ref), 0, {}
    for cells in _batches(model, log.read("row", model.feedback_end, end)):
        metrics = _running_means(metrics, rows, model.partial_fit_rows(cells), cells.count)
        rows += cells.count
    model.feedback_end = end
    model_file.save(model, path := job.scratch / "checkpoint.safetensors")
    model_file.load(path).warm()
    # Each file is kept for one more round, since a process may be just about to load it.
    job.store.blobs.discard(last.state["superseded"] if last else [])
    state = {"rows": rows, "metrics": metrics, "superseded": [last.blob.key] if last else []}
    return Checkpoint(end, store_file(job.store, path, "models"), state)


def _batches(model: Model, entries: Iterator[Entry]) -> Iterator[FrameCells]:
    """The rows that this version can read: they were checked against one with other columns."""
    while rows := [entry.payload for entry in islice(entries, _BATCH_ROWS)]:
        if cells := _typed(model, rows):
            yield cells
        else:
            yield from filter(None, (_typed(model, [row]) for row in rows))


def _typed(model: Model, rows: list[dict[str, Any]]) -> FrameCells | None:
    try:
        values = {column.name: RowCells(rows).values(column) for column in model.training_inputs}
    except InvalidError:
        return None
    return FrameCells(pl.DataFrame(values, strict=False))


def _running_means(before: Metrics, rows: int, batch: Metrics, added: int) -> Metrics:
    means = dict(before)
    for name, power in _POWERS.items():
        if (value := batch.get(name)) is not None:
            total = float(before.get(name, value) or 0) ** power * rows + value**power * added
            means[name] = float((total / (rows + added)) ** (1 / power))
    return means
