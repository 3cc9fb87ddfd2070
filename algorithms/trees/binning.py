"""Cutting each column into at most 255 bins, so that splits are found by counting, not sorting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.parallel import chunks, parallel_map
from algorithms.trees.nodes import MAX_FLOAT

MAX_BINS = 255
_CELLS_PER_TASK = 1 << 16


class Bins(NamedTuple):
    """The bins of each column. A value's code is the number of its bin."""

    counts: Ints
    """How many bins each column has. This is also the column's code for a missing value."""
    low: Floats
    """The smallest training value in each bin, as columns by bins. `high` has the largest."""
    high: Floats

    def take(self, columns: slice | Ints) -> "Bins":
        return Bins(self.counts[columns], self.low[columns], self.high[columns])


class BinnedRows(NamedTuple):
    """Rows in the form that the growers take."""

    bins: Bins
    codes: Array
    """The bin of every value, as columns by rows."""
    y: Floats
    """The target, or the code of the class, as float64."""
    weight: Floats
    classes: int
    """The number of classes, or 0 if the target is a number."""


def fit_bins(values: Sequence[Floats]) -> tuple[Bins, Array]:
    """Choose bins for each column of `values`. Return them, and the codes as columns by rows."""
    shape = len(values), MAX_BINS + 1
    bins = Bins(np.zeros(len(values), np.int32), np.zeros(shape), np.zeros(shape))
    return bins, _encode(bins, values, fit=True)


def bin_codes(bins: Bins, values: Sequence[Floats]) -> Array:
    """Return the codes of new rows, such as validation rows, in existing bins."""
    return _encode(bins, values, fit=False)


def _encode(bins: Bins, values: Sequence[Floats], *, fit: bool) -> Array:
    codes = np.empty((len(values), len(values[0])), np.uint8)

    def encode(columns: slice) -> None:
        edges = np.empty(MAX_BINS + 1)
        for at in range(columns.start, columns.stop):
            column = np.clip(values[at], -MAX_FLOAT, MAX_FLOAT)
            if fit:
                bins.counts[at] = _choose_bins(np.sort(column), bins.low[at], bins.high[at])
            _find_bins(column, bins.low[at], bins.high[at], bins.counts[at], edges, codes[at])

    parallel_map(encode, chunks(len(values), 1 + _CELLS_PER_TASK // len(values[0])))
    return codes


@kernel(inline=True)
def midpoint(below: float, above: float) -> float:
    """Return the midpoint, or `below` if the two are so close that it would round to `above`."""
    middle = below / 2 + above / 2
    return middle if below <= middle < above else below


@kernel(inline=True)
def threshold_between(bins: Bins, column: int, below: int, above: int) -> float:
    """Return a threshold that separates two bins of a column. `above` may be the missing bin."""
    if above == bins.counts[column]:
        return MAX_FLOAT
    return midpoint(bins.high[column, below], bins.low[column, above])


@kernel
def _choose_bins(sorted_values: Floats, low: Floats, high: Floats) -> int:
    """Fill `low` and `high` for one column, overwriting `sorted_values`. Return the number of bins.

    Each distinct value gets a bin or, if there are too many, each bin gets an equal mass. Mass
    counts both rows and distance: by rows alone, a sparse region or a long tail would share one
    bin. The cap keeps one common value or one wide gap from using up many bins.
    """
    count = len(sorted_values)
    while count and np.isnan(sorted_values[count - 1]):
        count -= 1
    if not count:
        return 0
    masses = np.empty(count)
    span, cap = sorted_values[count - 1] / 2 - sorted_values[0] / 2, 1 / MAX_BINS
    distinct, run, remaining = 0, 0, 0.0
    for at in range(count):
        run += 1
        if at + 1 == count or sorted_values[at + 1] != sorted_values[at]:
            gap = sorted_values[min(at + 1, count - 1)] / 2 - sorted_values[at] / 2
            masses[distinct] = min(run / count, cap) + (min(gap / span, cap) / 2 if gap else 0)
            remaining += masses[distinct]
            sorted_values[distinct] = sorted_values[at]
            distinct, run = distinct + 1, 0
    size, first, mass = 0, 0, 0.0
    for at in range(distinct):
        mass += masses[at]
        free = MAX_BINS - size
        if distinct - at <= free or (free > 1 and mass * free >= remaining):
            low[size], high[size] = sorted_values[first], sorted_values[at]
            size, first, remaining, mass = size + 1, at + 1, remaining - mass, 0.0
    return size


@kernel
def _find_bins(
    column: Floats, low: Floats, high: Floats, size: int, edges: Floats, codes: Array
) -> None:
    """Fill `codes` by binary search among the column's `size` bins. `edges` is scratch space."""
    for at in range(len(edges)):
        edges[at] = midpoint(high[at], low[at + 1]) if at + 1 < size else np.inf
    # Each step of the search runs over many rows, because the steps for one row would have to wait
    # for one another.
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
