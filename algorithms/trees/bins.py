"""Columns cut into at most 255 ranges, so that a split is found by counting, not by sorting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.parallel import chunks, parallel_map
from algorithms.trees.nodes import LARGEST

MAX_BINS = 255
_CELLS_PER_TASK = 1 << 16


class Bins(NamedTuple):
    """Each column's bins. The code of a missing value is the column's `sizes`: one past them."""

    sizes: Ints
    low: Floats
    """Columns by bins: the least training value in each."""
    high: Floats


def binned(values: Sequence[Floats]) -> tuple[Bins, Array]:
    """Bins for each column of `values`, and their codes: bytes, columns by rows."""
    shape = len(values), MAX_BINS + 1
    bins = Bins(np.zeros(len(values), np.int32), np.zeros(shape), np.zeros(shape))
    return bins, _encode(bins, values, learn=True)


def codes_of(bins: Bins, values: Sequence[Floats]) -> Array:
    """The codes of other rows than those that the bins were cut for."""
    return _encode(bins, values, learn=False)


def _encode(bins: Bins, values: Sequence[Floats], *, learn: bool) -> Array:
    codes = np.empty((len(values), len(values[0])), np.uint8)

    def encode(columns: slice) -> None:
        edges = np.empty(MAX_BINS + 1)
        for at in range(columns.start, columns.stop):
            column = np.clip(values[at], -LARGEST, LARGEST)
            if learn:
                bins.sizes[at] = _cut(np.sort(column), bins.low[at], bins.high[at])
            _search(column, bins.low[at], bins.high[at], bins.sizes[at], edges, codes[at])

    parallel_map(encode, chunks(len(values), 1 + _CELLS_PER_TASK // len(values[0])))
    return codes


@kernel(inline=True)
def between(below: float, above: float) -> float:
    """The midpoint, or `below` where the two are neighbours and it would round to `above`."""
    middle = below / 2 + above / 2
    return middle if below <= middle < above else below


@kernel(inline=True)
def threshold_between(bins: Bins, column: int, below: int, above: int) -> float:
    """The threshold that parts two bins of a column, the upper of which may be the missing one."""
    if above == bins.sizes[column]:
        return LARGEST
    return between(bins.high[column, below], bins.low[column, above])


@kernel
def _cut(ordered: Floats, low: Floats, high: Floats) -> int:
    """Give each distinct value a bin or, if they are too many, give each bin an equal mass.

    Mass counts both rows and distance. By rows alone, a sparse region or a long tail would share
    one bin. The cap keeps one common value or one wide gap from using up many.
    """
    count = len(ordered)
    while count and np.isnan(ordered[count - 1]):
        count -= 1
    if not count:
        return 0
    masses = np.empty(count)
    span, cap = ordered[count - 1] / 2 - ordered[0] / 2, 1 / MAX_BINS
    distinct, run, remaining = 0, 0, 0.0
    for at in range(count):
        run += 1
        if at + 1 == count or ordered[at + 1] != ordered[at]:
            gap = ordered[min(at + 1, count - 1)] / 2 - ordered[at] / 2
            masses[distinct] = min(run / count, cap) + (min(gap / span, cap) / 2 if gap else 0)
            remaining += masses[distinct]
            ordered[distinct] = ordered[at]
            distinct, run = distinct + 1, 0
    size, first, mass = 0, 0, 0.0
    for at in range(distinct):
        mass += masses[at]
        free = MAX_BINS - size
        if distinct - at <= free or (free > 1 and mass * free >= remaining):
            low[size], high[size] = ordered[first], ordered[at]
            size, first, remaining, mass = size + 1, at + 1, remaining - mass, 0.0
    return size


@kernel
def _search(
    column: Floats, low: Floats, high: Floats, size: int, edges: Floats, codes: Array
) -> None:
    for at in range(len(edges)):
        edges[at] = between(high[at], low[at + 1]) if at + 1 < size else np.inf
    # One halving at a time over many rows: a row's own halvings would wait for one another.
    for start in range(0, len(column), 1024):
        rows = range(np.uint64(start), np.uint64(min(start + 1024, len(column))))
        for row in rows:
            codes[row] = 0
        for shift in range(7, -1, -1):
            step = 1 << shift
            if step < size:
                for row in rows:
                    codes[row] += (column[row] > edges[np.uint8(codes[row] + step - 1)]) << shift
        for row in rows:
            codes[row] = size if np.isnan(column[row]) else codes[row]
