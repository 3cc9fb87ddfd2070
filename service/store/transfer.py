"""Copies a whole installation: to a backup, from one, or to Postgres and S3.

A file that is damaged or missing is left out and reported. The rows that name it are copied all the
same, so its versions answer in the copy as they did in the original.
"""

import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection, insert, select, update

from service.errors import ConflictError, InvalidError, NotFoundError
from service.settings import Settings
from service.store import dataset_parts, schema
from service.store.blobs import Blob, DamagedBlobError, sync
from service.store.database import Database
from service.store.store import BLOB_FOLDER, DATABASE_FILE, Store

_BATCH_ROWS = 1000
_MAX_SNAPSHOTS = 20
# The counter of this kind holds the prefix of an installation's keys.
_IS_PREFIX = schema.counters.c.kind == "installation"
# These tables describe one installation's processes, storage and unsent events. A copy has its own.
_LOCAL_TABLES = (schema.retired_segments, schema.workers, schema.written_files, schema.outbox)


@dataclass(frozen=True)
class TransferReport:
    files: int
    """The number of files that were copied."""
    faults: list[str]
    """One sentence for each file that was left out, with the versions that need it."""


def backup(settings: Settings, archive: Path) -> TransferReport:
    """Write a tar file that holds a default install with the same content."""
    if archive.exists():
        raise ConflictError(f"{archive} exists already: choose another name.")
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_name(f"{archive.name}.partial")
    with closing(_existing(settings)) as source:
        try:
            partial.unlink(missing_ok=True)
            partial.touch(0o600)
            with tarfile.open(partial, "w") as tar:
                report = _write_backup(source, tar, Path(f"{partial}.db"))
            sync(partial)
            partial.rename(archive)
        finally:
            partial.unlink(missing_ok=True)
    sync(archive.parent)
    return report


def restore(archive: Path, settings: Settings) -> TransferReport:
    """Fill an empty installation of any kind from a backup."""
    with closing(_empty(settings)) as target, target.scratch() as folder:
        _extract(archive, folder)
        with closing(_existing(_default_install(settings, folder))) as source:
            return _copy(source, target, os.link)


def move(settings: Settings) -> TransferReport:
    """Copy the home folder's default install to the database and storage in the settings."""
    if not settings.database_url:
        raise InvalidError("Set FITSERVE_DATABASE_URL, and for S3 FITSERVE_STORAGE_URL, first.")
    with closing(_existing(_default_install(settings, settings.home))) as source:
        if source.leases.worker_count():
            raise ConflictError("Stop the service first: what it takes in meanwhile would be lost.")
        with closing(_empty(settings)) as target:
            return _copy(source, target, shutil.copyfile)


def _write_backup(source: Store, tar: tarfile.TarFile, temporary: Path) -> TransferReport:
    """Save the rows of one moment, and then their files, so that no transaction waits for a file.

    If a file is deleted before it is reached, the rows are saved again. Only new files remain then.
    """
    saved: set[str] = set()
    for _ in range(_MAX_SNAPSHOTS):
        with _snapshot(source, temporary) as (database, blobs):
            faults: dict[str, str] = {}
            for blob in blobs:
                try:
                    if blob.key not in saved:
                        with source.blobs.verified(blob).open("rb") as file:
                            _add_file(tar, f"{BLOB_FOLDER}/{blob.key}", file)
                        saved.add(blob.key)
                except DamagedBlobError as error:
                    faults[blob.key] = error.fault
                except FileNotFoundError:
                    faults[blob.key] = "missing"
            with source.database.read() as connection:
                if not faults.keys() <= {blob.key for blob in _named_blobs(connection)}:
                    continue
                report = _report(connection, len(blobs), faults)
            _add_file(tar, DATABASE_FILE, database)
            return report
    raise ConflictError("Files were deleted faster than they could be saved: try again.")


@contextmanager
def _snapshot(source: Store, path: Path) -> Iterator[tuple[BinaryIO, list[Blob]]]:
    """Give the rows of this moment as an open SQLite file, and the files that they name.

    The file is made at `path` and deleted at once, so a backup that is killed later leaves none.
    """

    def remove() -> None:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)

    remove()
    try:
        path.touch(0o600)
        with closing(Database(path, source.settings.database_seconds)) as copy:
            copy.migrate()
            with source.database.snapshot() as rows, copy.exclusive() as connection:
                prefix = source.blobs.prefix
                connection.execute(update(schema.counters).where(_IS_PREFIX).values(name=prefix))
                _copy_rows(rows, connection, prefix)
                blobs = _named_blobs(connection)
        database = path.open("rb")
    finally:
        remove()
    with database:
        yield database, blobs


