"""The erasures from a prediction log, recorded for the rows that have not reached it yet.

A row may wait in a process's buffer, or in a running batch job, while its id or its user is erased.
Whoever writes it looks here first. Only a digest of each erased value is kept.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

import polars as pl
from sqlalchemy import Connection, insert, select

from service.store import counters, monitoring
from service.store.schema import log_erasures

ErasedField = Literal["id", "user"]

_COUNTER = "log erasures"
# A shadow answers after the caller has been answered, and so perhaps after the caller's erasure.
_SHADOW_SECONDS = 60


def record(
    connection: Connection, name: str, column: ErasedField, values: Iterable[str], time: float
) -> None:
    """Keep out of the log the rows with these values that were answered up to `time`."""
    advance(connection, name)
    if digests := [{"digest": _digest(column, value)} for value in values]:
        connection.execute(insert(log_erasures).values(model=name, time=time), digests)


def advance(connection: Connection, name: str) -> None:
    """Tell the work in progress that the rows which it holds may have been erased."""
    monitoring.lock(connection, name)
    counters.advance(connection, _COUNTER, name)


def count(connection: Connection, name: str) -> int:
    """Return a number that changes with every erasure."""
    return counters.current(connection, _COUNTER).get(name, 0)


def since(connection: Connection, name: str, time: float) -> dict[str, float]:
    """Return, by digest, the time of each erasure that may concern rows answered from `time` on."""
    query = select(*log_erasures.c["digest", "time"]).filter_by(model=name)
    query = query.where(log_erasures.c.time >= time - _SHADOW_SECONDS).order_by(log_erasures.c.time)
    return {row.digest: row.time for row in connection.execute(query)}


def without_erased(rows: pl.DataFrame, erasures: dict[str, float]) -> pl.DataFrame:
    """Return the rows that none of the erasures from `since` covers."""
    asked = rows["time"] - rows["shadow"].cast(pl.Float64) * _SHADOW_SECONDS
    is_kept = [
        all(erasures.get(_digest(*cell), 0) < time for cell in (("id", id), ("user", user)))
        for id, user, time in zip(rows["id"], rows["user"], asked, strict=True)
    ]
    return rows.filter(pl.Series(is_kept, dtype=pl.Boolean))


def _digest(column: str, value: str | None) -> str:
    return sha256(repr((column, value)).encode()).hexdigest()
