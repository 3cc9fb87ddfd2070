"""One job on a real Ray cluster, whose nodes cannot see the service's files."""

import io

import polars as pl
import pytest

from tests.clusters import ray_cluster
from tests.frames import normal, numbers
from tests.servers import PATIENCE, Server, eventually

pytestmark = pytest.mark.slow

FOREST = {"target": "y", "algorithm": "random_forest", "split": None}
DIVERGING = {"solver": "gradient_descent", "learning_rate": 1e6, "l2": 1e6}


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as started:
        yield started
        assert started.attempts_to_leave() == 0


@pytest.fixture(scope="module")
def servers(cluster):
    """One that uses the cluster and one that does not. Both stream the table `large`."""
    started = []
    try:
        for name, address in {"joined": cluster.address, "alone": None}.items():
            settings = {"home": cluster.hidden / name, "ray_address": address}
            started.append(server := Server(settings | {"job_memory_mb": 600}))
            server.upload(parquet(20_000), "small")
            server.upload(parquet(300_000, padding=50), "large")
        yield started
    finally:
        for server in started:
            server.stop()


def parquet(count, padding=0):
    X = normal(count, 5)
    frame = numbers(X[:, :4], y=X[:, 0] - X[:, 1] + X[:, 4] > 0)
    frame = frame.with_columns(pl.lit(0).alias(f"pad{at}") for at in range(padding))
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


def answers(server, model):
    return server.predict(model, numbers(normal(50, 4, seed=1)).to_dicts())["probabilities"]


def start(server, **body):
    return server.checked(server.post("/train", json=body), 202)["id"]


def ended(server, job):
    return server.checked(server.get(f"/jobs/{job}", params={"wait": PATIENCE}), 200)


def test_sums_trials_and_batches_of_a_streamed_table_give_what_threads_give(cluster, servers):
    body = {"target": "y", "algorithm": "logistic_regression", "features": ["x0", "x1", "x2", "x3"]}
    search = {"params": {"l2": [1, 10_000]}}
    results = []
    for server in servers:
        model = server.train("large", search=search, **body)
        job = server.job("/predict/batch", model=model["ref"], dataset="large", keep=["x0"])
        assert job["status"] == "succeeded", job["error"]
        scored = server.get(f"/datasets/{job['result']['dataset']}/download")
        assert scored.status_code == 200
        results.append((model["metrics"], answers(server, model), hash(scored.content)))
    assert results[0] == results[1]
    assert cluster.times_joined() == 1


def test_a_refusal_on_a_node_reaches_the_user_as_it_would_from_a_thread(servers):
    params = {"base": {"algorithm": "logistic_regression", "params": DIVERGING}}
    body = {"dataset": "small", "target": "y", "algorithm": "bagging", "params": params}
    joined, alone = (server.job("/train", **body) for server in servers)
    assert joined["status"] == "failed"
    assert joined["error"] == alone["error"]


def test_a_cluster_that_does_not_answer_fails_the_job_and_is_named(cluster):
    server = Server({"home": cluster.hidden / "astray", "ray_address": "127.0.0.1:1"})
    try:
        job = server.job("/train", dataset=server.upload(parquet(100))["ref"], **FOREST)
    finally:
        server.stop()
    assert "FITSERVE_RAY_ADDRESS could not be joined" in job["error"]


def test_cancelling_a_job_stops_its_tasks(cluster, servers):
    endless = {"iterations": 100_000, "patience": None}
    search = {"params": {"l2": [0.1, 1]}}
    body = {"target": "y", "algorithm": "mlp", "params": endless, "search": search}
    job = start(servers[0], dataset="small", **body)
    eventually(lambda: all(map(cluster.tasks, cluster.nodes)))
    assert servers[0].post(f"/jobs/{job}/cancel").is_success
    eventually(lambda: not any(map(cluster.tasks, cluster.nodes)), 60)


def test_a_forest_is_the_same_though_a_node_dies_while_it_grows(cluster, servers):
    joined, alone = servers
    job = start(joined, dataset="small", params={"trees": 200}, **FOREST)
    eventually(lambda: cluster.tasks(cluster.nodes[1]))
    cluster.kill(cluster.nodes[1])
    job = ended(joined, job)
    assert (job["status"], job["attempt"]) == ("succeeded", 1), job["error"]
    expected = alone.train("small", params={"trees": 200}, **FOREST)
    assert answers(joined, job["model"]) == answers(alone, expected)
