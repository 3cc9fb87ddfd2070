"""One installation's database and files."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, select

from service.settings import MEGABYTE, Settings
from service.store import blobs, counters, idempotency
from service.store.blobs import Blob
from service.store.changes import Changes
from service.store.database import Database
from service.store.datasets import Datasets
from service.store.disk import Disk
from service.store.jobs import Jobs
from service.store.keys import Keys
from service.store.leases import Leases
from service.store.models import Models
from service.store.owners import Owners
from service.store.schema import TABLES_WITH_BLOBS

DATABASE_FILE = "fitserve.db"
BLOB_FOLDER = "blobs"


def open_database(settings: Settings) -> Database:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Database(
        settings.database_url or settings.home / DATABASE_FILE, settings.database_seconds
    )


def named_blobs(connection: Connection) -> list[Blob]:
    """Every file that a row refers to."""
    queries = [select(*table.c["blob", "checksum", "size"]) for table in TABLES_WITH_BLOBS]
    return [Blob.of(row) for query in queries for row in connection.execute(query)]


class Store:
    """Safe to share between threads. Every method may block, so keep it off the event loop."""

    def __init__(self, settings: Settings, *, migrate: bool = False) -> None:
        self.settings = settings
        self.database = database = open_database(settings)
        try:
            if migrate:
                database.migrate()
            with database.read() as connection:
                (installation,) = counters.current(connection, "installation")
        except BaseException:
            database.close()
            raise
        if settings.storage_url:
            cache, capacity = settings.home / "cache", settings.file_cache_mb * MEGABYTE
            self.blobs = blobs.in_bucket(settings.storage_url, cache, installation, capacity)
        else:
            self.blobs = blobs.in_folder(settings.home / BLOB_FOLDER, installation)
        self.disk = Disk(settings.home)
        self.changes = Changes(database)
        self.datasets = Datasets(database, self.blobs)
        self.models = Models(database, self.blobs, self.changes)
        self.jobs = Jobs(database, self.changes, settings.max_queued_jobs)
        self.leases = Leases(database, settings.lease_seconds)
        self.owners = Owners(database)
        self.keys = Keys(database, self.changes)
        self._scratch = settings.home / "scratch"

    def new_scratch(self) -> Path:
        """An empty folder on the blobs' disk, which the caller removes."""
        self._scratch.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """`new_scratch`, for as long as the block runs. It is refused if the disk is full."""
        self.disk.require_room()
        folder = self.new_scratch()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep(self) -> None:
        """Remove what crashes left behind, once it is too old to belong to work in progress."""
        old = self.blobs.older_than(self.settings.orphan_seconds)
        with self.database.exclusive() as connection:
            named = {blob.key for blob in named_blobs(connection)}
            idempotency.expire(connection)
        self.blobs.discard([key for key in old if key not in named])
        self.leases.forget_gone_workers()
        limit = time.time() - max(self.settings.orphan_seconds, self.settings.job_seconds)
        for folder in self._scratch.glob("*"):
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < limit:
                    shutil.rmtree(folder)

    def close(self) -> None:
        self.database.close()
