"""Each version's profile, and the summaries of its traffic and outcomes by window of time."""

import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, delete, exists, func, select, update

from algorithms.arrays import Floats
from service.errors import NotFoundError
from service.store import counters, owners, schema
from service.store.database import Database, put, upsert
from service.store.schema import Now, profiles, windows

NO_SUMS: Floats = np.zeros(0)
"""The sums over no rows, whatever their length would be."""
DAY_SECONDS = 86_400
BUFFERS = ("summaries", "log")


class Stream(NamedTuple):
    """The answers of one version: those that callers got, or those that it gave as a shadow."""

    model: str
    version: int
    shadow: bool


class Window(NamedTuple):
    stream: Stream
    start: int
    rows: int
    traffic: Floats
    outcomes: Floats


def added(first: Floats, second: Floats) -> Floats:
    """Add two vectors of sums, either of which may be `NO_SUMS`."""
    return first + second if len(first) and len(second) else first if len(first) else second


def lock(connection: Connection, name: str) -> None:
    """Make other writers of this name's summaries, log and outcomes wait for the commit."""
    counters.lock(connection, "monitor", name)


def has_version(connection: Connection, name: str, version: int) -> bool:
    """Say whether answers of this version can be recorded. Those of a deleted name cannot."""
    query = select(profiles.c.version).filter_by(model=name, version=version)
    stored = select(schema.models.c.version).filter_by(name=name, version=version)
    return bool(connection.scalar(query) or connection.scalar(stored))


def add_profile(connection: Connection, name: str, version: int, profile: dict[str, Any]) -> None:
    statement = upsert(connection, profiles).values(model=name, version=version, profile=profile)
    connection.execute(statement.on_conflict_do_nothing())


def remove_name(connection: Connection, name: str) -> list[str]:
    """Delete all that monitoring holds on a name, and return the keys of the files to discard."""
    lock(connection, name)
    owners.forget_feedback(connection, name)
    for table in (profiles, windows, schema.outcomes, schema.log_erasures):
        connection.execute(delete(table).filter_by(model=name))
    files = schema.log_segments, schema.retired_segments
    statements = (delete(table).filter_by(model=name).returning(table.c.blob) for table in files)
    return [key for statement in statements for key in connection.scalars(statement)]


