"""Opens the datasets and models that a job names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from service.jobs.context import JobContext
from service.tables.rows.opening import open_table
from service.tables.rows.table import Table
from service.tables.schema import TableInfo
from service.tasks import model_file
from service.tasks.base import Task
from service.tasks.model import Model
from service.tasks.request import TrainRequest
from service.training.planning import plan_training, table_info


def locate_table(job: JobContext, ref: str) -> tuple[Path, TableInfo]:
    dataset = job.store.datasets.get(ref)
    return job.fetch(dataset.blob), table_info(dataset)


def read_table(job: JobContext, ref: str | None) -> Table:
    if ref is None:
        return Table(pl.DataFrame(), [])
    return open_table(*locate_table(job, ref))


def read_model(job: JobContext, ref: str) -> Model:
    return model_file.load(job.store.blobs.verified(job.store.models.get(ref).blob))


def read_task(job: JobContext, request: TrainRequest, table: Table) -> Task[Any]:
    """The request's task, for these rows and with its `items`."""
    task = plan_training(job.store, request).task
    items = read_table(job, request.items).whole() if request.items else None
    return type(task)(replace(task.setting, columns=table.columns, rows=len(table), items=items))
