"""Remembers what a request with an `Idempotency-Key` did, in the transaction that did it."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from service.errors import InvalidError
from service.store.database import upsert
from service.store.schema import Now
from service.store.schema import idempotency_records as records

_REUSED = "This Idempotency-Key was used for another request: send a new key."
_KEPT_SECONDS = 7 * 24 * 3600


class IdempotencyRecord(NamedTuple):
    key: str
    fingerprint: str
    """A digest of the request, which tells a retry from a key that was used twice."""


def recall(connection: Connection, record: IdempotencyRecord | None) -> Any:
    """Return the value that was kept for this request, or None if the request is new."""
    if record is None:
        return None
    row = connection.execute(select(records).where(records.c.key == record.key)).first()
    if row and row.fingerprint != record.fingerprint:
        raise InvalidError(_REUSED)
    return row.value if row else None


def keep(connection: Connection, record: IdempotencyRecord | None, value: Any) -> None:
    """Remember a JSON value, in the transaction in which `recall` found none.

    The transaction holds a lock that a retry of the same request would need too.
    """
    if record:
        statement = upsert(connection, records).values(**record._asdict(), value=value)
        if not connection.scalar(statement.on_conflict_do_nothing().returning(records.c.key)):
            raise InvalidError(_REUSED)


def expire(connection: Connection) -> None:
    """Forget the requests that are too old to be retried."""
    connection.execute(delete(records).where(records.c.created_at < Now() - _KEPT_SECONDS))
