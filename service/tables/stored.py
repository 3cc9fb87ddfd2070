"""A version of a dataset, read from the Parquet files that hold its rows.

A version is a list of parts. An append adds one part and shares the earlier ones with the version
before it. With a `key`, the new part also lists the earlier rows that it replaces, and readers skip
those. A *position* counts the rows of all parts in order, the replaced rows included.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from algorithms.arrays import Ints
from service.tables.parquet import ParquetLayout, compacted, read_layout
from service.tables.schema import TableInfo
from service.tables.series import stored_dtype
from service.tables.written import written_name

PIECE_BYTES = 32 * 2**20
_MAX_PIECE_ROWS = 100_000
# Column names are stripped of spaces, so none is like this one.
_ROW_INDEX = " row"
# Polars keeps a string of up to 12 bytes inside its 16-byte view, and a longer one beside it.
_VIEW_BYTES, _INLINE_BYTES = 16, 12


@dataclass(frozen=True, eq=False)
class Part:
    """One Parquet file of a table."""

    path: Path
    layout: ParquetLayout
    replaces: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions, in ascending order, of the rows that this part's rows replace."""
    key: str | None = None
    """The file's key in storage, or None if it has not been stored yet."""

    @cached_property
    def scan(self) -> pl.LazyFrame:
        """The one scan for all reads, since each new scan would parse the footer again."""
        return pl.scan_parquet(self.path, glob=False)