def _add_file(tar: tarfile.TarFile, name: str, file: BinaryIO) -> None:
    status, member = os.fstat(file.fileno()), tarfile.TarInfo(name)
    member.size, member.mtime, member.mode = status.st_size, int(status.st_mtime), 0o600
    tar.addfile(member, file)


def _extract(archive: Path, folder: Path) -> None:
    """Unpack the plain files that lie inside `folder`. Python 3.11.2 has no filter for that."""
    try:
        with tarfile.open(archive) as tar:
            tar.getmember(DATABASE_FILE)
            for member in tar:
                path = (folder / member.name).resolve()
                inside = member.isfile() and path.is_relative_to(folder.resolve())
                if inside and (content := tar.extractfile(member)):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, KeyError, EOFError) as error:
        raise InvalidError(f"{archive} is not a whole backup of fitserve.") from error


def _copy(
    source: Store, target: Store, duplicate: Callable[[Path, Path], object]
) -> TransferReport:
    """Copy an idle installation's files and then, in one transaction, its rows.

    The target keeps a key prefix of its own, so that it can share a bucket with the original.
    """
    with source.database.read() as connection:
        blobs = _named_blobs(connection)
    faults: dict[str, str] = {}
    with target.scratch() as scratch:
        for blob in blobs:
            try:
                duplicate(source.blobs.verified(blob), scratch / "copy")
            except DamagedBlobError as error:
                faults[blob.key] = error.fault
            else:
                target.blobs.write(_under(target.blobs.prefix, blob.key), scratch / "copy")
    with source.database.snapshot() as rows:
        if set(_named_blobs(rows)) != set(blobs):
            raise ConflictError("Stop the service first: it changed while it was being copied.")
        with target.database.exclusive() as connection:
            _require_empty(connection)
            _copy_rows(rows, connection, target.blobs.prefix)
        target.changes.notifier.notify()
        return _report(rows, len(blobs), faults)


def _copy_rows(source: Connection, target: Connection, prefix: str) -> None:
    for table in schema.metadata.sorted_tables:
        if table in _LOCAL_TABLES:
            continue
        query = select(table).where(~_IS_PREFIX) if table is schema.counters else select(table)
        result = source.execute(query.execution_options(yield_per=_BATCH_ROWS))
        for batch in result.mappings().partitions():
            rows = [dict(row) for row in batch]
            for row in rows:
                for column in row.keys() & {"blob", "parent"}:
                    row[column] = row[column] and _under(prefix, row[column])
            target.execute(insert(table), rows)


def _under(prefix: str, key: str) -> str:
    return f"{prefix}/{key.partition('/')[2]}"


def _named_blobs(connection: Connection) -> list[Blob]:
    """Return every file that a row refers to."""
    queries = [select(*table.c["blob", "checksum", "size"]) for table in schema.TABLES_WITH_BLOBS]
    return [Blob.of(row) for query in queries for row in connection.execute(query)]


def _report(connection: Connection, files: int, faults: dict[str, str]) -> TransferReport:
    sentences = []
    for key, fault in faults.items():
        users = [f"dataset {ref}" for ref in dataset_parts.versions_using(connection, key)]
        for kind, table, name in [
            ("model", schema.models, "name"),
            ("what was learned online by model", schema.checkpoints, "model"),
        ]:
            rows = connection.execute(select(*table.c[name, "version"]).filter_by(blob=key))
            users += [f"{kind} {row[0]}:{row[1]}" for row in rows]
        logs = connection.scalars(select(schema.log_segments.c.model).filter_by(blob=key))
        users += [f"the prediction log of {name}" for name in logs]
        sentences.append(f"The file {key} is {fault}. It belongs to {', '.join(users)}.")
    return TransferReport(files - len(faults), sentences)


def _default_install(settings: Settings, home: Path) -> Settings:
    return settings.model_copy(update={"home": home, "database_url": None, "storage_url": None})


def _existing(settings: Settings) -> Store:
    if not settings.database_url and not (settings.home / DATABASE_FILE).exists():
        raise NotFoundError(f"There is no installation in {settings.home}: set FITSERVE_HOME.")
    return Store(settings, migrate=True)


def _empty(settings: Settings) -> Store:
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(settings, migrate=True)))
        with store.database.read() as connection:
            _require_empty(connection)
        stack.pop_all()
    return store


def _require_empty(connection: Connection) -> None:
    """Refuse a database that has been used, as anything stored takes a number from a counter."""
    if connection.execute(select(schema.counters).where(~_IS_PREFIX).limit(1)).first():
        raise ConflictError(
            "The destination has been used: give it a new FITSERVE_HOME, or an empty database."
        )
