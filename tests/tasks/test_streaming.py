"""A table that does not fit the memory gives what it gives when it does."""

import math
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from algorithms import memory, parallel
from algorithms.base import silent
from algorithms.errors import FitError
from service.tables.ingest import store_frame
from service.tables.rows.opening import open_table
from service.tables.rows.streamed_table import StreamedTable
from service.tables.rows.table import Table
from service.tables.stored import StoredTable
from service.tasks import fingerprints, registry
from service.tasks.base import TrainingContext
from service.tasks.fingerprints import Fingerprints
from service.tasks.request import TrainRequest
from service.training import loop
from tests.frames import customers

LITTLE, LESS = 3_000_000, 1_000_000


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """With gaps, repeated rows, a date and a stretch that has no target."""
    frame, row = customers(5000), pl.int_range(pl.len())
    frame = frame.with_columns(
        fee=pl.when(row % 11 > 0).then("fee"),
        churned=pl.when(~row.is_between(1000, 2000)).then("churned"),
        joined=pl.date(2020, 1, 1) + pl.duration(days=row * 7 % 900),
        loyal=pl.col("months") > 30,
        odd=pl.col("spend") > 320,
    )
    path = tmp_path_factory.mktemp("streaming") / "rows.parquet"
    return StoredTable.from_file(path, store_frame(pl.concat([frame, frame[::10]]), path))


@contextmanager
def opened(stored, budget):
    memory.set_budget(budget)
    try:
        with parallel.using(threads=2):
            table = open_table(stored)
            assert isinstance(table, StreamedTable) == (budget < math.inf)
            yield table
    finally:
        memory.set_budget(math.inf)


def train(stored, budget, **body):
    info = stored.info
    task = registry.plan(
        TrainingContext(TrainRequest(dataset="rows", **body), info.columns, info.rows)
    )
    with opened(stored, budget) as table:
        trained = loop.train(task, table, silent)
        return trained, trained.report.warnings


def defined(metrics):
    return {name: value for name, value in (metrics or {}).items() if value is not None}


CHURN = {"target": "churned", "algorithm": "logistic_regression"}
SPEND = {"target": "spend", "algorithm": "linear_regression"}


@pytest.mark.parametrize(
    "body",
    [
        CHURN | {"threshold": "f1"},
        CHURN | {"split": {"time": "joined"}, "refit": False},
        SPEND | {"split": {"folds": 3}, "preprocess": {"polynomial": 2}, "ignore": ["joined"]},
        CHURN | {"weight": "fee", "metric": "balanced_accuracy"},
        SPEND | {"weight": "months", "metric": "rmsle"},
        {"target": "plan", "algorithm": "naive_bayes"},
        {"target": ["loyal", "odd"], "algorithm": "logistic_regression", "features": ["fee"]},
        {"target": "odd", "algorithm": "gaussian_anomaly"},
        {"algorithm": "pca", "params": {"components": 2}},
        {"algorithm": "kmeans", "params": {"clusters": 3}, "split": None},
        {"target": "spend", "algorithm": "decision_tree", "features": ["fee", "months"]},
    ],
    ids=lambda body: body["algorithm"],
)
def test_a_streamed_table_trains_the_model_that_it_trains_in_memory(stored, body):
    (held, said), (streamed, also) = (train(stored, room, **body) for room in (math.inf, LITTLE))
    assert also == said
    assert streamed.report.summary["rows"] == held.report.summary["rows"]
    assert streamed.report.summary.get("confusion_matrix") == held.report.summary.get(
        "confusion_matrix"
    )
    for part, metrics in held.metrics:
        assert defined(getattr(streamed.metrics, part)) == pytest.approx(defined(metrics), rel=1e-5)
    with opened(stored, math.inf) as table:
        ours, theirs = (one.model.predict(table.sample(200).cells()) for one in (streamed, held))
        seen = held.model.trained_on(table)
    name = next(name for name in ("probabilities", "scores", "predictions") if name in ours)
    assert ours[name] == pytest.approx(theirs[name], rel=1e-4, abs=1e-6)
    with opened(stored, LITTLE) as table:
        assert np.array_equal(streamed.model.trained_on(table), seen)


def test_an_algorithm_that_needs_all_rows_refuses_before_reading_one(stored, tmp_path):
    absent = replace(stored, parts=[replace(stored.parts[0], path=tmp_path / "absent.parquet")])
    with pytest.raises(FitError, match=r"5,500 rows at once for random_forest needs about 1 MB"):
        train(absent, LESS, target="churned", algorithm="random_forest")


def test_auto_keeps_to_what_streams_and_says_so(stored):
    trained, warnings = train(stored, LESS, target="odd", task="anomaly", search={"seconds": 1e-3})
    tried = {entry["algorithm"] for entry in trained.report.summary["leaderboard"]}
    assert "gaussian_anomaly" in tried
    assert "isolation_forest" not in tried
    assert any("Not tried" in warning and "isolation_forest" in warning for warning in warnings)


@pytest.mark.parametrize("seed", range(3))
def test_any_chain_of_selections_keeps_the_rows_that_polars_keeps(stored, seed):
    rng, frame = np.random.default_rng(seed), pl.read_parquet(stored.file)
    with opened(stored, LITTLE) as table:
        for _ in range(3):
            mask = (rng.random(len(table)) < 0.9) & (np.arange(len(table)) // 800 != seed)
            table, frame = table.where(mask), frame.filter(mask)
        assert isinstance(table, StreamedTable)
        assert table.scan().collect().equals(frame)
        rows = rng.integers(len(table), size=50)
        assert table.take(rows).frame.equals(frame[rows])


def test_the_fingerprints_of_many_rows_are_bounded_and_miss_none(monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprints, "_EXACT_ROWS", 1000)
    monkeypatch.setattr(fingerprints, "_MAX_FILTER_BYTES", 100_000)
    frame = pl.DataFrame({"x": range(200_000)})
    columns = store_frame(frame, tmp_path / "rows.parquet").columns
    table, inputs = Table(frame, columns), [fingerprints.Input.of(columns[0])]
    first = table.take(np.arange(100_000))
    prints = Fingerprints.of(first, inputs, natural_repeats=False)
    assert prints.hashes.nbytes + prints.filter.nbytes < 200_000
    found = prints.same_rows(table, inputs)
    assert found[:100_000].all()
    assert found[100_000:].mean() == pytest.approx(prints.false_share, rel=0.1)

    prints = Fingerprints.of(first, inputs, natural_repeats=True)
    assert prints.same_rows(table, inputs).sum() == 100_000
    assert not prints.same_rows(table.take(np.arange(1, 50_000)), inputs).any()