@dataclass(frozen=True, eq=False)
class StoredTable:
    """The rows of a dataset version. Wherever `names` is optional, it defaults to all columns."""

    info: TableInfo
    parts: Sequence[Part]

    @classmethod
    def from_file(cls, path: Path, info: TableInfo) -> Self:
        return cls(info, [Part(path, read_layout(path))])

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.info.columns]

    @cached_property
    def schema(self) -> pl.Schema:
        """The type of each column, and of each hidden column that some part has."""
        dtypes = {column.name: stored_dtype(column.rule) for column in self.info.columns}
        texts = {name for part in self.parts for name in part.layout.text_bytes}
        hidden = [name for name in map(written_name, dtypes) if name in texts]
        return pl.Schema(dtypes | dict.fromkeys(hidden, pl.String()))

    @cached_property
    def starts(self) -> Ints:
        """The position at which each part starts, and the one at which the last ends."""
        return np.cumsum([0, *(part.layout.rows for part in self.parts)])

    @cached_property
    def replaced(self) -> Ints:
        """The positions of the rows that are no longer in the table, in ascending order."""
        return np.sort(np.concatenate([part.replaces for part in self.parts]))

    @property
    def file(self) -> Path | None:
        """The Parquet file that holds exactly this table, if there is one."""
        is_plain = len(self.parts) == 1 and len(self.schema) == len(self.names)
        return self.parts[0].path if is_plain and not len(self.replaced) else None

    def with_written(self, names: Iterable[str]) -> list[str]:
        """Return these names, and after them those of their hidden columns."""
        names = list(names)
        return names + [text for text in map(written_name, names) if text in self.schema]

    def row_bytes(self, names: Iterable[str]) -> float:
        """Return the memory that these columns take for an average row."""
        total, rows = 0.0, max(int(self.starts[-1]), 1)
        for name in names:
            if self.schema[name] in (pl.String, pl.Binary):
                size = sum(part.layout.text_bytes.get(name, 0) for part in self.parts) / rows
                total += _VIEW_BYTES + size * (size > _INLINE_BYTES)
            else:
                total += 8
        return total

    def scan(self, names: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return the table as a query that Polars can stream."""
        return self.scan_span(slice(0, int(self.starts[-1])), names)

    def pieces(
        self, names: Sequence[str] | None = None, max_bytes: float = PIECE_BYTES
    ) -> Iterator[pl.DataFrame]:
        """Read the rows in order, in frames of about `max_bytes` at most."""
        return (self.scan_span(span, names).collect() for span in self.spans(names, max_bytes))

    def read(self, start: int, count: int, names: Sequence[str] | None = None) -> pl.DataFrame:
        """Read up to `count` rows from row number `start`."""
        numbers = np.array([min(start, self.info.rows), min(start + count, self.info.rows)])
        first, end = self.positions(numbers).tolist()
        spans = [
            slice(max(span.start, first), min(span.stop, end))
            for span in self.spans(names, PIECE_BYTES)
            if span.start < end and first < span.stop
        ]
        return pl.concat(
            compacted(self.scan_span(span, names).collect()) for span in spans or [slice(0, 0)]
        )

    def every(self, step: int) -> pl.DataFrame:
        """Read the first row, and each `step`-th after it."""
        frames, rows = [self.read(0, 0)], 0
        for piece in self.pieces():
            frames.append(compacted(piece.gather_every(step, offset=-rows % step)))
            rows += piece.height
        return pl.concat(frames, rechunk=True)

    def positions(self, row_numbers: Ints) -> Ints:
        """Return the position of each of these rows."""
        rows_before = self.replaced - np.arange(len(self.replaced))
        return row_numbers + np.searchsorted(rows_before, row_numbers, side="right")

    def count(self, span: slice) -> int:
        """Return the number of rows in a span of positions."""
        return int(span.stop - span.start - len(self._replaced_in(span)))

    def spans(self, names: Sequence[str] | None, max_bytes: float) -> list[slice]:
        """Cut the positions into spans in which these columns take about `max_bytes` at most.

        A large part is cut into row groups or equal shares of them. Small parts are joined.
        """
        names = self.names if names is None else names
        spans: list[slice] = []
        size = 0.0
        for part, offset in zip(self.parts, self.starts.tolist(), strict=False):
            peaks, step = part.layout.peak_bytes, part.layout.group_rows
            row_bytes = sum(8 + peaks.get(name, 0) for name in names)
            while step > 1 and step * row_bytes > max_bytes:
                step = -(-step // 2)
            for start in range(offset, offset + part.layout.rows, step):
                stop = min(start + step, offset + part.layout.rows)
                size += (stop - start) * row_bytes
                if spans and size <= max_bytes and stop - spans[-1].start <= _MAX_PIECE_ROWS:
                    spans[-1] = slice(spans[-1].start, stop)
                else:
                    spans.append(slice(start, stop))
                    size = (stop - start) * row_bytes
        return [span for span in spans if self.count(span)]

    def scan_span(self, span: slice, names: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return a query for the rows in a span of positions, which opens only their parts."""
        names = self.names if names is None else names
        first = int(np.searchsorted(self.starts, span.start, side="right")) - 1
        end = int(np.searchsorted(self.starts, span.stop))
        if span.start == span.stop:
            return pl.LazyFrame(schema={name: self.schema[name] for name in names})
        parts = self.parts[first:end]
        if len(self.parts) == 1 or (len(parts) == 1 and len(self.schema) == len(self.names)):
            rows = parts[0].scan
        else:
            paths = [part.path for part in parts]
            rows = pl.scan_parquet(paths, glob=False, schema=self.schema, missing_columns="insert")
        rows = rows.select(pl.selectors.by_name(names))
        if (span.start, span.stop) != (self.starts[first], self.starts[end]):
            rows = rows.slice(span.start - int(self.starts[first]), span.stop - span.start)
        if len(replaced := self._replaced_in(span)):
            indices = pl.Series(replaced - span.start, dtype=pl.UInt32)
            is_replaced = pl.col(_ROW_INDEX).is_in(indices.implode())
            rows = rows.with_row_index(_ROW_INDEX).filter(~is_replaced).drop(_ROW_INDEX)
        return rows

    def _replaced_in(self, span: slice) -> Ints:
        first, end = np.searchsorted(self.replaced, [span.start, span.stop])
        return self.replaced[first:end]
