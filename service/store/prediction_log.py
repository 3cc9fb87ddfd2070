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
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import numpy as np
import polars as pl
from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, Table, delete, insert, select

from algorithms.arrays import Array
from service.errors import UnavailableError
from service.store import log_erasures, monitoring, schema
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
        "dataset": pl.String,  # The name of the dataset that a batch job took the row from.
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
        self.dataset: str | None = fields["dataset"]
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


class Unpublished(NamedTuple):
    """Segments whose files are stored, and which are not yet part of the log."""

    segments: list[dict[str, Any]]
    erasures: int
    """The count of erasures when the erased rows were taken out of them."""


class LogChangedError(Exception):
    """Another process has replaced a segment, or erased some rows, meanwhile."""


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
                raise LogChangedError
        with self._lock:
            if key not in self._indexes:
                self._bytes += len(packed)
            index = self._indexes.setdefault(key, np.frombuffer(packed, "<u8"))
            while self._bytes > _INDEX_CACHE_BYTES:
                self._bytes -= self._indexes.popitem(last=False)[1].nbytes
        return index


_INDEXES = _IndexCache()


class PredictionLog:
    """One model name's logged predictions.

    For a key that is `limited_to` some models, `find` and `page` leave out the rows that batch
    jobs took from datasets which that key may not read.
    """

    def __init__(self, store: Store, name: str, limited_to: Collection[str] = ()) -> None:
        self._store, self._limited_to = store, limited_to
        self.name = name

    def append(self, frame: pl.DataFrame, version: int) -> None:
        """Log the answers of a version, durably."""
        self._store.disk.require_room()

        def write() -> None:
            new, is_kept = self.apply_erasures(self.write_files(frame)), False
            with suppress(LogChangedError), self._store.database.write() as connection:
                is_kept = self.publish(connection, new, version)
            if not is_kept:
                self._discard(new.segments)
                if self.erasures() != new.erasures:
                    raise LogChangedError

        _retrying(write)

    def write_files(self, frame: pl.DataFrame) -> list[dict[str, Any]]:
        """Store rows as segments, which are not part of the log until they are published."""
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

    def apply_erasures(self, written: list[dict[str, Any]]) -> Unpublished:
        """Take out of new segments the rows that were erased after they had been answered."""
        earliest = min((row["first_time"] for row in written), default=time.time())
        with self._store.database.read() as connection:
            count = log_erasures.count(connection, self.name)
            erasures = log_erasures.since(connection, self.name, earliest)
        if not erasures:
            return Unpublished(written, count)
        kept = []
        for row in written:
            path = self._store.blobs.verified(Blob(row["blob"], row["checksum"], row["size"]))
            rest = log_erasures.without_erased(pl.read_parquet(path, glob=False), erasures)
            if rest.height == row["rows"]:
                kept.append(row)
            else:
                kept += self.write_files(rest)
                self._discard([row])
        return Unpublished(kept, count)

    def publish(self, connection: Connection, new: Unpublished, version: int) -> bool:
        """Add segments to the log, unless their model has been deleted. Say whether they were."""
        monitoring.lock(connection, self.name)
        if not new.segments or not monitoring.has_version(connection, self.name, version):
            return False
        if log_erasures.count(connection, self.name) != new.erasures:
            raise LogChangedError
        connection.execute(insert(segments), new.segments)
        return True

    def find(self, ids: Iterable[str]) -> list[LoggedRow]:
        """Return every row of these ids."""
        wanted = pl.Series(list(ids), dtype=pl.String).unique()

        def read() -> list[pl.DataFrame]:
            return [rows for _, rows in self._holding(wanted)]

        found = pl.concat([SCHEMA.to_frame(), *_retrying(read)]).filter(self._is_kept)
        return _logged_rows(self._visible(found))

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
                rows = self._visible(self._scan(segment).filter(condition).collect())
                found = pl.concat([found, rows]).sort(ORDER, descending=True).head(limit)
            return found

        return _logged_rows(_retrying(read))

    def record_erasure(self, column: log_erasures.ErasedField, values: Iterable[str]) -> None:
        """Keep out of the log the rows of these ids or users that are still on their way to it."""
        with self._store.database.write() as connection:
            log_erasures.record(connection, self.name, column, set(values), time.time())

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

        self.record_erasure("id", ids)
        _retrying(rewrite)
        with self._store.database.write() as connection:
            log_erasures.advance(connection, self.name)
        _delete_files(self._store, retired_segments, retired_segments.c.model == self.name)
        return erased

    def erasures(self) -> int:
        """Return a number that changes whenever rows are erased."""
        with self._store.database.read() as connection:
            return log_erasures.count(connection, self.name)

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
                except LogChangedError:
                    return

    @property
    def _is_kept(self) -> pl.Expr:
        return pl.col("time") >= _oldest_kept(self._store)

    def _visible(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._limited_to or not (names := set(rows["dataset"].drop_nulls().unique())):
            return rows
        closed = names - self._store.owners.usable(self._limited_to, names)
        return rows.filter(~pl.col("dataset").is_in(list(closed)).fill_null(False))

    def _discard(self, written: list[dict[str, Any]]) -> None:
        self._store.blobs.discard([row["blob"] for row in written])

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
            raise LogChangedError from None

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
            runs = np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1)
            scan = self._scan(segment)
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
                        raise LogChangedError
                retired = insert(retired_segments).values(model=self.name)
                connection.execute(retired, [{"blob": key} for key in keys])
                if written:
                    connection.execute(insert(segments), written)
        except LogChangedError:
            self._discard(written)
            raise


def expire(store: Store) -> None:
    """Delete the segments whose rows are all too old, and the files of long merged ones."""
    oldest, merged = _oldest_kept(store), retired_segments.c.created_at
    _delete_files(store, segments, segments.c.last_time < oldest)
    _delete_files(store, retired_segments, merged < Now() - _RETIRED_SECONDS)
    with store.database.write() as connection:
        connection.execute(delete(schema.log_erasures).where(schema.log_erasures.c.time < oldest))


def _delete_files(store: Store, table: Table, condition: ColumnElement[bool]) -> None:
    statement = delete(table).where(condition).returning(table.c.blob)
    with store.database.write() as connection:
        keys = list(connection.scalars(statement))
    store.blobs.discard(keys)


def _oldest_kept(store: Store) -> float:
    return time.time() - store.settings.prediction_log_days * DAY_SECONDS


def _retrying(work: Callable[[], Result]) -> Result:
    for _ in range(_ATTEMPTS):
        try:
            return work()
        except (LogChangedError, FileNotFoundError):
            continue
    raise UnavailableError("The prediction log is being rewritten: try again.", retry_after=2)


def _hashes(ids: pl.Series) -> Array:
    """Return the ids' hashes, in the upper half of 64 bits."""
    hashes = np.fromiter(map(crc32, ids.cast(pl.Binary).to_list()), np.uint64, len(ids))
    return hashes << np.uint64(32)


def _text_bytes(frame: pl.DataFrame) -> int:
    return sum(int(frame[column].bin.size().sum()) for column in ("inputs", "answer"))


def _logged_rows(frame: pl.DataFrame) -> list[LoggedRow]:
    return list(map(LoggedRow, frame.iter_rows(named=True)))
