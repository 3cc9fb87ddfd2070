"""Lets a model recognise the rows that it was fitted on, without holding them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Self

import numpy as np
import polars as pl

from algorithms.arrays import Array
from algorithms.holdout import bloom
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_EXACT_ROWS = 1_000_000
_FIRST_ROWS = 10_000
_FILTER_BYTES_PER_ROW = 3
_MAX_FILTER_BYTES = 2**26
# Equal rows count as the same rows only if they are this many times more common than chance would
# make them.
_PROOF_RATIO = 10
_NEGLIGIBLE_CHANCE = 1e-4


class Fingerprints(Stored, tag="fingerprints"):
    """A 64-bit hash of each row. The hash is our own, because Polars' changes between releases."""

    count: int
    hashes: Array
    """The hashes of all rows in their order or, if there is a `filter`, of the first rows."""
    filter: Array | None
    """For many rows, a Bloom filter of all their hashes, whose size is bounded."""
    natural_repeats: bool
    """Whether the task knows that equal rows arise by chance."""

    @classmethod
    def of(cls, table: Table, inputs: Sequence[Input], natural_repeats: bool = False) -> Self:
        count, first, bits = len(table), [], None
        if count > _EXACT_ROWS:
            bits = np.zeros(min(_FILTER_BYTES_PER_ROW * count, _MAX_FILTER_BYTES), np.uint8)
        for rows, hashes in _hashed_parts(table, inputs):
            wanted = None if bits is None else max(_FIRST_ROWS - rows.start, 0)
            first.append(hashes[:wanted].copy())
            if bits is not None:
                bloom.remember(bits, hashes)
        hashes = np.concatenate(first)
        return cls(count=count, hashes=hashes, filter=bits, natural_repeats=natural_repeats)

    @property
    def false_share(self) -> float:
        """The false positive rate of the Bloom filter, or 0 if there is no filter."""
        return 0.0 if self.filter is None else bloom.false_share(self.filter, self.count)

    def chance(self) -> float:
        """Estimate the probability that a new row equals one of these, from how often they repeat.

        With all the hashes, this is the Good-Turing estimate: the share of rows that have a twin.
        """
        if self.natural_repeats:
            return 1.0
        if self.filter is not None:
            return min(self.count * self.pair_chance(), 1.0)
        counts = np.unique(self.hashes, return_counts=True)[1]
        return float(counts[counts > 1].sum() / self.count)

    def identify_rows(self) -> bool:
        """Whether rows repeat so seldom that their cells alone identify them."""
        return self.chance() < _NEGLIGIBLE_CHANCE

    def pair_chance(self) -> float:
        """The probability that two of these rows, drawn at random, are equal."""
        counts, rows = np.unique(self.hashes, return_counts=True)[1], len(self.hashes)
        return float(counts @ (counts - 1) / max(rows * (rows - 1), 1))

    def equal_rows(self, table: Table, inputs: Sequence[Input]) -> Array:
        """For each row of `table`, whether its cells equal those of one of these rows."""
        return self._match(table, inputs)[0]

    def same_rows(self, table: Table, inputs: Sequence[Input], min_chance: float = 0) -> Array:
        """For each row of `table`, whether it is shown to be one of these rows.

        Equal cells show that only if far more rows match than would by chance. Otherwise the table
        must start with these very rows, in their order.
        """
        equal, has_same_prefix = self._match(table, inputs)
        if equal.mean() > _PROOF_RATIO * max(self.chance(), min_chance):
            return equal
        equal[: self.count] = has_same_prefix and equal[: self.count].all()
        equal[self.count :] = False
        return equal

    def _match(self, table: Table, inputs: Sequence[Input]) -> tuple[Array, bool]:
        equal, ordered, has_same_prefix = np.ones(len(table), bool), np.sort(self.hashes), True
        for rows, hashes in _hashed_parts(table, inputs):
            has_same_prefix &= np.array_equal(same := self.hashes[rows], hashes[: len(same)])
            if self.filter is None:
                equal[rows] = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
            else:
                bloom.recall(self.filter, hashes, equal[rows])
        return equal, has_same_prefix


class RowKeys(Stored, tag="row_keys"):
    """Fingerprints that also cover the ids and dates that the model does not read.

    They tell a new row from a training row whose inputs and target happen to be the same.
    """

    keys: list[Input]
    fingerprints: Fingerprints

    @classmethod
    def of(cls, table: Table, inputs: Sequence[Input]) -> Self | None:
        """The keys of these rows, or None if the table has no id or date beside `inputs`."""
        read = {input.name for input in inputs}
        keys = [
            Input.of(column)
            for column in table.columns
            if (column.identifier or column.type == "datetime") and column.name not in read
        ]
        if not keys:
            return None
        return cls(keys=keys, fingerprints=Fingerprints.of(table, [*inputs, *keys]))


def training_rows(
    table: Table, inputs: Sequence[Input], cells: Fingerprints, keyed: RowKeys | None
) -> Array:
    """Return a mask of the rows of `table` that are known to be fingerprinted training rows."""
    if keyed:
        # The table may lack the keys, or hold another kind of value under their names.
        with suppress(InvalidError):
            # Ids that count from 1 in every export match whenever two rows happen to be equal.
            return keyed.fingerprints.same_rows(table, [*inputs, *keyed.keys], cells.pair_chance())
    return cells.same_rows(table, inputs)


def _hashed_parts(table: Table, inputs: Sequence[Input]) -> Iterator[tuple[slice, Array]]:
    end = 0
    for hashes in table.reading(inputs).map(lambda part: _hash_rows(part, inputs)):
        yield slice(end, end := end + len(hashes)), hashes


def _mix(hashes: Array, words: Array) -> None:
    hashes ^= words
    hashes *= _HASH_MULTIPLIER
    hashes ^= hashes >> np.uint64(29)


def _hash_rows(table: Table, inputs: Sequence[Input]) -> Array:
    cells, hashes = table.cells(), np.zeros(len(table), np.uint64)
    for column in inputs:
        _mix(hashes, _cell_hashes(cells.series(column)))
    # Round numbers differ only in their high bits, and a filter needs all bits to vary.
    _mix(hashes, hashes >> np.uint64(32))
    return hashes


def _cell_hashes(series: pl.Series) -> Array:
    """Turn each cell into 64 bits."""
    if series.dtype.is_numeric() or series.dtype.is_temporal() or series.dtype == pl.Boolean:
        return series.to_physical().cast(pl.Float64).fill_null(np.inf).to_numpy().view(np.uint64)
    content = series if series.dtype == pl.Binary else series.cast(pl.String).cast(pl.Binary)
    distinct = content.drop_nulls().unique().sort()
    digests = b"".join(blake2b(value, digest_size=8).digest() for value in distinct)
    words = np.frombuffer(digests + bytes(8), "<u8")
    found = np.where(content.is_null(), len(distinct), distinct.search_sorted(content))
    return words[found]
