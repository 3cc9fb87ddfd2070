"""How `auto` spends its work on a table with a target, seen without a server."""

import numpy as np
import polars as pl
import pytest

from algorithms import parallel
from algorithms.base import silent
from service.tables.ingest import store_frame
from service.tables.rows.opening import open_table
from service.tables.stored import StoredTable
from service.tasks import registry
from service.tasks.base import Candidate, TrainingContext
from service.tasks.metrics import RMSE
from service.tasks.request import TrainRequest
from service.training import loop
from service.training.strategies import portfolio
from service.training.trials import Trial
from tests.frames import normal, numbers


@pytest.fixture
def train(tmp_path):
    def run(frame, **body):
        path = tmp_path / "rows.parquet"
        stored = StoredTable.from_file(path, store_frame(frame, path))
        request = TrainRequest(dataset="rows", target="y", **body)
        task = registry.plan(TrainingContext(request, stored.info.columns, stored.info.rows))
        return loop.train(task, open_table(stored), silent)

    return run


def waves(count):
    X = normal(count, 3)
    return numbers(X[:, :2], y=np.sin(3 * X[:, 0]) + X[:, 1] + X[:, 2] / 3)


def test_the_number_of_threads_changes_no_choice(train):
    candidates = []
    for threads in (1, 3):
        with parallel.using(threads=threads):
            candidates.append(train(waves(300)).candidate)
    assert candidates[0].algorithm == "averaging"
    assert candidates[0] == candidates[1]


def test_folds_keep_groups_whole_so_that_remembering_a_group_earns_nothing(train):
    """Each group has its own random inputs and target, so only a leak could beat the mean."""
    X = normal(60, 3).repeat(5, axis=0) + normal(300, 3, 1) / 100
    table = numbers(X[:, :2], y=X[:, 2]).with_columns(site=pl.int_range(300) // 5)
    trained = train(table, split={"group": "site"}, ignore=["site"])
    assert trained.report.summary["leaderboard"][0]["score"] > 0.7 * X[:, 2].std()


def test_a_table_past_the_budget_is_tried_on_a_sample_and_served_from_all_rows(train, monkeypatch):
    monkeypatch.setattr(portfolio.Portfolio, "_affordable_rows", 200)
    summary = train(waves(600)).report.summary
    assert summary["folds"] == 1
    assert all(entry["rows"] == pytest.approx(200, abs=2) for entry in summary["leaderboard"])
    assert summary["rows"]["served"] == 600


@pytest.mark.parametrize(
    ("simple", "is_tie"),
    [([1.02, 1.02, 1.03], False), ([0.99, 1.0, 1.08], True), ([1.1, 1.2, 3.0], False)],
    ids=["small and steady", "small and in one period", "large and growing"],
)
def test_in_time_order_only_a_small_unsteady_gain_is_passed_over(simple, is_tie):
    ours, theirs = (
        Trial(Candidate("any"), 100, 3, by_fold=[{"rmse": loss} for loss in losses])
        for losses in (simple, [1.0] * 3)
    )
    assert portfolio._ties_over_periods(ours, theirs, RMSE) == is_tie
