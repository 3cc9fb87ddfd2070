"""The log of the predictions that were asked for with ids.

Rows are kept in immutable Parquet files, the *segments*. A segment's row in the database has its
index: a sorted array with the CRC-32 of each id above the position of its row. A process keeps the
indexes in memory, so finding some ids reads only the row groups that hold them.
"""

import math
import shutil
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import numpy as np
import polars as pl
from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from algorithms.arrays import Array
from service.errors import UnavailableError
from service.store import counters, monitoring
from service.store.blobs import Blob, DamagedBlobError
from service.store.database import batches
from service.store.monitoring import DAY_SECONDS
from service.store.schema import Now, retired_segments
from service.store.schema import log_segments as segments
from service.store.store import Store

Result = TypeVar("Result")

MAX_ID_LENGTH = 200
SCHEMA = pl.Schema(
    {
        "id": pl.String,
        "id_is_number": pl.Boolean,
        "time": pl.Float64,
        "version": pl.Int64,
        "shadow": pl.Boolean,
        "user": pl.String,
        "inputs": pl.Binary,  # JSON, since requests need not agree on their columns or types.
        "answer": pl.Binary,
    }
)
ORDER = ("time", "id", "version")

_MAX_ROWS, _MAX_BYTES = 65_536, 32 * 2**20
_GROUP_ROWS = 512
# Small segments are merged this many at a time, so a row is rewritten only a few times.
_MERGED_AT_ONCE = 16
# A merged segment's file stays this long, for the reads and backups that have already listed it.
_RETIRED_SECONDS = 3600
_INDEX_CACHE_BYTES = 256 * 2**20
_ATTEMPTS = 5
_ERASURES = "log erasures"


class LoggedRow:
    """One version's answer to one row."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.key: str = fields["id"]
        """The id as text, by which 7 and "7" are one."""
        self.id: str | int = int(self.key) if fields["id_is_number"] else self.key
        self.time: float = fields["time"]
        self.version: int = fields["version"]
        self.shadow: bool = fields["shadow"]
        self.place = self.time, self.key, self.version
        """Where it comes in the `ORDER`."""

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return dict(from_json(self._fields["inputs"]))

    @cached_property
    def answer(self) -> dict[str, Any]:
        return dict(from_json(self._fields["answer"]))


class _Segment(NamedTuple):
    blob: Blob
    rows: int
    text_bytes: int
    first_time: float
    last_time: float


class _ChangedError(Exception):
    """Another process has replaced a segment meanwhile."""


class _IndexCache:
    """The indexes that this process has read. When it is full, the first to come goes first."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[str, Array] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, store: Store, key: str) -> Array:
        if (index := self._indexes.get(key)) is not None:
            return index
        with store.database.read() as connection:
            if not (packed := connection.scalar(select(segments.c.id_index).filter_by(blob=key))):
                raise _ChangedError
        with self._lock:
            if key not in self._indexes:
                self._bytes += len(packed)
            index = self._indexes.setdefault(key, np.frombuffer(packed, "<u8"))
            while self._bytes > _INDEX_CACHE_BYTES:
                self._bytes -= self._indexes.popitem(last=False)[1].nbytes
        return index


_INDEXES = _IndexCache()


