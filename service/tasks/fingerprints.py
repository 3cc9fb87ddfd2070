"""Lets a model tell the rows it was fitted on, without holding them."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Self

import numpy as np
import polars as pl

from algorithms.arrays import Array
from algorithms.stored import Stored
from service.tables.cells import Input
from service.tasks.table import Table

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Fingerprints(Stored):
    """A 64-bit hash for each row. It is our own, because Polars' changes between releases."""

    hashes: Array
    natural_repeats: bool
    """Then an equal row proves nothing, and only the same rows in the same order are known."""

    @classmethod
    def of(cls, table: Table, inputs: Sequence[Input], natural_repeats: bool) -> Self:
        return cls(hashes=_hash_rows(table, inputs), natural_repeats=natural_repeats)

    def recognise(self, table: Table, inputs: Sequence[Input]) -> Array:
        """For each row of `table`, whether it is one of these."""
        hashes = _hash_rows(table, inputs)
        if not self.natural_repeats:
            return np.isin(hashes, self.hashes)
        common = min(len(hashes), len(self.hashes))
        is_same = np.array_equal(hashes[:common], self.hashes[:common])
        return np.arange(len(hashes)) < common * is_same


def _hash_rows(table: Table, inputs: Sequence[Input]) -> Array:
    cells, hashes = table.cells(), np.zeros(len(table), np.uint64)
    for column in inputs:
        hashes ^= _words(cells.series(column))
        hashes *= _MIXER
        hashes ^= hashes >> np.uint64(29)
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
