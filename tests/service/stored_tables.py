"""Adds datasets of one column, `x`, to a store without a server, and reads them back."""

import polars as pl

from service.store import datasets
from service.store.datasets import NewDataset
from service.tables.ingest import append_frame, store_frame
from service.tables.stored import StoredTable
from tests.servers import unique


def new_dataset(store, name="d", values=(1,), append=False):
    frame, path = pl.DataFrame({"x": values}), store.settings.home / f"{unique()}.parquet"
    if append:
        previous = store.datasets.open(store.datasets.get(name))
        return NewDataset(name, append_frame(previous, frame, path))
    return NewDataset(name, StoredTable.from_file(path, store_frame(frame, path)))


def add_dataset(store, name="d", values=(1,), append=False):
    new = new_dataset(store, name, values, append)
    blob = store.blobs.put(new.path, "datasets")
    with store.database.exclusive() as connection:
        return datasets.add(connection, new, blob)


def rows_of(store, ref):
    return store.datasets.open(store.datasets.get(ref)).scan().collect()["x"].to_list()


def stored_files(store):
    return [path for path in (store.settings.home / "blobs").rglob("*") if path.is_file()]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
