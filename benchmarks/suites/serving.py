"""Predictions over HTTP: the server on one core with a key, and `wrk` on another."""

import hashlib
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import orjson
import psutil

from benchmarks import data, environments, servers
from benchmarks.comparison import Comparison, against, within
from benchmarks.servers import Load, measure_in_turns
from tests.servers import PATIENCE, Server, eventually

COLUMNS = data.names(20)
ALGORITHMS = {"logistic": "logistic_regression", "forest": "random_forest"}


class Peer(NamedTuple):
    name: str
    environment: str
    server: str
    form: str | None = None
    """The format in which it takes rows, if that differs from `/predict`."""


TUNED = Peer("FastAPI + ONNX Runtime, tuned", "onnx", "tuned")
TYPED = Peer("FastAPI + ONNX Runtime, typed", "onnx", "typed")
MODEL_SERVERS = [
    Peer("MLServer", "mlserver", "mlserver", "v2"),
    Peer("MLServer, batching", "mlserver", "mlserver+batching", "v2"),
    Peer("BentoML", "bentoml", "bentoml", "bare"),
    Peer("BentoML, batching", "bentoml", "bentoml+batching", "bare"),
    Peer("MLflow", "mlflow", "mlflow", "mlflow"),
]


def request(form, model, X):
    """The path, body and headers that ask `model` about the rows of `X`."""
    rows, tensor = X.tolist(), {"name": "input", "shape": X.shape, "datatype": "FP32"}
    infer = f"/v2/models/{model}/infer"
    if form == "binary":
        raw = X.astype("<f4").tobytes()
        tensor["parameters"] = {"binary_data_size": len(raw)}
        head = orjson.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        return infer, head + raw, {"inference-header-content-length": str(len(head))}
    if form == "objects":
        rows = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    path, body = {
        "objects": ("/predict", {"model": model, "rows": rows}),
        "arrays": ("/predict", {"model": model, "columns": COLUMNS, "rows": rows}),
        "v2": (infer, {"inputs": [tensor | {"data": X.ravel().tolist()}]}),
        "invocations": (
            f"/models/{model}/invocations",
            {"dataframe_split": {"columns": COLUMNS, "data": rows}},
        ),
        "bare": ("/predict", {"rows": rows}),
        "mlflow": ("/invocations", {"inputs": rows}),
    }[form]
    return path, orjson.dumps(body), servers.JSON


def load_of(client, form, model, X, count):
    """Up to 500 different requests of `count` rows each."""
    starts = range(0, min(len(X), 500 * count), count)
    requests = [request(form, model, X[start : start + count]) for start in starts]
    path, _, headers = requests[0]
    # With more, the largest requests would wait for longer than a turn lasts.
    connections = 32 if count <= 100 else 4
    return Load(client, path, [body for _, body, _ in requests], headers, connections)


def accuracy(client, form, model, problem):
    load = load_of(client, form, model, problem.test[:4000], 4000)
    answer = load.send(load.bodies[0]).json()
    if form == "v2":
        chances = answer["outputs"][0]["data"]
    else:
        chances = answer if form == "bare" else answer.get("probabilities") or answer["predictions"]
    predicted = np.reshape(chances, (-1, 2)).argmax(axis=1)
    return {"accuracy": float(np.mean(predicted == problem.truth[:4000]))}


def peers_folder(problem):
    """Return the folder that caches the peers' models, since converting a forest is slow."""
    digest = hashlib.sha256(problem.X.tobytes() + problem.y.tobytes()).hexdigest()[:16]
    (folder := environments.FOLDER / "fitted" / digest).mkdir(parents=True, exist_ok=True)
    np.save(folder / "X", problem.X)
    np.save(folder / "y", problem.y)
    return folder


def table(run):
    X, y, test, truth = data.classes(run.rows(20_000), len(COLUMNS))
    return data.Problem(X.round(4), y, test.round(4), truth)


def train(run, server, model, problem):
    dataset = servers.upload(run, server, data.frame(problem.X, problem.y))
    server.train(dataset, name=model, algorithm=ALGORITHMS[model], target="y", split=None)
    return dataset


@contextmanager
def serving(run, model):
    train(run, server := run.shared(servers.on_one_core), model, table(run))
    yield server


@contextmanager
def serving_onnx(run, model):
    """Serve the very file that the tuned peer serves."""
    folder, server = peers_folder(table(run)), run.shared(servers.on_one_core)
    run.shared(servers.peer_server, TUNED.environment, TUNED.server, model, folder)
    query = {"name": f"{model}-onnx", "columns": ",".join(COLUMNS), "wait": PATIENCE}
    content = (folder / f"{model}.{TUNED.environment}").read_bytes()
    job = server.post("/models/import", params=query, content=content).json()
    if job.get("status") != "succeeded":
        raise RuntimeError(f"the import failed: {job}")
    yield server