class Monitoring:
    def __init__(self, database: Database, window_seconds: int) -> None:
        self._database = database
        self._window_seconds = window_seconds

    def window_of(self, time: float) -> int:
        """Return the start of the window that holds a moment."""
        return int(time // self._window_seconds) * self._window_seconds

    def profile(self, name: str, version: int, connection: Connection | None = None) -> Any:
        """Return a version's profile, or None if it has none yet."""
        with nullcontext(connection) if connection else self._database.read() as reader:
            return reader.scalar(select(profiles.c.profile).filter_by(model=name, version=version))

    def keep_profile(self, name: str, version: int, profile: dict[str, Any]) -> Any:
        """Store a profile unless another process was first, and return the stored one."""
        with self._database.write() as connection:
            lock(connection, name)
            if not has_version(connection, name, version):
                raise NotFoundError(f"There is no model {name}:{version}.")
            add_profile(connection, name, version, profile)
            return self.profile(name, version, connection)

    def add_traffic(
        self, connection: Connection, stream: Stream, time: float, rows: int, summary: Floats
    ) -> None:
        """Add the summary of some answers to their window."""
        lock(connection, stream.model)
        if has_version(connection, stream.model, stream.version):
            key = stream._asdict() | {"start": (start := self.window_of(time))}
            query = select(windows.c.rows, windows.c.traffic).filter_by(**key)
            earlier, packed = connection.execute(query).first() or (0, b"")
            traffic = _packed(added(_unpacked(packed), summary))
            _write(connection, stream, start, rows=earlier + rows, traffic=traffic)

    def outcome_sums(self, connection: Connection, stream: Stream, start: int) -> Floats:
        query = select(windows.c.outcomes).filter_by(**stream._asdict(), start=start)
        return _unpacked(connection.scalar(query))

    def set_outcome_sums(
        self, connection: Connection, stream: Stream, start: int, sums: Floats
    ) -> None:
        _write(connection, stream, start, outcomes=_packed(sums) if sums[0] else None)

    def windows(
        self, name: str, since: float, until: float, version: int | None = None
    ) -> Iterator[Window]:
        """Yield the windows that overlap a period, oldest first."""
        period = windows.c.start >= self.window_of(since), windows.c.start < until
        only = {"model": name} | ({"version": version} if version else {})
        query = select(windows).filter_by(**only).where(*period).order_by(windows.c.start)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        for row in rows:
            stream = Stream(name, row.version, row.shadow)
            yield Window(stream, row.start, row.rows, *map(_unpacked, (row.traffic, row.outcomes)))

    def last_outcome_window(self, name: str, version: int) -> int | None:
        """Return the start of a version's latest window that has outcomes."""
        query = select(func.max(windows.c.start)).filter_by(model=name, version=version)
        with self._database.read() as connection:
            start: int | None = connection.scalar(query.where(windows.c.outcomes.is_not(None)))
        return start

    def take_changed(self) -> Iterator[tuple[str, int]]:
        """Yield the versions whose windows have changed since any process last asked.

        Each is taken only when its turn comes, so a check that fails leaves the rest for later.
        """
        with self._database.read() as connection:
            query = select(profiles.c.model, profiles.c.version).where(profiles.c.changed)
            changed = connection.execute(query).all()
        for name, version in changed:
            statement = update(profiles).filter_by(model=name, version=version, changed=True)
            with self._database.write() as connection:
                is_taken = connection.execute(statement.values(changed=False)).rowcount
            if is_taken:
                yield name, version

    def status(self, connection: Connection, name: str, version: int) -> Any:
        """Return what the last check of a version found, or None."""
        return connection.scalar(select(profiles.c.status).filter_by(model=name, version=version))

    def set_status(self, connection: Connection, name: str, version: int, status: Any) -> None:
        statement = update(profiles).filter_by(model=name, version=version)
        connection.execute(statement.values(status=status))

    def statuses(self) -> list[tuple[str, int, Any]]:
        """Return the name, number and status of each version that exists and has been checked."""
        query = select(*profiles.c["model", "version", "status"]).where(_VERSION_EXISTS)
        with self._database.read() as connection:
            return [
                (row.model, row.version, row.status)
                for row in connection.execute(query)
                if row.status
            ]

    def count_dropped(self, buffer: str, name: str, rows: int) -> None:
        with self._database.write() as connection:
            counters.advance(connection, f"dropped from {buffer}", name, rows)

    def dropped(self, buffer: str) -> dict[str, int]:
        """Return, by model name, how many rows one of the `BUFFERS` has ever dropped."""
        with self._database.read() as connection:
            return counters.current(connection, f"dropped from {buffer}")

    def expire(self, days: float) -> None:
        """Delete old windows, and then the profiles of deleted versions that have none left."""
        own = windows.c.model == profiles.c.model, windows.c.version == profiles.c.version
        with self._database.write() as connection:
            connection.execute(delete(windows).where(windows.c.start < Now() - days * DAY_SECONDS))
            connection.execute(delete(profiles).where(~_VERSION_EXISTS, ~exists().where(*own)))


_VERSION_EXISTS = exists().where(
    schema.models.c.name == profiles.c.model, schema.models.c.version == profiles.c.version
)


def _write(connection: Connection, stream: Stream, start: int, **values: Any) -> None:
    put(connection, windows, **stream._asdict(), start=start, **values)
    version = update(profiles).filter_by(model=stream.model, version=stream.version, changed=False)
    connection.execute(version.values(changed=True))


def _packed(sums: Floats) -> bytes:
    return zlib.compress(sums.astype("<f8").tobytes(), 1)


def _unpacked(packed: bytes | None) -> Floats:
    return np.frombuffer(zlib.decompress(packed), "<f8") if packed else NO_SUMS
