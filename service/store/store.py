"""One installation's database and files."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from service.settings import MEGABYTE, Settings
from service.store import counters, idempotency, outbox
from service.store.blobs import Blobs
from service.store.changes import Changes
from service.store.database import Database
from service.store.datasets import Datasets
from service.store.disk import Disk
from service.store.jobs import Jobs
from service.store.keys import Keys
from service.store.leases import Leases
from service.store.models import Models
from service.store.monitoring import Monitoring
from service.store.owners import Owners
from service.store.schedules import Schedules
from service.store.written_files import WrittenFiles

DATABASE_FILE = "fitserve.db"
BLOB_FOLDER = "blobs"


def open_database(settings: Settings) -> Database:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Database(
        settings.database_url or settings.home / DATABASE_FILE, settings.database_seconds
    )


def _open_blobs(settings: Settings, prefix: str, database: Database) -> Blobs:
    if not settings.storage_url:
        folder = settings.home / BLOB_FOLDER
        return Blobs(folder, prefix, WrittenFiles(database, folder))
    from service.store.bucket import BucketBlobs  # Its library takes 4 MB in each process.

    cache, capacity = settings.home / "cache", settings.file_cache_mb * MEGABYTE
    return BucketBlobs(settings.storage_url, cache, capacity, prefix, WrittenFiles(database, None))


class Store:
    """Everything that is stored. Threads may share it, but its methods block the event loop."""

    def __init__(self, settings: Settings, *, migrate: bool = False) -> None:
        self.settings = settings
        self.database = database = open_database(settings)
        try:
            if migrate:
                database.migrate()
            with database.read() as connection:
                (installation,) = counters.current(connection, "installation")
            self.blobs = _open_blobs(settings, installation, database)
            if migrate:
                self.blobs.written.record_older_files()
        except BaseException:
            database.close()
            raise
        self.disk = Disk(settings.home)
        self.changes = Changes(database)
        self.datasets = Datasets(database, self.blobs)
        self.models = Models(database, self.blobs, self.changes)
        self.jobs = Jobs(database, self.changes, settings.max_queued_jobs)
        self.leases = Leases(database, settings.lease_seconds)
        self.monitoring = Monitoring(database, settings.monitor_window_seconds)
        self.owners = Owners(database)
        self.outbox = outbox.Outbox(database)
        self.schedules = Schedules(database)
        self.keys = Keys(database, self.changes)
        self._scratch = settings.home / "scratch"

    def new_scratch(self) -> Path:
        """Make an empty folder on the blobs' disk. The caller must remove it."""
        self._scratch.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a scratch folder, and remove it afterwards. A full disk is refused at once."""
        self.disk.require_room()
        folder = self.new_scratch()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep(self) -> None:
        """Remove what crashes left behind, once it is too old to belong to work in progress."""
        with self.database.exclusive() as connection:
            idempotency.expire(connection)
            outbox.expire(connection)
        self.leases.forget_gone_workers()
        limit = time.time() - max(self.settings.orphan_seconds, self.settings.job_seconds)
        for folder in self._scratch.glob("*"):
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < limit:
                    shutil.rmtree(folder)
        self.blobs.sweep(self.settings.orphan_seconds)

    def close(self) -> None:
        self.database.close()