class PredictionLog:
    """One model name's logged predictions."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name

    def append(self, frame: pl.DataFrame, version: int) -> None:
        """Log the answers of a version, durably."""
        self._store.disk.require_room()
        written = self.write_files(frame)
        with self._store.database.write() as connection:
            is_kept = self.publish(connection, written, version)
        if not is_kept:
            self._store.blobs.discard([row["blob"] for row in written])

    def write_files(self, frame: pl.DataFrame) -> list[dict[str, Any]]:
        """Store rows as segments, and return what `publish` needs to make them part of the log."""
        written, folder = [], self._store.new_scratch()
        rows = min(_MAX_ROWS, _MAX_BYTES * frame.height // max(_text_bytes(frame), 1))
        try:
            for part in frame.iter_slices(max(rows, 1)):
                part.write_parquet(path := folder / "log.parquet", row_group_size=_GROUP_ROWS)
                index = np.sort(_hashes(part["id"]) | np.arange(part.height, dtype=np.uint64))
                written.append(
                    self._store.blobs.put(path, "predictions").columns()
                    | {"model": self.name, "rows": part.height, "text_bytes": _text_bytes(part)}
                    | {"first_time": part["time"].min(), "last_time": part["time"].max()}
                    | {"id_index": index.astype("<u8").tobytes()}
                )
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return written

    def publish(self, connection: Connection, written: list[dict[str, Any]], version: int) -> bool:
        """Add segments to the log, unless their model has been deleted. Say whether they were."""
        monitoring.lock(connection, self.name)
        if is_kept := bool(written) and monitoring.has_version(connection, self.name, version):
            connection.execute(insert(segments), written)
        return is_kept

    def find(self, ids: Iterable[str]) -> list[LoggedRow]:
        """Return every row of these ids."""
        wanted = pl.Series(list(ids), dtype=pl.String).unique()

        def read() -> list[pl.DataFrame]:
            return [rows for _, rows in self._holding(wanted)]

        return _logged_rows(pl.concat([SCHEMA.to_frame(), *_retrying(read)]).filter(self._is_kept))

    def page(
        self, before: tuple[float, str, int] | None, limit: int, only: str | None
    ) -> list[LoggedRow]:
        """Return the newest rows before a place in the `ORDER`, perhaps `only` those of one id."""
        if only is not None:
            rows = [row for row in self.find([only]) if not before or row.place < before]
            return sorted(rows, key=lambda row: row.place, reverse=True)[:limit]
        condition, bounds = self._is_kept, []
        if before:
            moment, id, version = map(pl.col, ORDER)
            tied = (id < pl.lit(before[1])) | ((id == pl.lit(before[1])) & (version < before[2]))
            condition &= (moment < before[0]) | ((moment == before[0]) & tied)
            bounds.append(segments.c.first_time <= before[0])

        def read() -> pl.DataFrame:
            found = SCHEMA.to_frame()
            for segment in reversed(self._segments(*bounds)):
                if found.height == limit and segment.last_time < found["time"][-1]:
                    break
                found = pl.concat([found, self._scan(segment).filter(condition).collect()])
                found = found.sort(ORDER, descending=True).head(limit)
            return found

        return _logged_rows(_retrying(read))

    def is_empty(self) -> bool:
        with self._store.database.read() as connection:
            return not connection.scalar(
                select(segments.c.blob).filter_by(model=self.name).limit(1)
            )

    def ids_of(self, user: str) -> list[str]:
        """Return the ids of a user's rows. This reads one column of the whole log."""

        def read() -> list[str]:
            scans = (self._scan(segment).filter(user=user) for segment in self._segments())
            return [id for scan in scans for id in scan.select("id").collect()["id"]]

        return _retrying(read)

    def erase(self, ids: list[str]) -> set[str]:
        """Rewrite the segments that hold these ids without them, and return the ids found."""
        wanted, erased = pl.Series(ids, dtype=pl.String).unique(), set[str]()

        def rewrite() -> None:
            for segment, rows in self._holding(wanted):
                rest = self._scan(segment).filter(~pl.col("id").is_in(wanted.implode()))
                self._replace([segment], rest.collect())
                erased.update(rows["id"])

        _retrying(rewrite)
        with self._store.database.write() as connection:
            monitoring.lock(connection, self.name)
            counters.advance(connection, _ERASURES, self.name)
        _discard_retired(self._store, retired_segments.c.model == self.name)
        return erased

    def erasures(self, connection: Connection | None = None) -> int:
        """Return a number that changes whenever rows are erased."""
        if connection:
            return counters.advance(connection, _ERASURES, self.name, 0)
        with self._store.database.read() as reader:
            return counters.current(reader, _ERASURES).get(self.name, 0)

    def compact(self) -> None:
        """Merge small segments of like size. Days stay apart, so that each expires on time."""
        is_small = segments.c.rows < _MAX_ROWS // 4, segments.c.text_bytes < _MAX_BYTES // 4
        groups, today = defaultdict(list), time.time() // DAY_SECONDS
        for segment in self._segments(*is_small):
            day = segment.first_time // DAY_SECONDS
            size = int(math.log(segment.rows, _MERGED_AT_ONCE)) if day >= today else 0
            groups[day, size].append(segment)
        for (day, _), group in groups.items():
            if len(group) >= (_MERGED_AT_ONCE if day >= today else 2):
                fits = np.cumsum([segment.text_bytes for segment in group]) <= _MAX_BYTES
                merged = group[: np.count_nonzero(fits)]
                try:
                    self._replace(merged, pl.concat(map(self._scan, merged)).collect())
                except _ChangedError:
                    return

    @property
    def _is_kept(self) -> pl.Expr:
        return pl.col("time") >= _oldest_kept(self._store)

    def _segments(self, *conditions: ColumnElement[bool]) -> list[_Segment]:
        """Return the segments in the order of their last rows."""
        columns = segments.c[("blob", "checksum", "size", *_Segment._fields[1:])]
        query = select(*columns).filter_by(model=self.name).where(*conditions)
        with self._store.database.read() as connection:
            rows = connection.execute(query.order_by(segments.c.last_time))
            return [_Segment(Blob.of(row), *row[3:]) for row in rows]

    def _scan(self, segment: _Segment) -> pl.LazyFrame:
        try:
            return pl.scan_parquet(self._store.blobs.verified(segment.blob), glob=False)
        except DamagedBlobError:
            if self._segments(segments.c.blob == segment.blob.key):
                raise
            raise _ChangedError from None

    def _holding(self, ids: pl.Series) -> Iterator[tuple[_Segment, pl.DataFrame]]:
        """Yield each segment that holds any of the ids, with their rows."""
        hashes = np.unique(_hashes(ids))
        for segment in self._segments():
            index = _INDEXES.get(self._store, segment.blob.key)
            starts = index.searchsorted(hashes)
            ends = index.searchsorted(hashes | np.uint64(0xFFFFFFFF), "right")
            if not len(hits := np.flatnonzero(starts < ends)):
                continue
            positions = np.concatenate([index[starts[at] : ends[at]] for at in hits]) & 0xFFFFFFFF
            groups = np.unique(positions // _GROUP_ROWS).astype(np.int64)
            runs, scan = (
                np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1),
                self._scan(segment),
            )
            parts = [scan.slice(int(run[0]) * _GROUP_ROWS, len(run) * _GROUP_ROWS) for run in runs]
            rows = pl.concat([part.collect() for part in parts])
            if (rows := rows.filter(pl.col("id").is_in(ids.implode()))).height:
                yield segment, rows

    def _replace(self, old: Sequence[_Segment], rows: pl.DataFrame) -> None:
        """Put `rows` in the place of some segments, unless another process has replaced one."""
        written, keys = self.write_files(rows), [segment.blob.key for segment in old]
        try:
            with self._store.database.write() as connection:
                monitoring.lock(connection, self.name)
                for some in batches(keys):
                    removal = delete(segments).where(segments.c.blob.in_(some))
                    if connection.execute(removal).rowcount < len(some):
                        raise _ChangedError
                retired = insert(retired_segments).values(model=self.name)
                connection.execute(retired, [{"blob": key} for key in keys])
                if written:
                    connection.execute(insert(segments), written)
        except _ChangedError:
            self._store.blobs.discard([row["blob"] for row in written])
            raise


