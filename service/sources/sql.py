"""Runs a query that can change nothing, and streams its rows into a Parquet file."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sqlalchemy import URL, Connection, CursorResult, NullPool, create_engine, make_url
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SQLAlchemyError

from service.errors import InvalidError, ServiceError
from service.settings import Settings
from service.sources.rows import write_rows
from service.tables.rules import ColumnType

# A column's values show its type, unless it has none or is money, which arrives as text.
_POSTGRES_TYPES: dict[int, ColumnType] = {
    16: "boolean",
    **dict.fromkeys((20, 21, 23), "integer"),  # bigint, smallint, integer
    **dict.fromkeys((700, 701, 790, 1186), "number"),  # real, double precision, money, interval
    **dict.fromkeys((1082, 1114, 1184), "datetime"),  # date, timestamp, timestamptz
    1083: "time",
}
_SQLITE_READS = frozenset(
    {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
)
_CONNECTION_FAULTS = {
    r"password|authenticat|denied|pg_hba|role .* not": "refuses the login",
    r"does not exist|unknown database|unable to open": "has no such database",
    r"timeout|timed out": "did not answer in time",
}
_SECRET_OPTION = re.compile(r"(?i)pass|pwd|secret|token|key")


def export(url: str, query: str, target: Path, settings: Settings) -> dict[str, ColumnType] | None:
    """Write a query's rows to `target` and return its columns' types, or None if it has no rows."""
    with _connected(url, settings.database_seconds) as connection:
        dialect = connection.dialect.name
        try:
            with _read_only(connection, query) as result:
                codes: list[Any] = [column[1] for column in result.cursor.description]
                types = write_rows(result, target, settings.limits)
        except SQLAlchemyError as error:
            raise InvalidError(f"The query failed: {_reason(error, connection)}.") from None
    if types is None:
        return None
    if dialect == "postgresql":
        stated = zip(types.items(), codes, strict=True)
        types = {name: _POSTGRES_TYPES.get(code, kind) for (name, kind), code in stated}
    # SQLite keeps dates and times as text, so its text is read as that of a file is.
    undecided = (None, "category") if dialect == "sqlite" else (None,)
    return {name: kind for name, kind in types.items() if kind and kind not in undecided}


@contextmanager
def _connected(url: str, seconds: float) -> Iterator[Connection]:
    """Connect, and roll back at the end. A driver's message may quote the URL, so none is shown."""
    try:
        connection = create_engine(_adapted(url, seconds), poolclass=NullPool).connect()
    except Exception as error:
        cause = "cannot be reached"
        if isinstance(error, ImportError | NoSuchModuleError):
            cause = "needs a driver that is not installed"
        elif isinstance(error, DBAPIError):
            faults = _CONNECTION_FAULTS.items()
            cause = next((why for sign, why in faults if re.search(sign, str(error), re.I)), cause)
        raise ServiceError(
            f"The source {cause}: have the operator check it in FITSERVE_SOURCES."
        ) from None
    with connection:
        yield connection


def _adapted(text: str, seconds: float) -> URL:
    url = make_url(re.sub("^postgres://", "postgresql://", text))
    if url.get_backend_name() == "sqlite":
        file = url.database if url.query.get("uri") else f"file:{quote(url.database or '')}"
        return url.set(database=file).update_query_dict({"uri": "true", "mode": "ro"})
    if url.get_backend_name() == "postgresql" and "psycopg" in url.get_driver_name():
        return url.set(query={"connect_timeout": str(max(2, round(seconds))), **url.query})
    return url


def _read_only(connection: Connection, query: str) -> CursorResult[*tuple[Any, ...]]:
    """Start the query on a cursor that fetches its rows as they are needed."""
    if connection.dialect.name == "postgresql":
        # Postgres itself refuses a cursor over anything but one SELECT.
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        # A cancelled job's process is killed. From version 14, Postgres can notice that mid-query.
        with suppress(DBAPIError), connection.begin_nested():
            connection.exec_driver_sql("SET LOCAL client_connection_check_interval = 1000")
        connection.exec_driver_sql("SET LOCAL cursor_tuple_fraction = 1")
    elif isinstance(sqlite := connection.connection.driver_connection, sqlite3.Connection):
        # A file that is open for reading could still attach other files, or copy itself.
        sqlite.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _SQLITE_READS else sqlite3.SQLITE_DENY
        )
    else:
        query = f"SELECT * FROM (\n{query.rstrip().rstrip(';')}\n) imported"
    options = {"stream_results": True, "no_parameters": True}
    result = connection.exec_driver_sql(query, execution_options=options)
    if not result.returns_rows:
        raise InvalidError("`query` must be one SELECT statement.")
    return result


def _reason(error: SQLAlchemyError, connection: Connection) -> str:
    """Return the first line of the database's message, without any secret of the URL."""
    cause, url = getattr(error, "orig", error), connection.engine.url
    if getattr(error, "connection_invalidated", False):
        return "the connection to the source was lost"
    reason = str(cause).partition("\n")[0].rstrip(".")
    options = (value for key, value in url.query.items() if _SECRET_OPTION.search(key))
    for secret in filter(None, (url.password, *options)):
        reason = reason.replace(str(secret), "***")
    is_refused = re.search("syntax|authoriz|multiple|one statement|read-only|CURSOR|INTO", reason)
    return reason[:500] + " (a source takes one SELECT, which changes nothing)" * bool(is_refused)
