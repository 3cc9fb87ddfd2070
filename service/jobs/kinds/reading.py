"""Opens the datasets and models that a job names."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from service.jobs.context import JobContext
from service.tables.rows.opening import open_table
from service.tables.rows.table import Table
from service.tables.stored import StoredTable
from service.tasks import model_file, registry
from service.tasks.base import Task, TrainingContext
from service.tasks.model import Model
from service.tasks.request import TrainRequest
from service.training.planning import table_info


def open_dataset(job: JobContext, ref: str) -> StoredTable:
    return job.store.datasets.open(job.store.datasets.get(ref), job.scratch)


def read_table(
    job: JobContext,
    ref: str | None,
    columns: Iterable[str] | None = None,
    *,
    as_written: bool = False,
) -> Table:
    """Open a dataset in memory or streamed. With `columns`, only their cells are read."""
    if ref is None:
        return Table(pl.DataFrame(), [])
    return open_table(open_dataset(job, ref), columns, as_written=as_written)


def read_model(job: JobContext, ref: str) -> Model:
    return model_file.load(job.store.blobs.verified(job.store.models.get(ref).blob))


def read_task(job: JobContext, request: TrainRequest, positive: Any = None) -> Task[Model]:
    """The task of a request that has been planned, with its `items` loaded.

    The positive class, unless the request or `positive` gives one, is that of the live version.
    """
    info = table_info(job.store.datasets.get(request.dataset) if request.dataset else None)
    items = read_table(job, request.items).whole() if request.items else None
    if positive is None:
        live = job.store.models.current([str(request.name)])
        positive = live[0].card.positive if live else None
    item_columns = items.columns if items else []
    return registry.plan(
        TrainingContext(request, info.columns, info.rows, item_columns, items, positive)
    )
