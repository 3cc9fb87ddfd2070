"""For every estimator in the catalogue, the served model makes the measured model's choices."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from algorithms import catalogue
from algorithms.base import silent
from algorithms.estimator import Estimator
from service.tables.ingest import store_frame
from service.tables.rows.table import Table
from service.tasks import registry
from service.tasks.base import TrainingContext
from service.tasks.request import TrainRequest
from service.training import loop
from tests.frames import normal, numbers

ESTIMATORS = [
    entry
    for entry in catalogue.entries()
    if issubclass(catalogue.lookup(*entry), Estimator) and entry[0] != "cnn"
]
TARGETS = {"classification": "label", "regression": "amount", "multilabel": ["label", "other"]}
QUICK = {"random_forest": {"trees": 8}, "isolation_forest": {"trees": 8}}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    X = normal(400, 9)
    frame = numbers(
        X[:, :8],
        at=[datetime(2024, 1, 1) + timedelta(hours=7 * row) for row in range(len(X))],
        amount=X.sum(axis=1),
        label=X.sum(axis=1) > 0,
        other=X[:, 0] > 0,
    )
    path = tmp_path_factory.mktemp("served") / "rows.parquet"
    columns = store_frame(frame, path).columns
    return Table(pl.read_parquet(path), columns)


@pytest.mark.parametrize(("name", "task"), ESTIMATORS)
def test_a_refit_keeps_the_inputs_and_features_and_chooses_nothing(table, name, task):
    target = "label" if name == "lda" else TARGETS.get(task)
    request = TrainRequest(
        dataset="rows",
        algorithm=name,
        task=task,
        params=QUICK.get(name, {}),
        target=target,
        features=["at", *(f"x{at}" for at in range(8))],
        preprocess={"select": {}} if task in ("classification", "regression") else {},
    )
    planned = registry.plan(TrainingContext(request, table.columns, len(table)))
    trained = loop.train(planned, table, silent)
    measured, served = trained.measured, trained.model
    assert served is not measured
    assert [one.name for one in served.inputs] == [one.name for one in measured.inputs]
    assert list(served.pipeline.features.names) == list(measured.pipeline.features.names)

    # If a refit chose anything, one on other rows would come to other settings.
    other = planned.refit(trained.data, served, table.take(np.arange(100, 300)), silent)
    assert repr(other.params) == repr(served.params)
    assert list(other.pipeline.features.names) == list(measured.pipeline.features.names)