def expire(store: Store) -> None:
    """Delete the segments whose rows are all too old, and the files of long merged ones."""
    statement = delete(segments).where(segments.c.last_time < _oldest_kept(store))
    with store.database.write() as connection:
        keys = list(connection.scalars(statement.returning(segments.c.blob)))
    store.blobs.discard(keys)
    _discard_retired(store, retired_segments.c.created_at < Now() - _RETIRED_SECONDS)


def _discard_retired(store: Store, condition: ColumnElement[bool]) -> None:
    statement = delete(retired_segments).where(condition).returning(retired_segments.c.blob)
    with store.database.write() as connection:
        keys = list(connection.scalars(statement))
    store.blobs.discard(keys)


def _oldest_kept(store: Store) -> float:
    return time.time() - store.settings.prediction_log_days * DAY_SECONDS


def _retrying(work: Callable[[], Result]) -> Result:
    for _ in range(_ATTEMPTS):
        try:
            return work()
        except (_ChangedError, FileNotFoundError):
            continue
    raise UnavailableError("The prediction log is being rewritten: try again.", retry_after=2)


def _hashes(ids: pl.Series) -> Array:
    """Return the ids' hashes, in the upper half of 64 bits."""
    hashes = np.fromiter(map(crc32, ids.cast(pl.Binary).to_list()), np.uint64, len(ids))
    return hashes << np.uint64(32)


def _text_bytes(frame: pl.DataFrame) -> int:
    return int(frame["inputs"].bin.size().sum() + frame["answer"].bin.size().sum())


def _logged_rows(frame: pl.DataFrame) -> list[LoggedRow]:
    return list(map(LoggedRow, frame.iter_rows(named=True)))
