"""The memory that requests in hand may take, and what becomes of those whose callers hang up."""

import asyncio
import gzip
import io
import json
import random
import socket
import threading
import tracemalloc
from contextlib import ExitStack
from unittest.mock import Mock

import polars as pl
import pytest

from service.admission import MemoryBudget, Ticket
from service.api.auth.caller import Caller
from service.api.common import ingest
from service.api.common.job_reader import JobReader
from service.api.http.bodies import decoded_size, parse_json
from service.errors import NotFoundError, TooLargeError, TooManyRequestsError
from service.settings import MEGABYTE
from service.store.jobs import Submission
from service.tables.schema import ReadOptions
from tests.postgres import fresh_database
from tests.servers import PATIENCE, Server, eventually
from tests.service.lines import line, train_line


def tickets(budget, count):
    return [Ticket(budget, asyncio.Event().wait) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_requests_that_grow_in_steps_all_finish_within_the_capacity(seed):
    chance, budget = random.Random(seed), MemoryBudget(1000 * MEGABYTE)
    everyone, peaks = tickets(budget, 40), []

    async def request(ticket):
        for _ in range(4):
            await ticket.reserve(chance.choice([1, 30, 150]) * MEGABYTE, "A step", wait=None)
            peaks.append(sum(map(budget.held_by, everyone)))
            await asyncio.sleep(0)
        ticket.release()

    async def run_all():
        await asyncio.wait_for(asyncio.gather(*map(request, everyone)), 60)

    asyncio.run(run_all())
    assert 400 * MEGABYTE < max(peaks) <= 1000 * MEGABYTE


def test_a_long_upload_does_not_keep_requests_from_growing():
    async def grow():
        upload, *bodies = tickets(MemoryBudget(1200 * MEGABYTE), 11)
        await upload.reserve(100 * MEGABYTE, "Reading the file")
        for body in bodies:
            await body.reserve(20 * MEGABYTE, "The body", wait=0.01)
        for body in bodies:
            await body.reserve(400 * MEGABYTE, "Decoding the body", wait=0.01)
            body.release()

    asyncio.run(grow())


def test_a_full_budget_refuses_large_requests_and_admits_small_ones():
    async def fill():
        first, second, large, small = tickets(MemoryBudget(900 * MEGABYTE), 4)
        with pytest.raises(TooLargeError, match=r"The answer .* 601 MB .* limit of 600 MB"):
            await first.reserve(601 * MEGABYTE, "The answer")
        await first.reserve(600 * MEGABYTE, "The answer")
        await second.reserve(225 * MEGABYTE, "The answer")
        with pytest.raises(TooManyRequestsError):
            await large.reserve(20 * MEGABYTE, "The answer", wait=0.01)
        await small.reserve(MEGABYTE, "The body", wait=0.01)
        asyncio.get_running_loop().call_soon(second.release)
        await large.reserve(20 * MEGABYTE, "The answer")

    asyncio.run(fill())


@pytest.mark.parametrize(
    "row",
    [{}, [], [0] * 50, [0.25] * 50, {f"column{n}": n / 7 for n in range(20)}, {"a": "word " * 90}],
    ids=["no keys", "no cells", "pixels", "numbers", "objects", "texts"],
)
def test_the_estimate_of_a_decoded_body_is_near_what_parsing_takes(row):
    body = json.dumps([row] * 5000, separators=(",", ":")).encode()
    tracemalloc.start()
    try:
        parse_json(body)
        _, taken = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.8 * taken < decoded_size(body) < 3 * taken


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """A server whose requests may take 24 MB each, with the model `line`."""
    with fresh_database() as url:
        place = {"home": tmp_path_factory.mktemp("tight") / "home", "database_url": url}
        server = Server(place | {"request_memory_mb": 36})
        train_line(server, 2, "line")
        yield server
        server.stop()


EMPTY_ROWS = b"[" + b"{}," * 300_000 + b"{}]"


def long_texts():
    file = io.BytesIO()
    pl.DataFrame({"x": [1.0] * 2000, "text": ["word " * 8000] * 2000}).write_parquet(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/predict", b'{"model": "line", "rows": %s}' % EMPTY_ROWS, {}),
        ("/feedback", b'{"model": "line", "rows": %s}' % EMPTY_ROWS, {}),
        (
            "/models/line/invocations",
            gzip.compress(b'{"inputs": %s}' % EMPTY_ROWS),
            {"content-encoding": "gzip"},
        ),
        (
            "/models/line/invocations",
            long_texts(),
            {"content-type": "application/vnd.apache.parquet"},
        ),
    ],
    ids=["predict", "feedback", "gzip", "parquet"],
)
def test_a_small_body_that_decodes_to_a_great_deal_is_refused(tight, path, body, headers):
    assert len(body) < MEGABYTE
    answer = tight.post(path, content=body, headers=headers)
    assert answer.status_code == 413
    assert "limit of 24 MB" in answer.text or "unpack" in answer.text


