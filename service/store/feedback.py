"""The ordered log of what callers told a model name after it was trained."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select

from service.errors import NotFoundError
from service.store import counters, idempotency, models
from service.store.idempotency import IdempotencyRecord
from service.store.schema import counters as counters_table
from service.store.schema import feedback
from service.store.store import Store

TOPIC = "feedback"
Kind = Literal["row", "item", "erasure", "retraction"]
"""A training row; a change to an item; a user who is to be forgotten; or a note that entries
were taken back, which tells whoever has applied them to start again."""

_ENTRIES_PER_QUERY = 10_000
_USERS_PER_QUERY = 500


class Entry(NamedTuple):
    position: int
    kind: Kind
    user: str | None
    payload: dict[str, Any]
    created_at: float


class Span(NamedTuple):
    """The positions of the first and the last of some entries."""

    first: int
    last: int


def ends(connection: Connection) -> dict[str, int]:
    """Return the last position in each name's log."""
    return counters.current(connection, TOPIC)


class FeedbackLog:
    """Positions count from 1, are never reused, and become visible in order.

    A write returns once it is durable and this process's subscribers to `TOPIC` have run.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name

    def end(self) -> int:
        """The last position so far; 0 before the first entry."""
        query = select(counters_table.c.value).filter_by(kind=TOPIC, name=self.name)
        with self._store.database.read() as connection:
            return connection.scalar(query) or 0

    def append(
        self,
        kind: Kind,
        payloads: Sequence[dict[str, Any]],
        users: Sequence[str] | None = None,
        idempotency_record: IdempotencyRecord | None = None,
    ) -> Span:
        """Add all of the entries or none. `users` says whose each is."""
        with self._store.changes.announcing(TOPIC) as connection:
            if done := idempotency.recall(connection, idempotency_record):
                return Span(*done)
            span = self._insert(connection, kind, payloads, users)
            idempotency.keep(connection, idempotency_record, list(span))
            return span

    def erase(self, user: str) -> tuple[int, int]:
        """Delete a user's rows for good. Returns their count and the erasure's position."""
        with self._store.changes.announcing(TOPIC) as connection:
            count = self._delete(connection, feedback.c.kind == "row", feedback.c.user_key == user)
            return count, self._insert(connection, "erasure", [{}], [user]).last

    def retract(self, span: Span) -> int:
        """Delete the rows and item changes in `span` and return their count. Erasures stay."""
        with self._store.changes.announcing(TOPIC) as connection:
            kinds = feedback.c.kind.in_(("row", "item"))
            if count := self._delete(connection, kinds, feedback.c.position.between(*span)):
                self._insert(connection, "retraction", [span._asdict()], None)
            return count

    def page(self, after: int, limit: int) -> list[Entry]:
        """At most `limit` entries of any kind, in order."""
        return self._select(limit, feedback.c.position > after)

    def read(self, kind: Kind, after: int, until: int) -> Iterator[Entry]:
        """The entries of one kind in order, fetched a batch at a time."""
        while batch := self._select(_ENTRIES_PER_QUERY, *self._range(kind, after, until)):
            yield from batch
            after = batch[-1].position if len(batch) == _ENTRIES_PER_QUERY else until

    def rows_of(self, users: Collection[str], after: int, until: int) -> Iterator[Entry]:
        """Some users' rows, each user's in order."""
        wanted = list(users)
        for start in range(0, len(wanted), _USERS_PER_QUERY):
            theirs = feedback.c.user_key.in_(wanted[start : start + _USERS_PER_QUERY])
            # With no test of the kind, the planner has only the users' index to choose.
            entries = self._select(None, theirs, feedback.c.position.between(after + 1, until))
            yield from (entry for entry in entries if entry.kind == "row")

    def users(self, kind: Kind, after: int, until: int) -> dict[str, int]:
        """The position of each user's last entry of one kind."""
        query = (
            select(feedback.c.user_key, func.max(feedback.c.position))
            .filter_by(model=self.name)
            .where(*self._range(kind, after, until), feedback.c.user_key.is_not(None))
            .group_by(feedback.c.user_key)
        )
        with self._store.database.read() as connection:
            return {row[0]: row[1] for row in connection.execute(query)}

    @staticmethod
    def _range(kind: Kind, after: int, until: int) -> tuple[ColumnElement[bool], ...]:
        return feedback.c.kind == kind, feedback.c.position.between(after + 1, until)

    def _select(self, limit: int | None, *conditions: ColumnElement[bool]) -> list[Entry]:
        query = select(feedback).filter_by(model=self.name).where(*conditions)
        if limit is not None:
            query = query.order_by(feedback.c.position).limit(limit)
        with self._store.database.read() as connection:
            return sorted(map(_entry, connection.execute(query)))

    def _delete(self, connection: Connection, *conditions: ColumnElement[bool]) -> int:
        statement = delete(feedback).filter_by(model=self.name).where(*conditions)
        return connection.execute(statement).rowcount

    def _insert(
        self,
        connection: Connection,
        kind: Kind,
        payloads: Sequence[dict[str, Any]],
        users: Sequence[str] | None,
    ) -> Span:
        # Entries that outlived their name would be taken in by the next model to bear it.
        if not models.newest(connection, self.name):
            raise NotFoundError(f"There is no model named {self.name!r}.")
        last = counters.advance(connection, TOPIC, self.name, len(payloads))
        first = last - len(payloads) + 1
        rows = [
            {"position": first + at, "user_key": users[at] if users else None, "payload": payload}
            for at, payload in enumerate(payloads)
        ]
        connection.execute(insert(feedback).values(model=self.name, kind=kind), rows)
        return Span(first, last)


def _entry(row: Row[Any]) -> Entry:
    return Entry(row.position, row.kind, row.user_key, row.payload, row.created_at)
