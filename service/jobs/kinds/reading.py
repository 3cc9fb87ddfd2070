"""Opens the datasets and models that a job names."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from service.jobs.context import JobContext
from service.tables.rows.opening import open_table
from service.tables.rows.table import Table
from service.tables.stored import StoredTable
from service.tasks import model_file
from service.tasks.base import Task
from service.tasks.model import Model
from service.tasks.request import TrainRequest
from service.training.planning import plan_training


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


def read_task(job: JobContext, request: TrainRequest, table: Table) -> Task[Any]:
    """The request's task, for these rows and with its `items`."""
    task = plan_training(job.store, request).task
    items = read_table(job, request.items).whole() if request.items else None
    return type(task)(replace(task.setting, columns=table.columns, rows=len(table), items=items))
