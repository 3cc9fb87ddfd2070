"""From an uploaded file to a dataset's next version."""

import asyncio
from pathlib import Path
from weakref import WeakValueDictionary

from service.api.auth.caller import Caller
from service.store import datasets, idempotency, owners
from service.store.datasets import Dataset, NewDataset
from service.store.idempotency import IdempotencyRecord
from service.store.references import Reference
from service.store.store import Store
from service.tables.schema import ReadOptions
from service.tables.stored import StoredTable

# Each reading uses every core and a good deal of memory.
_readers = asyncio.Semaphore(2)
_names_in_hand: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def ingest_upload(
    store: Store,
    caller: Caller,
    name: str,
    source: Path,
    options: ReadOptions,
    receipt: IdempotencyRecord | None,
) -> Dataset:
    async with _names_in_hand.setdefault(name, asyncio.Lock()), _readers:
        while not (
            made := await asyncio.to_thread(_attempt, store, caller, name, source, options, receipt)
        ):
            pass
    return made


def _attempt(
    store: Store,
    caller: Caller,
    name: str,
    source: Path,
    options: ReadOptions,
    receipt: IdempotencyRecord | None,
) -> Dataset | None:
    """None if another process added a version that this one has to build on."""
    from service.tables.ingest import ingest  # Its file readers would slow the server's start.

    with store.database.read() as connection:
        done = idempotency.recall(connection, receipt)
        last = datasets.find(connection, Reference(name))
    if done:
        return store.datasets.get(done)
    previous = last and StoredTable(last.info, [])
    if last and options.append:  # Only an append reads the old rows, which may have to be fetched.
        previous = store.datasets.open(last, source.parent)
    target = source.with_name("table.parquet")
    new = NewDataset(name, ingest(source, target, options, store.settings.limits, previous))
    blob = store.blobs.put(new.path, "datasets")
    with store.database.exclusive() as connection:
        overtaken = options.append and datasets.find(connection, Reference(name)) != last
        if not overtaken and not idempotency.recall(connection, receipt):
            owners.record_upload(connection, name, caller.models)
            made = datasets.add(connection, new, blob)
            idempotency.keep(connection, receipt, made.ref)
            return made
    store.blobs.discard([blob.key])
    return None