def test_memory_is_given_back_when_a_request_ends_fails_or_is_abandoned(tight):
    rows = [{"x": 1.5}] * 50_000
    for _ in range(5):
        with open_request(tight, "POST /predict", length=30 * MEGABYTE) as connection:
            connection.sendall(b" " * 10 * MEGABYTE)
        assert tight.post("/predict", json={"model": "absent", "rows": rows}).status_code == 404
        assert len(tight.predict("line", rows)["predictions"]) == len(rows)


def open_request(server, request_line, length=0):
    connection = socket.create_connection((server.base_url.host, server.base_url.port), timeout=60)
    connection.sendall(f"{request_line} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n".encode())
    return connection


def test_bodies_that_have_stalled_block_no_other_request(tight):
    with ExitStack() as stack:
        for number in range(50):
            for path in ("/predict", f"/datasets?name=slow{number}"):
                stalled = stack.enter_context(open_request(tight, f"POST {path}", 20 * MEGABYTE))
                stalled.sendall(b"x,y\n")
        assert tight.upload(line(1))["rows"] == 40
        assert len(tight.predict("line", [{"x": 1.5}] * 50_000)["predictions"]) == 50_000


def test_a_wait_ends_when_its_caller_hangs_up(start_server):
    server = start_server(workers=0)
    body = {"dataset": server.upload(line(1))["name"], "target": "y"}
    job = server.post("/train", json=body).json()["id"]
    with open_request(server, f"GET /jobs/{job}?wait=80000"):
        server.get("/models")
    eventually(lambda: '"route":"/jobs/{id}","status":499' in server.log, seconds=60)
    assert server.get(f"/jobs/{job}").json()["status"] == "queued"


def test_a_page_of_very_large_rows_is_cut_short_and_goes_on(tight):
    name = tight.upload({"text": [f"{n} {'word ' * 8000}" for n in range(300)]})["name"]
    first = tight.get(f"/datasets/{name}/rows?limit=1000").json()
    rest = tight.get(f"/datasets/{name}/rows?limit=1000&cursor={first['next']}").json()
    numbers = [int(row["text"].split()[0]) for row in first["items"] + rest["items"]]
    assert (numbers, rest["next"]) == (list(range(300)), None)


def test_an_upload_is_costed_by_its_columns_as_well_as_its_size(tmp_path):
    def memory(text):
        (source := tmp_path / "upload").write_text(text)
        return ingest._memory(source, 576 * MEGABYTE) / MEGABYTE

    assert 300 < memory(";".join("x" * 20_000) + "\n") < 384
    assert memory("x\n" * 20_000) < 2
    assert memory(str(["x"] * 20_000)) < 5


def test_callers_who_wait_for_jobs_share_a_query_and_get_their_own_answers(store, monkeypatch):
    ids = [store.jobs.submit(Submission("chore", {})).id for _ in range(3)]
    monkeypatch.setattr(store.jobs, "find", find := Mock(wraps=store.jobs.find))

    async def ask():
        asking = map(JobReader(store.jobs).get, [*ids * 10, "no\0job"])
        return await asyncio.gather(*asking, return_exceptions=True)

    *found, unknown = asyncio.run(ask())
    assert ([job.id for job in found], find.call_count) == (ids * 10, 1)
    assert isinstance(unknown, NotFoundError)


def test_large_files_that_are_slow_to_read_keep_no_small_one_waiting(store, tmp_path, monkeypatch):
    budget, released = MemoryBudget(store.settings.request_memory()), threading.Event()
    read = ingest._attempt

    def read_large_files_slowly(store, caller, name, *arguments):
        return released.wait(PATIENCE) if name != "small" else read(store, caller, name, *arguments)

    async def upload(name, text):
        (source := tmp_path / name).write_text(text)
        caller, [ticket] = Caller("", ["admin"], [], None), tickets(budget, 1)
        try:
            return await ingest.ingest_upload(
                store, caller, ticket, name, source, ReadOptions(), None
            )
        finally:
            ticket.release()

    async def race():
        slow = asyncio.gather(*(upload(f"large{n}", " " * 5 * MEGABYTE) for n in range(6)))
        await asyncio.sleep(0)
        try:
            assert (await asyncio.wait_for(upload("small", line(1)), 60)).info.rows == 40
            assert not slow.done()
        finally:
            released.set()
            await slow

    monkeypatch.setattr(ingest, "_attempt", read_large_files_slowly)
    asyncio.run(race())
