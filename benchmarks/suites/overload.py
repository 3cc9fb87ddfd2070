"""One API process under every heavy, stalled and abandoned kind of request at once."""

import base64
import io
import multiprocessing
import socket
import sys
import threading
import time
import zipfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import httpx
import numpy as np
import orjson
import polars as pl
from PIL import Image

from benchmarks import data, servers
from benchmarks.comparison import within
from service.settings import Settings
from service.store.store import Store
from tests.servers import FITSERVE, PATIENCE, Process, eventually, unique

_PROBES_PER_SECOND = 50
_TEXT = "word " * 8000
_AUTHORIZATION = {"authorization": f"Bearer {servers.KEY}"}


def under_every_load(run):
    def scaled(usual):
        return max(usual // 100, 2) if run.smoke else usual

    seconds = 3 if run.smoke else 60
    with servers.installed(run, workers=0) as server:
        train_models(server, scaled)
        loads = every_load(run, server, scaled)
        one_row = server.get("/models/linear").json()["example"]
        spawn = multiprocessing.get_context("spawn")
        stop, outcomes = threading.Event(), {name: Counter() for name in loads}
        with (
            ProcessPoolExecutor(1, spawn) as prober,
            servers.peak_memory(server.process) as memory,
            ThreadPoolExecutor(sum(callers for callers, _ in loads.values())) as pool,
        ):
            prober.submit(latencies, server.url, one_row, 0.1).result()
            try:
                running = [
                    pool.submit(repeat, send, stop, outcomes[name])
                    for name, (callers, send) in loads.items()
                    for _ in range(callers)
                ]
                probing = prober.submit(latencies, server.url, one_row, seconds)
                revocations = [seconds_to_revoke(server, seconds / 6) for _ in range(5)]
                p99 = 1000 * np.quantile(probing.result(), 0.99)
            finally:
                stop.set()
                server.kill()  # Or the run would wait for the long uploads that are in hand.
        for caller in running:
            caller.result()
    for name, counts in outcomes.items():
        print(f"{name}: {dict(counts)}", file=sys.stderr)
    if faulty := [name for name, counts in outcomes.items() if 500 in counts]:
        raise RuntimeError(f"these loads were answered with a 500: {faulty}")
    yield within("the API's memory", "MB", memory, 1024)
    yield within("a one-row /predict", "p99 ms", {"p99 ms": p99}, 50)
    yield within("until a revoked key stops", "s", {"s": max(revocations)}, 1)


def train_models(server, scaled):
    """Train with a worker that then stops, so that the memory measured is the API's alone."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((scaled(20_000), 20)).round(3)
    table = data.frame(X, X.sum(axis=1))
    classes = [f"c{number % scaled(1000)}" for number in range(scaled(20_000))]
    steps = {"sequence": np.arange(2000) // 50, "observation": rng.choice(list("abcdef"), 2000)}
    pictures = io.BytesIO()
    with zipfile.ZipFile(pictures, "w") as archive:
        for number in range(40):
            archive.writestr(f"{'ab'[number % 2]}/{number}.png", png(16, 16, 200 * (number % 2)))
    trainings = {
        "linear": (table, {"algorithm": "linear_regression", "target": "y"}),
        "forest": (table, {"algorithm": "random_forest", "target": "y"}),
        "classes": ({"x": X[:, 0], "y": classes}, {"algorithm": "naive_bayes", "target": "y"}),
        "chain": (steps, {"algorithm": "hmm", "params": {"states": 20}}),
        "texts": (
            {"text": ["word one", "word two"] * 50, "y": ["a", "b"] * 50},
            {"algorithm": "naive_bayes", "target": "y"},
        ),
        "images": (pictures.getvalue(), {"algorithm": "cnn", "target": "label"}),
    }
    worker = Process([*FITSERVE, "worker", "--workers", "1"], server.settings)
    try:
        for name, (rows, body) in trainings.items():
            options = {"types": "text:text"} if name == "texts" else {}
            server.train(server.upload(rows, name, **options), **body)
    finally:
        worker.stop()


def every_load(run, server, scaled):
    """For each kind of load, how many callers repeat it and the function that sends it once."""
    rng = np.random.default_rng(1)
    names = [column["name"] for column in server.get("/models/linear").json()["inputs"]]
    rows = pl.DataFrame(rng.standard_normal((scaled(100_000), 20)).round(3), names).to_dicts()
    with (texts := run.folder() / "texts.csv").open("w") as file:
        file.write("number,text\n")
        file.writelines(f"{number},{number} {_TEXT}\n" for number in range(scaled(19_000)))
    downloaded = server.upload("number,text\n" + "".join(f"{n},{n} {_TEXT}\n" for n in range(999)))
    download = f"/datasets/{downloaded['name']}/download"
    pl.DataFrame({"text": [_TEXT] * scaled(12_000)}).write_parquet(parquet := io.BytesIO())
    image = base64.b64encode(png(scaled(8900), 8900, 0)).decode()
    wide = pl.DataFrame(rng.standard_normal((20, scaled(20_000))).round(3)).write_csv()
    job = server.post("/train", json={"dataset": "linear", "target": "y"}).json()["id"]

    def predict(model, rows, **options):
        return orjson.dumps({"model": model, "rows": rows, **options})

    def post(path, body, **headers):
        return partial(call, server, "POST", path, body, headers)

    def upload(body):
        return lambda: call(server, "POST", f"/datasets?name={unique()}", body, {})

    def upload_and_download():
        name = unique()
        with texts.open("rb") as file:
            call(server, "POST", f"/datasets?name={name}", file, {})
        return call(server, "GET", f"/datasets/{name}/download", None, {})

    def abandon(request_line, body=b"", unsent=0, after=1):
        return partial(hang_up, server, request_line, body, unsent, after)

    explanation = predict("forest", rows[:1000], explain=True)
    sequence = [{"observations": ["a", "b"] * scaled(125_000)}]
    long_texts = {"content-type": "application/vnd.apache.parquet"}
    stall = 2 if run.smoke else 40
    return {
        "abandoned explanations": (45, abandon("POST /predict", explanation)),
        "1,000 classes": (1, post("/predict", predict("classes", [{"x": 0.5}] * len(rows)))),
        "100,000 rows": (16, post("/predict", predict("linear", rows))),
        "huge images": (4, post("/predict", predict("images", [{"image": image}]))),
        "Parquet of texts": (
            1,
            post("/models/texts/invocations", parquet.getvalue(), **long_texts),
        ),
        "posteriors": (1, post("/predict", predict("chain", sequence, posteriors=True))),
        "empty rows": (1, post("/predict", predict("linear", [{}] * scaled(11_000_000)))),
        "770 MB up and down": (1, upload_and_download),
        "20,000 columns": (1, upload(wide.encode())),
        "blank lines": (1, upload(b"a,b\n1,2\n" + b"\n" * scaled(10_000_000) + b"3,4\n")),
        "abandoned waits": (100, abandon(f"GET /jobs/{job}?wait=3600", after=stall / 4)),
        "stalled downloads": (30, abandon(f"GET {download}", after=stall)),
        "stalled bodies": (30, abandon("POST /predict", b" " * 100_000, 20_000_000, stall)),
    }


def png(width, height, shade):
    Image.new("L", (width, height), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def repeat(send, stop, outcomes):
    while not stop.is_set():
        try:
            outcomes[send()] += 1
        except (httpx.TransportError, ConnectionError):
            if not stop.is_set():
                raise
        stop.wait(1)


def call(server, method, path, body, headers):
    """Send a request, read its answer without keeping it, and give the status."""
    with server.stream(method, path, content=body, headers=headers) as answer:
        for _ in answer.iter_raw():
            pass
        return answer.status_code


def hang_up(server, request_line, body, unsent, seconds):
    """Send a request but for its last `unsent` bytes, read nothing, and hang up after a while."""
    head = f"{request_line} HTTP/1.1\r\nauthorization: Bearer {servers.KEY}\r\n"
    head += f"content-length: {len(body) + unsent}\r\n\r\n"
    with socket.create_connection((server.base_url.host, server.base_url.port)) as connection:
        with suppress(ConnectionError):
            connection.sendall(head.encode() + body)
        time.sleep(seconds)
    return "hung up"


def latencies(url, body, seconds):
    """Ask at a steady rate. Time counts from when a request was due, so no stall is hidden."""

    def ask(due):
        time.sleep(max(due - time.perf_counter(), 0))
        # A request that is still unsent at the end counts as late by that much.
        if time.perf_counter() < start + seconds + 1:
            client.post(f"{url}/predict", json=body).raise_for_status()
        return time.perf_counter() - due

    with (
        httpx.Client(headers=_AUTHORIZATION, timeout=PATIENCE, trust_env=False) as client,
        ThreadPoolExecutor(16) as callers,
    ):
        start = time.perf_counter()
        return list(callers.map(ask, start + np.arange(0, seconds, 1 / _PROBES_PER_SECOND)))


def seconds_to_revoke(server, pause):
    """Make a key, wait until it works, revoke it, and time the last answer that it gets."""

    def answers(status):
        headers = {"authorization": f"Bearer {key}"}
        return server.get("/v2", headers=headers).status_code == status

    time.sleep(pause)
    with closing(Store(Settings(home=server.home))) as store:
        key = store.keys.create(name := unique(), ["predict"], [], None)
        eventually(partial(answers, 200))
        store.keys.revoke(name)
        revoked = last_answered = time.perf_counter()
        while answers(200):
            last_answered = time.perf_counter()
        return max(last_answered - revoked, 0.001)  # The report divides by this.


CASES = {"long.overload": under_every_load}
