"""The ordered log of what callers told a model name after it was trained."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select

from service.errors import NotFoundError
from service.store import checkpoints, counters, idempotency, models
from service.store.database import batches
from service.store.idempotency import IdempotencyRecord
from service.store.schema import counters as counters_table
from service.store.schema import feedback
from service.store.store import Store

TOPIC = "feedback"
EntryKind = Literal["row", "item", "erasure", "retraction"]
"""A training row; a change to an item; a user who is to be forgotten; or a note that entries
were taken back, which tells whoever has applied them to start again."""
EntryPayload = dict[str, Any]

_ENTRIES_PER_QUERY = 10_000
# With two, taking back the latest change to an item restores the value before it.
_VALUES_KEPT_PER_FIELD = 2


class Entry(NamedTuple):
    position: int
    kind: EntryKind
    user: str | None
    payload: EntryPayload
    created_at: float


class Span(NamedTuple):
    """The positions of the first and the last of some entries."""

    first: int
    last: int


def ends(connection: Connection) -> dict[str, int]:
    """Return the last position in each name's log."""
    return counters.current(connection, TOPIC)


class FeedbackLog:
    """One name's log. Positions count from 1, are never reused, and become visible in order.

    A write locks only this name. It returns once it is durable and this process's subscribers to
    `TOPIC` have run.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name

    def end(self) -> int:
        """Return the last position so far, which is 0 before the first entry."""
        query = select(counters_table.c.value).filter_by(kind=TOPIC, name=self.name)
        with self._store.database.read() as connection:
            return connection.scalar(query) or 0

    def add_rows(
        self,
        rows: Sequence[EntryPayload],
        users: Sequence[str] | None = None,
        record: IdempotencyRecord | None = None,
    ) -> Span:
        """Add all of the rows or none. `users` says whose each one is."""
        self._store.database.require_room()
        with self.writing() as connection:
            if done := idempotency.recall(connection, record):
                return Span(*done)
            span = self.insert_rows(connection, rows, users)
            idempotency.keep(connection, record, list(span))
            return span

    def insert_rows(
        self, connection: Connection, rows: Sequence[EntryPayload], users: Sequence[str] | None
    ) -> Span:
        """Add rows, in a transaction of `writing`."""
        return self._insert(connection, "row", rows, user_key=users)

    def delete_rows(self, connection: Connection, positions: list[int]) -> None:
        """Take back the rows at these sorted positions, in a transaction of `writing`."""
        chosen = map(feedback.c.position.in_, batches(positions))
        if sum(self._delete(connection, condition) for condition in chosen):
            self._note_retraction(connection, Span(positions[0], positions[-1]))

    def change_items(self, changes: Sequence[EntryPayload]) -> Span:
        """Add changes to items, and delete the earlier changes that no longer count."""
        self._store.database.require_room()
        keys = [hashlib.sha256(repr(one["item"]).encode()).hexdigest()[:32] for one in changes]
        with self.writing() as connection:
            span = self._insert(connection, "item", changes, item_key=keys)
            for some_keys in batches(list(set(keys))):
                for positions in batches(self._overwritten(connection, some_keys)):
                    self._delete(connection, feedback.c.position.in_(positions))
            return span

    def erase(self, user: str) -> tuple[int, int]:
        """Delete a user's rows for good. Return their count and the erasure's position."""
        with self.writing() as connection:
            count = self._delete(connection, feedback.c.kind == "row", feedback.c.user_key == user)
            position = self._insert(connection, "erasure", [{}], user_key=[user]).last
        self._store.database.empty_write_ahead_log()
        return count, position

    def retract(self, span: Span) -> int:
        """Delete the rows and item changes in `span`, and return their count. Erasures stay."""
        with self.writing() as connection:
            kinds = feedback.c.kind.in_(("row", "item"))
            if count := self._delete(connection, kinds, feedback.c.position.between(*span)):
                self._note_retraction(connection, span)
            return count

    def _note_retraction(self, connection: Connection, span: Span) -> None:
        self._insert(connection, "retraction", [span._asdict()])
        checkpoints.drop_frozen(connection, self.name, span.first)

    def has_erasure_after(self, connection: Connection, position: int) -> bool:
        """Say whether there is one. No erasure can be added until the transaction ends."""
        counters.lock(connection, TOPIC, self.name)
        query = select(feedback.c.position).filter_by(model=self.name, kind="erasure")
        return bool(connection.scalar(query.where(feedback.c.position > position).limit(1)))

    def page(self, after: int, limit: int) -> list[Entry]:
        """Return at most `limit` entries of any kind, in order."""
        return self._select(limit, feedback.c.position > after)

    def read(self, kind: EntryKind, after: int, until: int) -> Iterator[Entry]:
        """Yield the entries of one kind in order, fetching a batch at a time."""
        while batch := self._select(_ENTRIES_PER_QUERY, *self._range(kind, after, until)):
            yield from batch
            after = batch[-1].position if len(batch) == _ENTRIES_PER_QUERY else until

    def rows_of(self, users: Collection[str], after: int, until: int) -> Iterator[Entry]:
        """Yield some users' rows, each user's in order."""
        for some_users in batches(list(users)):
            theirs = feedback.c.user_key.in_(some_users)
            # With no test of the kind, the planner has only the users' index to choose.
            entries = self._select(None, theirs, feedback.c.position.between(after + 1, until))
            yield from (entry for entry in entries if entry.kind == "row")

    def users(self, kind: EntryKind, after: int, until: int) -> dict[str, int]:
        """Return the position of each user's last entry of one kind."""
        query = (
            select(feedback.c.user_key, func.max(feedback.c.position))
            .filter_by(model=self.name)
            .where(*self._range(kind, after, until), feedback.c.user_key.is_not(None))
            .group_by(feedback.c.user_key)
        )
        with self._store.database.read() as connection:
            return {row[0]: row[1] for row in connection.execute(query)}

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a transaction that holds this log's lock."""
        with self._store.database.write() as connection:
            counters.lock(connection, TOPIC, self.name)
            # Entries that outlived their name would be taken in by the next model to bear it.
            if not models.exists(connection, self.name):
                raise NotFoundError(f"There is no model named {self.name!r}.")
            yield connection
        self._store.changes.publish()

    @staticmethod
    def _range(kind: EntryKind, after: int, until: int) -> tuple[ColumnElement[bool], ...]:
        return feedback.c.kind == kind, feedback.c.position.between(after + 1, until)

    def _select(self, limit: int | None, *conditions: ColumnElement[bool]) -> list[Entry]:
        query = select(feedback).filter_by(model=self.name).where(*conditions)
        if limit is not None:
            query = query.order_by(feedback.c.position).limit(limit)
        with self._store.database.read() as connection:
            return sorted(map(_entry, connection.execute(query)))

    def _overwritten(self, connection: Connection, item_keys: list[str]) -> list[int]:
        """Return the positions of these items' changes whose fields were all set twice since."""
        query = select(*feedback.c["position", "item_key", "payload"]).filter_by(model=self.name)
        found = connection.execute(query.where(feedback.c.item_key.in_(item_keys)))
        later_values: dict[tuple[str, object], int] = defaultdict(int)
        overwritten = []
        for position, key, change in sorted(map(tuple, found), reverse=True):
            # None stands for the item's existence, which every change asserts.
            fields: list[object] = [None, *change["attributes"]]
            if change.get("available") is not None:
                fields.append(("available",))
            if all(later_values[key, field] >= _VALUES_KEPT_PER_FIELD for field in fields):
                overwritten.append(position)
            for field in fields:
                later_values[key, field] += 1
        return overwritten

    def _delete(self, connection: Connection, *conditions: ColumnElement[bool]) -> int:
        statement = delete(feedback).filter_by(model=self.name).where(*conditions)
        return connection.execute(statement).rowcount

    def _insert(
        self,
        connection: Connection,
        kind: EntryKind,
        payloads: Sequence[EntryPayload],
        **keys: Sequence[str] | None,
    ) -> Span:
        """Add entries. `keys` gives, by the name of an indexed column, each entry's value."""
        last = counters.advance(connection, TOPIC, self.name, len(payloads))
        first = last - len(payloads) + 1
        rows = [
            {"position": first + at, "payload": payload}
            | {column: values[at] for column, values in keys.items() if values}
            for at, payload in enumerate(payloads)
        ]
        if rows:
            connection.execute(insert(feedback).values(model=self.name, kind=kind), rows)
        return Span(first, last)


def _entry(row: Row[Any]) -> Entry:
    return Entry(row.position, row.kind, row.user_key, row.payload, row.created_at)