def throughput(model, count, form, peers, run, as_onnx=False):
    """Compare requests a second. `peers` maps each peer to the ratio that we aim for."""
    problem, name = table(run), f"{model}-onnx" if as_onnx else model
    peers = {peer: goal for peer, goal in peers.items() if run.wants(peer.name)}

    def ours():
        server = run.shared(serving_onnx if as_onnx else serving, model)
        quality = accuracy(server, "arrays", name, problem)
        return load_of(server, form, name, problem.test, count), quality

    def theirs(peer):
        details = peer.environment, peer.server, model, peers_folder(problem)
        client = run.shared(servers.peer_server, *details)
        its_form = peer.form or ("objects" if form == "objects" else "arrays")
        quality = accuracy(client, its_form, "model", problem)
        return load_of(client, its_form, "model", problem.test, count), quality

    setups = [ours, *(partial(theirs, peer) for peer in peers)]
    seconds = 3 if peers.keys() - {TUNED, TYPED} else 2 if count > 1000 else 1
    mine, *others = measure_in_turns(run, setups, seconds=seconds)
    rivals = zip((peer.name for peer in peers), others, peers.values(), strict=True)
    work = f"{name}, {count:,} × {len(COLUMNS)}, {form}"
    return against(work, "req/s", mine, rivals, ("accuracy", "p99 ms"))


def many_models(run):
    problem, count = table(run), 5 if run.smoke else 1000
    with servers.on_one_core(run) as server:
        dataset = servers.upload(run, server, data.frame(problem.X[:100], problem.y[:100]))
        body = {"dataset": dataset["ref"], "algorithm": "logistic_regression", "target": "y"}
        for number in range(count):
            servers.succeeded(server, "/train", name=f"m{number}", split=None, **body)

        def spread_over(models):
            rows = enumerate(problem.test[:count, None])
            bodies = [request("objects", f"m{at % models}", row)[1] for at, row in rows]
            load = Load(server, "/predict", bodies)
            for body in bodies:
                load.send(body)
            return load, {}

        many, one = measure_in_turns(run, [partial(spread_over, count), partial(spread_over, 1)])
    yield Comparison(f"{count:,} logistic models, 1 row", "req/s", many, "one model", one, 0.9)


def while_training(run):
    problem = table(run)
    with servers.installed(run, workers=2) as server:
        dataset = train(run, server, "forest", problem)
        setups = [lambda: (load_of(server, "objects", "forest", problem.test, 1), {})]
        [idle] = measure_in_turns(run, setups)
        endless = {"algorithm": "mlp", "params": {"iterations": 100_000, "patience": None}}
        body = {"dataset": dataset["ref"], "target": "y", **endless}
        jobs = [server.post("/train", json=body | {"name": name}).json()["id"] for name in "ab"]

        def all_training():
            states = [server.get(f"/jobs/{job}").json() for job in jobs]
            if ended := [job for job in states if job["finished_at"]]:
                raise RuntimeError(f"a training job ended early: {ended[0]['error']}")
            return all(job["cost"] is not None for job in states)

        eventually(all_training)
        [busy] = measure_in_turns(run, setups)
        all_training()
    yield Comparison("forest, 1 row, both workers training", "p99 ms", busy, "idle", idle, 1 / 3)


def idle_memory(run):
    """The memory of an API process that has started on a home with one model, and answered once."""
    with servers.on_one_core(run) as first:
        train(run, first, "logistic", table(run))
    restarted = Server(first.settings, workers=0)
    try:
        load = load_of(restarted, "objects", "logistic", table(run).test, 1)
        load.send(load.bodies[0])
        memory = psutil.Process(restarted.process.pid).memory_info()
    finally:
        restarted.stop()
    yield within("resident", "MB", {"MB": memory.rss / 2**20}, 200)
    own = {"MB": (memory.rss - memory.shared) / 2**20}
    yield Comparison("without the libraries' code, which processes share", "MB", own)


CASES = {
    **{
        f"serve.predict.{model}.{count}.{form}": partial(throughput, model, count, form, peers)
        for model, count, form, peers in [
            ("logistic", 1, "objects", {TUNED: 3, TYPED: 3}),
            ("forest", 1, "objects", {TUNED: 3}),
            ("logistic", 100, "objects", {TUNED: None}),
            ("logistic", 1000, "objects", {TUNED: 2}),
            ("logistic", 1000, "arrays", {TUNED: 2}),
            ("logistic", 10_000, "objects", {TUNED: 2}),
            ("logistic", 10_000, "arrays", {TUNED: 2}),
            ("forest", 1000, "arrays", {TUNED: 2}),
        ]
    },
    "serve.onnx.logistic": partial(
        throughput, "logistic", 1, "objects", {TUNED: 1.5}, as_onnx=True
    ),
    "serve.v2.1000.binary": partial(throughput, "logistic", 1000, "binary", {TUNED: 5}),
    **{
        f"serve.{form}.{count}.json": partial(throughput, "logistic", count, form, {TUNED: None})
        for form, count in [("v2", 1), ("v2", 1000), ("invocations", 1000)]
    },
    "serve.idle_memory": idle_memory,
    "serve.while_training": while_training,
    "long.many_models": many_models,
    **{
        f"long.model_servers.{model}": partial(
            throughput, model, 1, "objects", dict.fromkeys(MODEL_SERVERS, goal)
        )
        for model, goal in (("logistic", 6), ("forest", 10))
    },
}
