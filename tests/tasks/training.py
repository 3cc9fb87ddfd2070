"""Trains in this process, for tests that need many trainings and no server."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from algorithms.base import silent
from service.tables.ingest import store_frame
from service.tables.rows.table import Table
from service.tasks import registry
from service.tasks.base import TrainingContext
from service.tasks.model import Options
from service.tasks.request import TrainRequest
from service.training import loop


def as_table(frame):
    with TemporaryDirectory() as folder:
        columns = store_frame(frame, path := Path(folder, "rows.parquet")).columns
        return Table(pl.read_parquet(path), columns)


def train(frame, target="y", **body):
    table, request = as_table(frame), TrainRequest(dataset="rows", target=target, **body)
    task = registry.plan(TrainingContext(request, table.columns, len(table)))
    return loop.train(task, table, silent)


def predict(trained, frame, **options):
    return trained.model.predict(
        Table(frame, trained.data.table.columns).cells(), Options(**options)
    )
