"""Copying a whole installation: to a backup, from one, or to Postgres and S3."""

import shutil
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, insert, select

from service.errors import ConflictError, InvalidError, NotFoundError
from service.settings import Settings
from service.store import schema
from service.store.blobs import Blob, DamagedBlobError, sync
from service.store.store import BLOB_FOLDER, DATABASE_FILE, Store, named_blobs

_BATCH_ROWS = 1000
_ATTEMPTS = 20
# A copy keeps a prefix of its own, so that it can share a bucket with the original.
_COUNTED = schema.counters.c.kind != "installation"


def backup(settings: Settings, archive: Path) -> int:
    """Write a tar file that holds a default install, and return how many files that has."""
    if archive.exists():
        raise ConflictError(f"{archive} exists already: choose another name.")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with (
        closing(_existing(settings)) as source,
        tempfile.TemporaryDirectory(dir=archive.parent) as folder,
    ):
        home, partial = Path(folder, "home"), Path(folder, "partial")
        count = _copy(source, _default_install(settings, home))
        partial.touch(0o600)
        with tarfile.open(partial, "w") as tar:
            for name in (DATABASE_FILE, BLOB_FOLDER):
                tar.add(home / name, name)
        sync(partial)
        partial.rename(archive)
    sync(archive.parent)
    return count


def restore(archive: Path, settings: Settings) -> int:
    """Fill an empty installation of any kind from a backup."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.home) as folder:
        try:
            with tarfile.open(archive) as tar:
                tar.getmember(DATABASE_FILE)
                tar.extractall(folder, filter="data")
        except (tarfile.TarError, KeyError) as error:
            raise InvalidError(f"{archive} is not a whole backup of fitserve.") from error
        with closing(_existing(_default_install(settings, Path(folder)))) as source:
            return _copy(source, settings)


def move(settings: Settings) -> int:
    """Copy the home folder's default install to the database and storage in the settings."""
    if not settings.database_url:
        raise InvalidError("Set FITSERVE_DATABASE_URL, and for S3 FITSERVE_STORAGE_URL, first.")
    with closing(_existing(_default_install(settings, settings.home))) as source:
        if source.leases.worker_count():
            raise ConflictError("Stop the service first: what it takes in meanwhile would be lost.")
        return _copy(source, settings)


def _default_install(settings: Settings, home: Path) -> Settings:
    return settings.model_copy(update={"home": home, "database_url": None, "storage_url": None})


def _existing(settings: Settings) -> Store:
    if not settings.database_url and not (settings.home / DATABASE_FILE).exists():
        raise NotFoundError(f"There is no installation in {settings.home}: set FITSERVE_HOME.")
    return Store(settings, migrate=True)


def _copy(source: Store, settings: Settings) -> int:
    """Copy the files and then, in one transaction, the rows of one moment that name them."""
    with closing(Store(settings, migrate=True)) as target:
        with target.database.read() as connection:
            _require_empty(connection)
        copied: set[str] = set()
        # A long copy inside the snapshot would hold up the source, so it has only to catch up.
        with source.database.read() as connection:
            blobs = named_blobs(connection)
        _copy_files(source, target, blobs, copied)
        for attempt in range(1, _ATTEMPTS + 1):
            with source.database.snapshot() as rows:
                blobs = named_blobs(rows)
                if not (fault := _copy_files(source, target, blobs, copied)):
                    _copy_rows(rows, target)
                    break
            if attempt == _ATTEMPTS:  # Until now, it may just have been deleted meanwhile.
                raise fault
        target.blobs.discard(list(copied - {target.blobs.own(blob.key) for blob in blobs}))
        return len(blobs)


def _copy_files(
    source: Store, target: Store, blobs: list[Blob], copied: set[str]
) -> Exception | None:
    """Copy those not yet in `copied`, and return the fault of one that could not be."""
    fault = None
    with target.scratch() as scratch:
        for blob in blobs:
            if (key := target.blobs.own(blob.key)) not in copied:
                try:
                    shutil.copyfile(source.blobs.verified(blob), scratch / "copy")
                except (DamagedBlobError, FileNotFoundError) as error:
                    fault = error
                    continue
                target.blobs.write(key, scratch / "copy")
                copied.add(key)
    return fault


def _copy_rows(source: Connection, target: Store) -> None:
    with target.database.exclusive() as connection:
        _require_empty(connection)
        for table in schema.metadata.sorted_tables:
            if table is schema.workers:
                continue
            query = select(table).where(_COUNTED) if table is schema.counters else select(table)
            result = source.execute(query.execution_options(yield_per=_BATCH_ROWS))
            for batch in result.mappings().partitions():
                rows = [dict(row) for row in batch]
                for row in rows:
                    for column in row.keys() & {"blob", "parent"}:
                        row[column] = row[column] and target.blobs.own(row[column])
                connection.execute(insert(table), rows)
    target.changes.notifier.notify()


def _require_empty(connection: Connection) -> None:
    """Whatever is stored takes a number from a counter."""
    if connection.execute(select(schema.counters).where(_COUNTED).limit(1)).first():
        raise ConflictError(
            "The destination has been used: give it a new FITSERVE_HOME, or an empty database."
        )
