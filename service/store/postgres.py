"""Postgres, reached directly or through a pooler such as PgBouncer in transaction mode.

A pooler may run each transaction in another server session, so nothing here outlives a
transaction: there are no prepared statements, session settings or session locks.
"""

import math
import re
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ConnectionTimeout, DiskFull, ReadOnlySqlTransaction
from sqlalchemy import URL, Connection, create_engine, event, exc, make_url

from service.errors import InvalidError

# A working server answers a new connection, or the ping before each use of one, within this time.
_PING_SECONDS = 3
# After a connection has timed out, others fail at once for this long, so that no queue builds up.
_FAIL_FAST_SECONDS = 1
_DEFAULT_OPTIONS = {
    "connect_timeout": str(_PING_SECONDS),
    "tcp_user_timeout": "10000",
    "client_encoding": "utf8",
}
_SEVERAL_HOSTS = re.compile(r"([^:]+://(?:[^?]*@)?)([^/?@]*,[^/?@]*)((?:/[^?@]*)?(?:\?.*)?)")
# A process that is paused inside a transaction must not hold its locks for ever.
_LIMIT_IDLE_TIME = "SET LOCAL idle_in_transaction_session_timeout = '30s'"


class Postgres:
    begin_snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: str, timeout: float, **engine_options: Any) -> None:
        self._timeout = timeout
        self._fail_until = 0.0
        try:
            self.engine = create_engine(parse_url(url), pool_pre_ping=True, **engine_options)
        except (ValueError, exc.ArgumentError, psycopg.ProgrammingError):
            raise InvalidError(  # The cause is left out, since it may quote the password.
                "FITSERVE_DATABASE_URL is not valid: write it like "
                "postgresql://user:password@host:5432/database."
            ) from None
        event.listen(self.engine, "do_connect", self._connect)
        event.listen(self.engine, "checkout", self._check_out)
        event.listen(self.engine, "checkin", lambda opened, _: _set_timeout(opened, _PING_SECONDS))

    @contextmanager
    def transaction(self, unlimited: bool) -> Iterator[Connection]:
        """Yield a write transaction, whose statements may take any time if it is `unlimited`."""
        with self.engine.connect() as connection:
            if unlimited:
                _set_timeout(connection.connection.dbapi_connection, math.inf)
                connection.exec_driver_sql(_LIMIT_IDLE_TIME)
            else:
                # The server would go on with a statement that this process has given up on.
                limit = f"SET LOCAL statement_timeout = {math.ceil(1000 * self._timeout)}"
                connection.exec_driver_sql(f"{_LIMIT_IDLE_TIME}; {limit}")
            try:
                yield connection
            except exc.DBAPIError as error:
                if isinstance(error.orig, ReadOnlySqlTransaction):
                    connection.invalidate()  # After a failover, a new one finds the primary.
                raise
            connection.commit()

    def is_full(self, error: Any) -> bool:
        """Whether the driver's error comes from a full disk."""
        return isinstance(error, DiskFull)

    def is_outage(self, error: Any) -> bool:
        """Whether the driver's error is a fault of the database, and not of the statement."""
        return isinstance(error, psycopg.OperationalError | ReadOnlySqlTransaction)

    def _check_out(self, opened: object, *_: object) -> None:
        self._fail_until = 0.0  # The server has just answered, so new connections may try again.
        _set_timeout(opened, self._timeout)

    def _connect(self, _: object, __: object, args: Any, options: Any) -> "_TimedConnection":
        if time.monotonic() < self._fail_until:
            raise ConnectionTimeout("connection timeout expired")
        try:
            return _TimedConnection.connect(*args, **options, prepare_threshold=None)
        except ConnectionTimeout:
            self._fail_until = time.monotonic() + _FAIL_FAST_SECONDS
            raise


def parse_url(text: str) -> URL:
    """Parse a Postgres URL, which may list several hosts as libpq's do: `one:5432,two:5432`."""
    defaults = dict(_DEFAULT_OPTIONS)
    if match := _SEVERAL_HOSTS.fullmatch(text):
        text = match[1] + match[3]
        hosts = conninfo_to_dict(f"postgresql://{match[2]}")
        defaults |= {name: str(value) for name, value in hosts.items()}
        defaults["target_session_attrs"] = "read-write"
    url = make_url(text)
    return url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})


class _TimedConnection(psycopg.Connection[Any]):
    """A connection that closes itself when the server takes too long to answer.

    No setting of Postgres or of TCP covers a server or a pooler that is alive but hangs.
    """

    timeout: float = _PING_SECONDS

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._until_deadline(gen), *args, **options)

    def _until_deadline(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Relay an exchange with the server. While it waits, psycopg resumes it every 0.1 s."""
        deadline = time.monotonic() + self.timeout
        try:
            awaited = next(exchange)
            while (ready := (yield awaited)) or time.monotonic() < deadline:
                awaited = exchange.send(ready)
        except StopIteration as finished:
            return finished.value
        self.close()
        raise psycopg.OperationalError(f"the server gave no answer in {self.timeout:g} s")


def _set_timeout(connection: object, seconds: float) -> None:
    if isinstance(connection, _TimedConnection):  # One that was invalidated is None.
        connection.timeout = seconds
