"""Transactions that mean the same on SQLite and Postgres, and the schema's upkeep."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, Table, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite

import migrations
from service.errors import ConflictError, ServiceError, StorageFullError, UnavailableError

_EXCLUSIVE_LOCK = int.from_bytes(b"fitserve")
_SQLITE_WAIT_SECONDS = 30
_POSTGRES_DISK_FULL = "53100"
_POSTGRES_OPTIONS = {"connect_timeout": 3, "tcp_user_timeout": 10_000}


class Database:
    def __init__(self, location: str | Path) -> None:
        """Use a Postgres URL, or a SQLite file."""
        self.is_sqlite = isinstance(location, Path)
        if isinstance(location, Path):
            self.url = URL.create("sqlite", database=str(location))
        else:
            self.url = make_url(location).set(drivername="postgresql+psycopg")
        self._engine = create_engine(
            self.url,
            connect_args={"timeout": _SQLITE_WAIT_SECONDS} if self.is_sqlite else _POSTGRES_OPTIONS,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
            json_serializer=_dump_json,
            json_deserializer=from_json,
        )
        event.listen(self._engine, "connect", _tune_sqlite if self.is_sqlite else _tune_postgres)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection for queries."""
        with self._connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection whose queries all see the same moment."""
        with self._connect() as connection:
            begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else begin)
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction, committed when the block ends."""
        with self._connect() as connection:
            if self.is_sqlite:
                # A deferred transaction fails, rather than waits, if another process writes first.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """A transaction that no other exclusive one overlaps, so it may check and then act."""
        with self.write() as connection:
            if not self.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_EXCLUSIVE_LOCK)))
            yield connection

    def migrate(self) -> None:
        """Bring the schema up to date, or refuse one that this release does not know."""
        from alembic import command
        from alembic.config import Config
        from alembic.runtime.migration import MigrationContext
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", migrations.__path__[0].replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.exclusive() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
            if current is not None and current not in known:
                raise ConflictError(
                    f"The database has schema {current}, from a newer release of fitserve: "
                    "upgrade fitserve to use it."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except exc.TimeoutError as error:
            raise UnavailableError("The database is busy: try again.", retry_after=1) from error
        except exc.DBAPIError as error:
            if isinstance(error, exc.OperationalError) or error.connection_invalidated:
                raise _outage(error.orig) from error
            raise


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An `INSERT` that has `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _outage(cause: BaseException | None) -> ServiceError:
    if (
        getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL
    ):
        return StorageFullError("The database's disk is full: free some space and try again.")
    return UnavailableError("The database cannot be reached: try again shortly.", retry_after=2)


def _dump_json(value: Any) -> str:
    """JSON with null for what is not finite, from plain, Pydantic or NumPy values."""
    return to_json(value, inf_nan_mode="null", fallback=lambda array: array.tolist()).decode()


def _tune_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `write` and `snapshot` begin the transactions.
    _turn_on_wal(connection)
    for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _turn_on_wal(connection: sqlite3.Connection) -> None:
    """When processes open a new file together, SQLite refuses this at once rather than waits."""
    deadline = time.monotonic() + _SQLITE_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _tune_postgres(connection: Any, _: object) -> None:
    # A process that is paused inside a transaction must not hold its locks for ever.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()
