"""A table that would take several times a job's memory, under the supervisor's real limit."""

import io

import numpy as np
import polars as pl
import pytest
from scipy import special

from tests.frames import normal, numbers

pytestmark = pytest.mark.slow

ROWS, WIDTH = 1_200_000, 16


def table(count, seed):
    """The log-odds of `y` are x0 − 2·x1."""
    X = normal(count, WIDTH, seed).round(2)
    noise = np.random.default_rng([seed, 1]).logistic(size=count)
    return numbers(X, y=X[:, 0] - 2 * X[:, 1] > noise)


def parquet(frame):
    frame.write_parquet(content := io.BytesIO(), compression="lz4")
    return content.getvalue()


def test_it_is_trained_on_measured_and_scored_but_refused_to_a_forest(start_server):
    server, frame = start_server(job_memory_mb=450), table(ROWS, seed=0)
    server.upload(parquet(frame), "large")
    forest = server.job("/train", dataset="large", target="y", algorithm="random_forest")
    assert "1,200,000 rows at once for random_forest needs about 490 MB" in forest["error"]

    model = server.train("large", target="y", algorithm="logistic_regression")
    sizes = {"train": 720_000, "validation": 240_000, "test": 240_000, "served": ROWS}
    assert model["summary"]["rows"] == pytest.approx(sizes, abs=2)
    truth = special.expit((frame["x0"] - 2 * frame["x1"]).to_numpy())
    best = np.maximum(truth, 1 - truth).mean()
    assert model["metrics"]["test"]["accuracy"] == pytest.approx(best, abs=0.003)

    server.upload(parquet(pl.concat([frame[:500_000], table(100_000, seed=1)])), "later")
    result = server.job("/evaluate", model=model["ref"], dataset="later")["result"]
    assert 500_000 <= result["trained_rows"] < 500_030
    assert result["metrics"]["accuracy"] == pytest.approx(best, abs=0.005)

    job = server.job("/predict/batch", model=model["ref"], dataset="large")
    scored = pl.read_csv(server.get(f"/datasets/{job['result']['dataset']}/download").content)
    assert np.abs(scored["probability_True"].to_numpy() - truth).max() < 0.02
