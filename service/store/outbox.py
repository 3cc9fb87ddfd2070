"""Events that wait to be sent to the operator's webhook.

An event is recorded in the transaction that makes it true, so none is lost in a crash and none
tells of something that did not happen. It stays until it is delivered, so it may arrive twice.
"""

import uuid
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from service.store.database import Database
from service.store.schema import Now, outbox

EventType = Literal[
    "job.succeeded",
    "job.failed",
    "alias.changed",
    "promotion.held",
    "drift.detected",
    "performance.dropped",
]

_KEPT_SECONDS = 3 * 24 * 3600


class OutboxEvent(NamedTuple):
    """An event that one sender has claimed."""

    id: str
    type: EventType
    data: dict[str, Any]
    created_at: float
    attempts: int
    """How often it has been claimed, this time included."""


def record(connection: Connection, type: EventType, data: dict[str, Any]) -> None:
    """Add an event in the caller's transaction. `data` must hold no rows and no cell values."""
    values = {"id": f"msg_{uuid.uuid4().hex}", "type": type, "data": data, "due_at": Now()}
    connection.execute(insert(outbox).values(values))


def expire(connection: Connection) -> None:
    """Give up the events that have waited too long."""
    connection.execute(delete(outbox).where(outbox.c.created_at < Now() - _KEPT_SECONDS))


class Outbox:
    """The outbox as its senders see it. Any number of them may share it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, seconds: float) -> OutboxEvent | None:
        """Take the event that has been due for longest, and hide it from others for `seconds`."""
        due = select(outbox.c.id).where(outbox.c.due_at <= Now()).order_by(outbox.c.due_at).limit(1)
        with self._database.read() as connection:  # An idle sender takes no write lock.
            if not connection.scalar(due):
                return None
        statement = (
            update(outbox)
            .where(outbox.c.id == due.with_for_update(skip_locked=True).scalar_subquery())
            .values(due_at=Now() + seconds, attempts=outbox.c.attempts + 1)
            .returning(*outbox.c[OutboxEvent._fields])
        )
        with self._database.write() as connection:
            row = connection.execute(statement).first()
        return OutboxEvent(*row) if row else None

    def remove(self, event: OutboxEvent) -> None:
        """Forget an event that needs no further attempt."""
        with self._database.write() as connection:
            connection.execute(delete(outbox).filter_by(id=event.id))

    def postpone(self, event: OutboxEvent, seconds: float) -> None:
        """Make an event due again after `seconds`."""
        with self._database.write() as connection:
            connection.execute(update(outbox).filter_by(id=event.id).values(due_at=Now() + seconds))

    def count(self) -> int:
        """Count the events that have not been delivered."""
        with self._database.read() as connection:
            return connection.execute(select(func.count()).select_from(outbox)).scalar_one()
