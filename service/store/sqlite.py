"""SQLite, set up so that several processes can share one file."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, exc

from service.errors import ConflictError
from service.store.disk import Disk

# The queue and the counters use `RETURNING`, which came in this release.
_MIN_VERSION = (3, 35)
# On macOS, only `fullfsync` makes a commit survive a power cut. Other systems ignore it.
_PRAGMAS = ("synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON")
# SQLite reports these, and not a full disk, when it has no room to make its working files.
_FILE_SETUP_ERRORS = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR_SHMOPEN,
    sqlite3.SQLITE_IOERR_SHMSIZE,
)


class SQLite:
    begin_snapshot = "BEGIN"

    def __init__(self, file: Path, timeout: float, **engine_options: Any) -> None:
        if sqlite3.sqlite_version_info < _MIN_VERSION:
            raise ConflictError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and fitserve needs 3.35 or "
                "later: use a newer Python build, or set FITSERVE_DATABASE_URL to use Postgres."
            )
        self._timeout = timeout
        self.disk = Disk(file.parent)
        url = URL.create("sqlite", database=str(file))
        self.engine = create_engine(url, connect_args={"timeout": timeout}, **engine_options)
        event.listen(self.engine, "connect", self._configure)

    @contextmanager
    def transaction(self, unlimited: bool) -> Iterator[Connection]:
        """Yield a write transaction. SQLite's statements have no time limit to lift."""
        with self.disk.using_reserve_if_full() as full, self.engine.connect() as opened:
            # A deferred transaction fails, rather than waits, if another process writes first.
            opened.exec_driver_sql("BEGIN IMMEDIATE")
            yield opened
            opened.commit()
            if full:
                # The next transaction then reuses the log's space instead of adding to it. A
                # failure must not be raised, or the caller would take the commit to have failed.
                with suppress(exc.OperationalError):
                    opened.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def is_full(self, error: Any) -> bool:
        """Whether the driver's error comes from a full disk."""
        if getattr(error, "sqlite_errorcode", None) in _FILE_SETUP_ERRORS:
            return self.disk.is_full()
        return _primary_code(error) == sqlite3.SQLITE_FULL

    def is_outage(self, error: Any) -> bool:
        """Whether the driver's error is a fault of the database, and not of the statement."""
        operational = isinstance(error, sqlite3.OperationalError)
        damaged = _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        return damaged or (operational and _primary_code(error) != sqlite3.SQLITE_ERROR)

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # Transactions are begun explicitly.
        self._turn_on_wal(connection)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    def _turn_on_wal(self, connection: sqlite3.Connection) -> None:
        """Retry, since SQLite refuses this at once when processes open a new file together."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _primary_code(error: Any) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def truncate_write_ahead_log(connection: Connection) -> bool:
    """Empty the write-ahead file, and say whether its readers left in time for that.

    An attempt holds up every writer while it waits, so this makes many short ones.
    """
    usual = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
    connection.exec_driver_sql("PRAGMA busy_timeout=100")
    try:
        for _ in range(50):
            if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                return True
            time.sleep(0.1)
        return False
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={usual}")
