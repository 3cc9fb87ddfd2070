"""A table that stays in its files: every pass reads it again, a shard at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, TypeVar

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from algorithms import memory
from algorithms.arrays import Array, Ints
from algorithms.features import Features
from algorithms.parallel import distribute_lazily, parallel_imap
from algorithms.preprocessing.tabular import DENSE_LEVELS
from algorithms.rows import Block, Rows, StreamedRows, merge
from service.tables.cells import Input
from service.tables.parquet import compacted
from service.tables.rows.shards import Shards
from service.tables.rows.table import Table
from service.tables.schema import Column, match_name
from service.tables.written import written_name

Result = TypeVar("Result")

# A subset of the rows is loaded if training on it takes no more than this share of the memory.
_LOADED_SHARE = 1 / 16


def working_bytes(columns: list[Column], cell_bytes: dict[str, float]) -> float:
    """Estimate the memory that training takes for a row: its copies, features and scores.

    `cell_bytes` gives the average size of a cell in each column that is read.
    """
    read = [column for column in columns if column.name in cell_bytes]
    categories = [c.distinct for c in read if c.type == "category" and not c.identifier]
    one_hot = sum(min(count, DENSE_LEVELS) for count in categories)
    return 5 * sum(cell_bytes.values()) + 16 * one_hot + 100


class StreamedTable(Table):
    """A subset of a stored table, held as one bit a row that says whether the row belongs to it."""

    def __init__(self, shards: Shards, columns: list[Column], cell_bytes: dict[str, float]) -> None:
        self.columns, self._cache = columns, {}
        self._shards, self._cell_bytes = shards, cell_bytes
        self._names = shards.schema.names()
        self._sizes = shards.sizes
        self._first_rows = np.cumsum([0, *shards.sizes]).tolist()
        self._kept = [np.full(-(-size // 8), 255, np.uint8) for size in shards.sizes]

    @cached_property
    def frame(self) -> pl.DataFrame:  # type: ignore[override]
        purpose = f"Holding {len(self):,} rows at once"
        memory.require(2 * len(self) * sum(self._cell_bytes.values()), purpose, memory.MORE_ROOM)
        frames = list(self.map(lambda part: compacted(part.frame)))
        return pl.concat(frames, rechunk=True) if frames else self._empty()

    def __len__(self) -> int:
        return sum(self._sizes)

    def whole(self) -> Table:
        return Table(self.frame, self.columns)

    def excerpt(self) -> Table:
        return self.sample(max(self._shards.sizes, default=1)).whole()

    def take(self, rows: Ints) -> Table:
        mask = np.zeros(len(self), bool)
        mask[rows] = True
        if (rows[1:] > rows[:-1]).all():
            return self.where(mask)
        return self.where(mask).whole().take(np.unique(rows, return_inverse=True)[1])

    def where(self, mask: Array) -> Table:
        if mask.all():
            return self
        part, pieces = self._copy(), np.split(mask, np.cumsum(self._sizes)[:-1])
        part._sizes = [int(np.count_nonzero(piece)) for piece in pieces]
        part._kept = []
        for bits, piece in zip(self._kept, pieces, strict=True):
            kept = np.unpackbits(bits)
            kept[np.flatnonzero(kept)[: len(piece)]] = piece
            part._kept.append(np.packbits(kept))
        size = len(part) * working_bytes(self.columns, self._cell_bytes)
        return part.whole() if size <= _LOADED_SHARE * memory.budget() else part

    def reading(self, columns: Iterable[Column | Input | str]) -> Table:
        wanted = (column if isinstance(column, str) else column.name for column in columns)
        found = {match_name(name, self._names) for name in wanted}
        if None in found:
            return self  # The refusal may then suggest a column with a similar name.
        found |= {written_name(name) for name in found if name}
        part = self._copy()
        part._names = [name for name in self._names if name in found] or self._names[:1]
        part._cell_bytes = {name: self._cell_bytes[name] for name in part._names}
        return part

    def scan(self) -> pl.LazyFrame:
        def feed(
            names: list[str] | None, condition: pl.Expr | None, *_: Any
        ) -> Iterator[pl.DataFrame]:
            for frame in (self.reading(names) if names else self).map(lambda part: part.frame):
                frame = frame if condition is None else frame.filter(condition)
                yield frame.select(pl.selectors.by_name(names)) if names else frame

        return register_io_source(feed, schema=self._empty().schema)

    def map(self, function: Callable[[Table], Result]) -> Iterator[Result]:
        return parallel_imap(partial(self._apply, function), self._filled)

    def distribute(self, function: Callable[[Table], Result]) -> Iterator[Result]:
        """Do what `map` does, on the cluster if there is one."""
        return distribute_lazily(partial(self._apply, function), self._filled)

    def total(self, statistic: Callable[[Table], Result]) -> Result:
        return reduce(merge, self.distribute(statistic))

    def gather(self, function: Callable[[Table], Array]) -> Array:
        end = 0
        for values in self.map(function):
            if not end:
                gathered = np.empty((len(self), *values.shape[1:]), values.dtype)
            gathered[end : (end := end + len(values))] = values
        return gathered

    def rows(
        self, encode: Callable[[Table], Block], features: Features, validation: Block | None
    ) -> Rows:
        return StreamedRows(partial(self._apply, encode), self._sizes, features, validation)

    @property
    def _filled(self) -> list[int]:
        return np.flatnonzero(self._sizes).tolist()

    def _apply(self, function: Callable[[Table], Result], shard: int) -> Result:
        frame = self._shards.read(shard, self._names)
        if frame.height > self._sizes[shard]:
            frame = frame.filter(np.unpackbits(self._kept[shard], count=frame.height).view(bool))
        return function(Table(frame, self.columns, self._first_rows[shard]))

    def _empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema={name: self._shards.schema[name] for name in self._names})

    def _copy(self) -> "StreamedTable":
        other = copy.copy(self)
        vars(other).pop("frame", None)
        return other
