"""Lets a model tell the rows it was fitted on, without holding them."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Self

import numpy as np
import polars as pl

from algorithms.arrays import Array
from algorithms.holdout import bloom
from algorithms.stored import Stored
from service.tables.cells import Input
from service.tables.rows.table import Table

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_EXACT_ROWS = 1_000_000
_FIRST_ROWS = 10_000
_FILTER_BYTES_PER_ROW = 3
_MAX_FILTER_BYTES = 2**26


class Fingerprints(Stored, tag="fingerprints"):
    """Of a 64-bit hash for each row. It is our own, because Polars' changes between releases."""

    count: int
    hashes: Array
    """Of all rows or, if there is a `filter`, of the first ones."""
    filter: Array | None
    """For many rows, a Bloom filter, whose size is bounded."""
    natural_repeats: bool
    """Then an equal row proves nothing, and only the same rows in the same order are known."""

    @classmethod
    def of(cls, table: Table, inputs: Sequence[Input], natural_repeats: bool) -> Self:
        count, first, bits = len(table), [], None
        if count > _EXACT_ROWS:
            bits = np.zeros(min(_FILTER_BYTES_PER_ROW * count, _MAX_FILTER_BYTES), np.uint8)
        for rows, hashes in _hashed_parts(table, inputs):
            first.append(
                hashes[: None if bits is None else max(_FIRST_ROWS - rows.start, 0)].copy()
            )
            if bits is not None:
                bloom.remember(bits, hashes)
        hashes = np.concatenate(first)
        return cls(count=count, hashes=hashes, filter=bits, natural_repeats=natural_repeats)

    @property
    def false_share(self) -> float:
        """The share of new rows that `recognise` takes for known ones. It misses no known row."""
        if self.filter is None or self.natural_repeats:
            return 0.0
        return bloom.false_share(self.filter, self.count)

    def recognise(self, table: Table, inputs: Sequence[Input]) -> Array:
        """For each row of `table`, whether it is one of these."""
        found, ordered, starts_alike = np.ones(len(table), bool), np.sort(self.hashes), True
        for rows, hashes in _hashed_parts(table, inputs):
            starts_alike &= np.array_equal(same := self.hashes[rows], hashes[: len(same)])
            if self.filter is None:
                found[rows] = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
            else:
                bloom.recall(self.filter, hashes, found[rows])
        if self.natural_repeats:
            found[: self.count] = starts_alike and found[: self.count].all()
            found[self.count :] = False
        return found


def _hashed_parts(table: Table, inputs: Sequence[Input]) -> Iterator[tuple[slice, Array]]:
    end = 0
    for hashes in table.reading(inputs).map(lambda part: _hash_rows(part, inputs)):
        yield slice(end, end := end + len(hashes)), hashes


def _mix(hashes: Array, words: Array) -> None:
    hashes ^= words
    hashes *= _MIXER
    hashes ^= hashes >> np.uint64(29)


def _hash_rows(table: Table, inputs: Sequence[Input]) -> Array:
    cells, hashes = table.cells(), np.zeros(len(table), np.uint64)
    for column in inputs:
        _mix(hashes, _words(cells.series(column)))
    # Round numbers differ only in their high bits, and a filter needs all bits to vary.
    _mix(hashes, hashes >> np.uint64(32))
    return hashes


def _words(series: pl.Series) -> Array:
    """Each cell as 64 bits."""
    if series.dtype.is_numeric() or series.dtype.is_temporal() or series.dtype == pl.Boolean:
        return series.to_physical().cast(pl.Float64).fill_null(np.inf).to_numpy().view(np.uint64)
    content = series if series.dtype == pl.Binary else series.cast(pl.String).cast(pl.Binary)
    distinct = content.drop_nulls().unique().sort()
    digests = b"".join(blake2b(value, digest_size=8).digest() for value in distinct)
    words = np.frombuffer(digests + bytes(8), "<u8")
    found = np.where(content.is_null(), len(distinct), distinct.search_sorted(content))
    return words[found]
