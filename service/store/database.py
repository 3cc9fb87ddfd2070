"""Transactions that mean the same on SQLite and on Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Table, event, exc, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.pool import ConnectionPoolEntry

from service import logs
from service.errors import StorageFullError, UnavailableError
from service.store.sqlite import SQLite, truncate_write_ahead_log

if TYPE_CHECKING:
    from service.store.postgres import Postgres

_KEYS_PER_QUERY = 500
_EXCLUSIVE_LOCK = int.from_bytes(b"fitserve")


class Database:
    """A SQLite file or a Postgres URL.

    `timeout` is how many seconds to wait for a free connection, a lock or an answer. Past it, and
    in any other outage, a method raises `UnavailableError`.
    """

    def __init__(self, location: str | Path, timeout: float = 30) -> None:
        options = {
            "pool_timeout": timeout,
            "hide_parameters": True,
            "json_serializer": _dump_json,
            "json_deserializer": from_json,
        }
        self._backend: SQLite | Postgres
        if isinstance(location, Path):
            self._backend = SQLite(location, timeout, **options)
        else:
            from service.store import postgres  # Its driver is slow to import.

            self._backend = postgres.Postgres(location, timeout, **options)
        self.is_sqlite = isinstance(location, Path)
        self.url = self._backend.engine.url
        self._logged_cause: str | None = None
        self._is_closed = False
        event.listen(self._backend.engine, "checkin", self._close_if_late)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection for queries."""
        with self._translating_errors(), self._backend.engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Yield a connection whose queries all see the same moment."""
        with self.read() as connection:
            connection.exec_driver_sql(self._backend.begin_snapshot)
            yield connection

    @contextmanager
    def write(self, *, unlimited: bool = False) -> Iterator[Connection]:
        """Yield a transaction, which commits when the block ends.

        The statements of an `unlimited` one may take longer than the timeout.
        """
        with self._translating_errors(), self._backend.transaction(unlimited) as connection:
            yield connection
        self._logged_cause = None

    @contextmanager
    def exclusive(self, *, unlimited: bool = False) -> Iterator[Connection]:
        """Yield a transaction that overlaps no other exclusive one, so it may check, then act."""
        with self.write(unlimited=unlimited) as connection:
            if not self.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_EXCLUSIVE_LOCK)))
            yield connection

    def require_room(self) -> None:
        """Raise `StorageFullError` if new rows would use up the room that deletes need."""
        if isinstance(self._backend, SQLite):
            self._backend.disk.require_room()

    def empty_write_ahead_log(self) -> None:
        """Empty SQLite's write-ahead file, which holds old copies of rows that were deleted."""
        if isinstance(self._backend, SQLite):
            with self.read() as connection:
                if not truncate_write_ahead_log(connection):
                    detail = "A long read still holds copies of the deleted rows: try again."
                    raise UnavailableError(detail, retry_after=10)

    def check(self) -> None:
        """Raise `UnavailableError` unless the database answers and accepts writes."""
        with self.read() as connection:
            query = "PRAGMA query_only" if self.is_sqlite else "SHOW transaction_read_only"
            if connection.exec_driver_sql(query).scalar() in (1, "on"):
                connection.invalidate()  # After a failover, a new connection finds the primary.
                raise UnavailableError("The database is read-only.", retry_after=2)

    def migrate(self) -> None:
        """Bring the schema up to date, or refuse a database that cannot be used."""
        from service.store import migration  # Alembic is slow to import.

        with self.exclusive(unlimited=True) as connection:
            migration.upgrade(connection)

    def close(self) -> None:
        """Close the idle connections now, and each other one when its thread has done with it."""
        self._is_closed = True
        self._backend.engine.dispose()

    def _close_if_late(self, _: object, record: ConnectionPoolEntry) -> None:
        if self._is_closed:
            record.close()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.TimeoutError as error:
            raise UnavailableError("The database is busy: try again.", retry_after=1) from error
        except exc.DBAPIError as error:
            if self._backend.is_full(error.orig):
                detail = "The database's disk is full: free some space and try again."
                raise StorageFullError(detail) from error
            if not (error.connection_invalidated or self._backend.is_outage(error.orig)):
                raise
            outage = DatabaseOutageError(error.orig)
            if outage.cause != self._logged_cause:
                self._logged_cause = outage.cause
                logs.warning("database failed", reason=outage.cause)
            raise outage from error


class DatabaseOutageError(UnavailableError):
    """The database failed. `cause` may name hosts, so it is for the operator alone."""

    def __init__(self, error: BaseException | None) -> None:
        super().__init__("The database cannot be reached: try again shortly.", retry_after=2)
        self.cause = str(error).partition("\n")[0]


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an `INSERT` that has `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def put(connection: Connection, table: Table, **row: Any) -> None:
    """Insert a row or, if its primary key is taken, set these values in the row that has it."""
    key = table.primary_key.columns
    changes = {name: value for name, value in row.items() if name not in key}
    statement = upsert(connection, table).values(row)
    connection.execute(statement.on_conflict_do_update(index_elements=list(key), set_=changes))


def batches(values: list[Any]) -> Iterator[list[Any]]:
    """Cut values into lists that are short enough for one `IN`."""
    return (values[at : at + _KEYS_PER_QUERY] for at in range(0, len(values), _KEYS_PER_QUERY))


def _dump_json(value: Any) -> str:
    """Write plain, Pydantic or NumPy values as JSON, with null for what is not finite."""
    return to_json(value, inf_nan_mode="null", fallback=lambda array: array.tolist()).decode()
