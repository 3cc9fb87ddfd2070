"""`/recommend` over HTTP, with the server on one core."""

from functools import partial
from statistics import median

import numpy as np
import orjson
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks import data, scores, servers
from benchmarks.comparison import Comparison, against
from benchmarks.run import timed
from benchmarks.servers import Load, measure_in_turns
from benchmarks.suites.serving import peers_folder

PEER = "FastAPI + implicit"
FACTORS = 64


def events_frame(pairs):
    return pl.from_numpy(pairs, ["user", "item"], orient="row")


def asking(client, model, users):
    bodies = [orjson.dumps({"model": model, "user": user}) for user in users.tolist()]
    return Load(client, "/recommend", bodies)


def rankings(load):
    answers = (load.send(body).json()["recommendations"] for body in load.bodies)
    return [[entry["item"] for entry in answer] for answer in answers]


def throughput(run, goal, **request):
    items = run.rows(10_000)
    problem = data.clicks(run.rows(1_000_000), items)

    def entered(client, model):
        load = asking(client, model, problem.test[:, 0])
        return load, scores.ndcg(problem, rankings(load))

    def ours():
        server = run.shared(servers.on_one_core)
        dataset = servers.upload(run, server, events_frame(problem.X))
        model = server.train(dataset, task="recommendation", **request)
        return entered(server, model["name"])

    def theirs():
        details = "onnx", "implicit", "als", peers_folder(problem)
        return entered(run.shared(servers.peer_server, *details), "")

    mine, *others = measure_in_turns(run, [ours, theirs] if run.wants(PEER) else [ours])
    rivals = [(PEER, figures, goal) for figures in others]
    return against(f"10 of {items:,} items", "req/s", mine, rivals, ("NDCG@10",))


def large_catalogue(run):
    items, rng = run.rows(1_000_000), np.random.default_rng(0)
    pairs = np.column_stack([rng.integers(items // 20, size=2 * items), np.arange(2 * items) // 2])
    server = run.shared(servers.on_one_core)
    dataset = servers.upload(run, server, events_frame(pairs))
    params = {"factors": FACTORS, "iterations": 2}
    model = server.train(dataset, algorithm="implicit_als", params=params, split=None)
    load = asking(server, model["name"], pairs[:31, 0])
    vectors = rng.standard_normal((items, FACTORS), np.float32)
    answers, products = [], []
    with servers.pinned(servers.SERVER_CORE), threadpool_limits(1):
        for body in load.bodies:
            answers.append(timed(load.send, body)[0])
            products.append(timed(partial(np.dot, vectors, vectors[0]))[0])
    mine, bare = ({"ms": 1000 * median(seconds)} for seconds in (answers, products))
    yield Comparison(f"10 of {items:,} items", "ms", mine, "a matrix-vector product", bare, 1 / 1.5)


CASES = {
    "serve.recommend.throughput": partial(throughput, goal=2, algorithm="implicit_als", split=None),
    "serve.recommend.default": partial(throughput, goal=3),
    "serve.recommend.catalogue": large_catalogue,
}
