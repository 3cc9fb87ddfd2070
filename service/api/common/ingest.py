"""Turns an uploaded file into a dataset's next version."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from service.admission import Ticket
from service.api.auth.caller import Caller
from service.settings import MEGABYTE
from service.store import datasets, idempotency, owners
from service.store.datasets import Dataset
from service.store.idempotency import IdempotencyRecord
from service.store.references import Reference
from service.store.store import Store
from service.tables.schema import ReadOptions

# Reading a file takes every core and much memory, so files take turns. Each class of sizes has
# turns of its own, so that no file waits for much larger ones.
_TURNS_BY_SIZE = {
    MEGABYTE / 2: asyncio.Semaphore(4),
    32 * MEGABYTE: asyncio.Semaphore(2),
    math.inf: asyncio.Semaphore(2),
}
# A large file is read in pieces, so past a point its memory stops growing with its size.
_MEMORY_PER_BYTE, _MAX_MEMORY = 40, 128 * MEGABYTE
# Polars takes this much for a column, however few its rows are.
_MEMORY_PER_COLUMN = 16 * 1024
_names_in_hand: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def ingest_upload(
    store: Store,
    caller: Caller,
    ticket: Ticket,
    name: str,
    source: Path,
    options: ReadOptions,
    record: IdempotencyRecord | None,
) -> Dataset:
    """Read the file when its turn comes, and store it. Uploads of one name go one at a time."""
    memory = _memory(source, store.settings.request_memory())
    size = max(source.stat().st_size, memory / _MEMORY_PER_BYTE)  # A wide file counts as large.
    turns = next(turns for limit, turns in _TURNS_BY_SIZE.items() if size <= limit)
    attempt = partial(_attempt, store, caller, name, source, options, record)
    async with _names_in_hand.setdefault(name, asyncio.Lock()), turns:
        # The whole file has arrived, so it waits for memory rather than be refused.
        await ticket.reserve(memory, "Reading the file", wait=None)
        while not (made := await _in_daemon_thread(attempt)):
            pass
    return made


def _memory(source: Path, capacity: float) -> float:
    """Estimate what reading a file takes, from its size and from the width of its first line."""
    with source.open("rb") as file:
        line = file.readline(MEGABYTE).partition(b"\r")[0]
    columns = 0 if line.startswith((b"[", b"{")) else max(map(line.count, b",;\t|"))
    by_size = min(_MEMORY_PER_BYTE * source.stat().st_size, _MAX_MEMORY, capacity / 4)
    return max(by_size, min(_MEMORY_PER_COLUMN * columns, 0.6 * capacity))


def _in_daemon_thread(work: Callable[[], Dataset | None]) -> asyncio.Future[Dataset | None]:
    """Run `work` on a thread that, unlike a pool's, a stopping process does not wait for."""
    future: Future[Dataset | None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="upload", daemon=True).start()
    return asyncio.wrap_future(future)


def _attempt(
    store: Store,
    caller: Caller,
    name: str,
    source: Path,
    options: ReadOptions,
    record: IdempotencyRecord | None,
) -> Dataset | None:
    """Add the version, or return None if another process added one that this must build on."""
    with store.database.read() as connection:
        done = idempotency.recall(connection, record)
        last = datasets.find(connection, Reference(name))
    if done:
        return store.datasets.get(done)
    new = store.datasets.read_next(name, last, source, options, store.settings.limits)
    blob = store.blobs.put(new.path, "datasets")
    with store.database.exclusive() as connection:
        overtaken = options.append and datasets.find(connection, Reference(name)) != last
        if not overtaken and not idempotency.recall(connection, record):
            owners.record_upload(connection, name, caller.models)
            made = datasets.add(connection, new, blob)
            idempotency.keep(connection, record, made.ref)
            return made
    store.blobs.discard([blob.key])
    return None
