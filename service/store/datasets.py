"""Versions of datasets: what is known about their columns, and the files that hold their rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import Connection, Row, insert, select

from service.limits import Limits
from service.store import counters, dataset_parts, references, schema
from service.store.blobs import Blob, Blobs
from service.store.database import Database
from service.store.references import Reference
from service.store.versions import Version
from service.tables.rules import ColumnType
from service.tables.schema import ReadOptions, TableInfo

if TYPE_CHECKING:
    from service.tables.stored import StoredTable


@dataclass(frozen=True)
class Dataset(Version):
    """A stored version. `blob` is only its last part, so read it with `Datasets.open`."""

    kind = "dataset"
    table = schema.datasets
    advice = "Upload one with POST /datasets, or load the `sample-…` ones with POST /samples."

    info: TableInfo
    feedback: dict[str, int]
    """For each model name, the position up to which its feedback log is among the rows."""
    bytes: int
    """The size of all its files, including those that it shares with other versions."""

    @classmethod
    def of(cls, row: Row[Any]) -> Self:
        info, feedback = TableInfo.model_validate(row.info), row.info.get("feedback", {})
        size = row.size + row.shared_size
        return cls(row.name, row.version, Blob.of(row), row.created_at, info, feedback, size)


@dataclass(frozen=True)
class NewDataset:
    """A version to be added. All parts of its table but the last are stored already."""

    name: str
    table: "StoredTable"
    feedback: dict[str, int] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """The file that has yet to be stored."""
        return self.table.parts[-1].path


def find(connection: Connection, reference: Reference) -> Dataset | None:
    """Return the version that a reference picks, which for a bare name is the newest."""
    query = select(schema.datasets).where(*Dataset.matching(reference))
    row = connection.execute(query.order_by(schema.datasets.c.version.desc()).limit(1)).first()
    return Dataset.of(row) if row and not reference.alias else None


def add(connection: Connection, new: NewDataset, blob: Blob) -> Dataset:
    """Add a name's next version, in an exclusive transaction. `blob` is `new.path`, stored."""
    version = counters.advance(connection, "dataset", references.check_name(new.name))
    shared_size = dataset_parts.add(connection, new.table.parts, blob)
    info, feedback = new.table.info, new.feedback
    values = {"name": new.name, "version": version, "info": dict(info, feedback=feedback)}
    statement = insert(schema.datasets).values(shared_size=shared_size, **values, **blob.columns())
    created_at = connection.execute(statement.returning(schema.datasets.c.created_at)).scalar_one()
    return Dataset(new.name, version, blob, created_at, info, feedback, blob.size + shared_size)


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

    def open(self, dataset: Dataset, scratch: Path | None = None) -> "StoredTable":
        """Check a version's files against their checksums, and return its table.

        A reader that may take long passes a `scratch` folder, in which files from a bucket
        outlast their place in the cache.
        """
        from service.tables.stored import StoredTable  # Polars would slow every command's start.

        with self._database.read() as connection:
            if not (rows := dataset_parts.chain(connection, dataset.blob.key)):
                raise Dataset.not_found(connection, Reference(dataset.name, dataset.version))
        paths = self._blobs.all_verified([Blob.of(row) for row in rows], scratch)
        return StoredTable(dataset.info, list(map(dataset_parts.as_part, rows, paths)))

    def read_next(
        self,
        name: str,
        last: Dataset | None,
        file: Path,
        options: ReadOptions,
        limits: Limits,
        declared: Mapping[str, ColumnType] = {},
    ) -> NewDataset:
        """Read a file in a scratch folder as the version that follows `last`. Nothing is added."""
        from service.tables.ingest import ingest  # Its file readers would slow the server's start.
        from service.tables.stored import StoredTable

        previous = StoredTable(last.info, []) if last else None
        if last and options.append:  # Only an append reads the old rows, which may need fetching.
            previous = self.open(last, file.parent)
        # Without these marks, the next training would add the logged rows that it holds once more.
        marks = last.feedback if last and options.append else {}
        table = ingest(file, file.with_name("table.parquet"), options, limits, previous, declared)
        return NewDataset(name, table, marks)

    def names(self) -> list[str]:
        with self._database.read() as connection:
            return Dataset.names(connection)

    def versions(self, name: str, before: int | None, limit: int) -> list[Dataset]:
        """Return a name's versions, newest first."""
        with self._database.read() as connection:
            return [Dataset.of(row) for row in Dataset.history(connection, name, before, limit)]

    def latest(self, names: list[str]) -> list[Dataset]:
        """Return the newest version of each of these names that still has one."""
        with self._database.read() as connection:
            return [found for name in names if (found := find(connection, Reference(name)))]

    def delete(self, ref: str, everything: bool) -> None:
        reference = references.parse_for_delete(ref, everything)
        with self._database.exclusive() as connection:
            keys = dataset_parts.release(connection, Dataset.remove(connection, reference))
        self._blobs.discard(keys)
