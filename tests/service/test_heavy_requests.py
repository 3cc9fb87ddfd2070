"""Requests that are small to send but large to answer, and the pool that works on them."""

import asyncio
import base64
import io
import json
import socket
import threading
import tracemalloc
import zipfile
from contextlib import ExitStack, closing

import numpy as np
import orjson
import polars as pl
import pytest
from PIL import Image

from service.admission import ClientDisconnectedError, MemoryBudget, Ticket
from service.api import answering
from service.api.answering import json_response, to_json
from service.serving.pool import WorkPool, in_one_step
from service.settings import MEGABYTE
from service.tables.cells import RowCells
from service.tasks import model_file
from service.tasks.model import Options, finish
from tests.frames import normal, numbers
from tests.servers import eventually
from tests.service.every_task import TASKS, rows_for, train_for
from tests.service.test_feedback import store_of

EVERY_OPTION = {"explain": True, "reconstruct": True, "posteriors": True, "next": True}


def too_large(server, answer):
    assert "MB of memory, past the limit" in server.checked(answer, 413)["detail"]


def png(side, mode):
    Image.new(mode, (side, side)).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def test_many_rows_of_many_classes_are_refused_before_they_are_answered(server):
    table = numbers(normal(2000, 1), y=[f"c{number % 200}" for number in range(2000)])
    name = server.train_on(table, algorithm="naive_bayes", target="y")["name"]
    body = {"model": name, "columns": ["x0"], "rows": [[0.5]] * 100_000}
    too_large(server, server.post("/predict", json=body))
    answer = server.predict(name, [[0.5]] * 2500, columns=["x0"])
    assert np.shape(answer["probabilities"]) == (2500, 200)


