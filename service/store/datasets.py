"""Versions of datasets: a Parquet file each, and what is known about its columns."""

from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Connection, Row, insert, select

from service.store import counters, references, schema
from service.store.blobs import Blob, Blobs
from service.store.database import Database
from service.store.references import Reference
from service.store.versions import Version


@dataclass(frozen=True)
class Dataset(Version):
    kind = "dataset"
    table = schema.datasets
    advice = "Upload one with POST /datasets, or load the `sample-…` ones with POST /samples."

    info: dict[str, Any]
    """The table's rows, columns, notes and reading options."""

    @classmethod
    def of(cls, row: Row[Any]) -> Self:
        return cls(row.name, row.version, Blob.of(row), row.created_at, row.info)


def find(connection: Connection, reference: Reference) -> Dataset | None:
    """The version that a reference picks; for a bare name, the newest."""
    query = select(schema.datasets).where(*Dataset.matching(reference))
    row = connection.execute(query.order_by(schema.datasets.c.version.desc()).limit(1)).first()
    return Dataset.of(row) if row and not reference.alias else None


def add(connection: Connection, name: str, blob: Blob, info: dict[str, Any]) -> Dataset:
    """Add a name's next version, in an exclusive transaction."""
    version = counters.advance(connection, "dataset", references.check_name(name))
    values = {"name": name, "version": version, "info": info, **blob.columns()}
    statement = insert(schema.datasets).values(values).returning(schema.datasets)
    return Dataset.of(connection.execute(statement).one())


class Datasets:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def get(self, ref: str) -> Dataset:
        reference = references.parse(ref)
        with self._database.read() as connection:
            if dataset := find(connection, reference):
                return dataset
            raise Dataset.not_found(connection, reference)

    def names(self) -> list[str]:
        with self._database.read() as connection:
            return Dataset.names(connection)

    def versions(self, name: str, before: int | None, limit: int) -> list[Dataset]:
        """A name's versions, newest first."""
        with self._database.read() as connection:
            return [Dataset.of(row) for row in Dataset.history(connection, name, before, limit)]

    def latest(self, names: list[str]) -> list[Dataset]:
        """The newest version of each of these names that still has one."""
        with self._database.read() as connection:
            return [found for name in names if (found := find(connection, Reference(name)))]

    def delete(self, ref: str, everything: bool) -> None:
        reference = references.parse_for_delete(ref, everything)
        with self._database.exclusive() as connection:
            keys = Dataset.remove(connection, reference)
        self._blobs.discard(keys)