def test_the_posteriors_of_a_very_long_sequence_are_refused(server):
    steps = {"sequence": np.arange(400) // 50, "observation": list("abcde") * 80}
    params = {"states": 40, "iterations": 1, "restarts": 1}
    name = server.train_on(steps, algorithm="hmm", params=params)["name"]
    body = {"model": name, "rows": [{"observations": ["a"] * 250_000}], "posteriors": True}
    too_large(server, server.post("/predict", json=body))


def test_an_image_is_costed_by_its_pixels_and_not_by_its_file(server):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number in range(20):
            archive.writestr(f"{'ab'[number % 2]}/{number}.png", png(4 + number, "L"))
    model = server.train_on(packed.getvalue(), algorithm="logistic_regression", target="label")
    row = {"image": base64.b64encode(png(8900, "1")).decode(), "label": "a"}
    assert len(row["image"]) < 64_000
    for path in ("/predict", "/feedback"):
        too_large(server, server.post(path, json={"model": model["name"], "rows": [row]}))


def test_a_small_parquet_file_of_long_texts_is_refused(server):
    name, file = train_for(server, "multilabel")["name"], io.BytesIO()
    texts = pl.select(text=pl.repeat("word " * 8000, 4000, dtype=pl.Categorical))
    texts.write_parquet(file)
    assert file.tell() < 64_000
    headers = {"content-type": "application/vnd.apache.parquet"}
    answer = server.post(f"/models/{name}/invocations", content=file.getvalue(), headers=headers)
    server.checked(answer, 413)


@pytest.mark.parametrize("task", TASKS)
def test_an_answer_in_steps_is_the_same_and_takes_about_the_memory_reserved(server, task):
    ref = train_for(server, task)["ref"]
    with closing(store_of(server)) as store:
        model = model_file.load(store.blobs.path(store.models.get(ref).blob))
    options = Options(seed=0, **{name: True for name in EVERY_OPTION if name in model.options})
    rows = rows_for(task) * 1100
    reserved = model.memory(RowCells(rows), options)
    whole = orjson.loads(to_json(model.predict(RowCells(rows), options)))

    tracemalloc.start()
    answer = finish(model.predict_in_steps(RowCells(rows), options, 40))
    body, peak = json_response(answer).body, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert answer.keys() <= model.outputs.keys()
    assert leaves(orjson.loads(body)) == pytest.approx(leaves(whole), abs=1e-5)
    # Less than a megabyte is never reserved.
    assert peak / 2 - MEGABYTE < reserved < 4 * peak


def leaves(value):
    if isinstance(value, dict):
        return [*value, *leaves(list(value.values()))]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def ticket(hung_up=None):
    return Ticket(MemoryBudget(100 * MEGABYTE), (hung_up or asyncio.Event()).wait)


def test_work_stops_when_its_caller_has_gone():
    taken, started = [], threading.Event()

    def endless():
        while True:
            taken.append(1)
            started.set()
            yield 0

    async def hang_up(pool):
        hung_up = asyncio.Event()
        work = asyncio.ensure_future(pool.run(endless(), ticket(hung_up)))
        await asyncio.to_thread(started.wait)
        hung_up.set()
        with pytest.raises(ClientDisconnectedError):
            await work
        steps = len(taken)
        await pool.run(in_one_step(int), ticket())
        assert len(taken) == steps

    with closing(WorkPool()) as pool:
        asyncio.run(asyncio.wait_for(hang_up(pool), 60))


def test_heavy_work_holds_up_neither_light_work_nor_the_other_threads():
    release = threading.Event()

    async def crowd(pool):
        heavy = [
            asyncio.ensure_future(pool.run(in_one_step(release.wait), ticket())) for _ in range(45)
        ]
        try:
            await asyncio.sleep(0.01)
            assert await pool.run(in_one_step(lambda: "light"), ticket(), heavy=False) == "light"
            assert await asyncio.to_thread(lambda: "write") == "write"
            assert not any(work.done() for work in heavy)
        finally:
            release.set()
        assert await asyncio.gather(*heavy) == [True] * 45

    with closing(WorkPool()) as pool:
        asyncio.run(asyncio.wait_for(crowd(pool), 60))


def test_an_explanation_whose_caller_hangs_up_is_never_finished(server):
    X = normal(2000, 10)
    name = server.train_on(numbers(X, y=X.sum(axis=1)), algorithm="random_forest", target="y")[
        "name"
    ]
    body = orjson.dumps({"model": name, "rows": numbers(X).to_dicts() * 5, "explain": True})
    with socket.create_connection((server.base_url.host, server.base_url.port)) as connection:
        head = f"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        # Its last steps would come many seconds after this short request's.
        for _ in range(5):
            server.predict(name, numbers(X[:40]).to_dicts(), explain=True)

    def metrics():
        return [line for line in server.get("/metrics").text.splitlines() if name in line]

    eventually(lambda: any('status="499"' in line for line in metrics()), 120)
    assert f'fitserve_rows_total{{model="{name}",version="1"}} 200.0' in metrics()


@pytest.mark.slow
def test_a_server_stops_without_finishing_the_work_of_callers_who_hung_up(start_server):
    server, X = start_server(), normal(2000, 10)
    model = server.train_on(numbers(X, y=X.sum(axis=1)), algorithm="random_forest", target="y")
    rows = numbers(X).to_dicts()
    body = orjson.dumps({"model": model["ref"], "rows": rows, "explain": True})
    head = f"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with ExitStack() as callers:
        for _ in range(45):
            connection = socket.create_connection((server.base_url.host, server.base_url.port))
            callers.enter_context(connection).sendall(head.encode() + body)
        server.upload({"x": [1, 2, 3]})
    assert server.stop() == 0
    # On a busy machine the upload takes long enough for a few of the requests to finish.
    assert server.log.count('"route":"/predict","status":499') > 45 / 2


@pytest.mark.parametrize("seed", range(20))
def test_an_answer_that_is_written_in_pieces_is_the_same_json(seed, monkeypatch):
    monkeypatch.setattr(answering, "_VALUES_PER_DUMP", 7)
    rng = np.random.default_rng(seed)
    matrices = [rng.random(rng.integers(12, size=2)) for _ in range(rng.integers(1, 20))]
    answer = {
        "model": "m:1",
        "matrix": matrices[0].T,
        "ragged": [None, *matrices],
        "lists": [matrix.tolist() for matrix in matrices],
        "objects": [{"values": matrix} for matrix in matrices],
    }
    expected = json.loads(json.dumps(answer, default=np.ndarray.tolist))
    assert json.loads(json_response(answer).body) == expected
