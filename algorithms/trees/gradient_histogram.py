"""The histograms of boosting: summing gradients and hessians by bin, and scoring a column's cuts.

Each row's gradient and hessian are quantised into the two halves of one 64-bit integer, called a
pair. A bin then costs one addition, sums do not depend on their order, and a node's histogram is
exactly its parent's less its sibling's, so only the smaller sibling's is built. Histograms are
cumulative, except for the missing bin, so that all cuts of a column can be scored at once.
"""

from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.trees.binning import Bins
from algorithms.trees.packed_argmax import NO_CANDIDATE, pack_candidate

HESSIAN_BITS = 0xFFFFFFFF
COLUMNS_PER_PASS = 4
# The quantised hessians, and the gradients' sizes, add up to this: 32 bits with room for rounding.
_QUANTISED_TOTAL = 2.0**30


class BinnedColumns(NamedTuple):
    """The columns that a tree may split on."""

    bins: Bins
    codes: Array
    """The bin of every value, columns by rows."""
    directions: Floats
    """For each column, 1 if the score may only rise with it, -1 if it may only fall, or else 0."""
    used: Array
    """The positions of the columns that this tree may use."""
    starts: Array
    """Where each used column's bins start in a histogram, followed by the histogram's length."""

    @classmethod
    def of(cls, bins: Bins, codes: Array, directions: Floats, used: Ints) -> Self:
        starts = np.zeros(len(used) + 1, np.uint32)
        starts[1:] = (bins.counts[used] + 1).cumsum()
        return cls(bins, codes, directions, used.astype(np.uint32), starts)


@kernel(reorder=True, inline=True)
def quantise(gradients: Floats, hessians: Floats, pairs: Ints) -> tuple[float, float]:
    """Fill `pairs`, and return what the gradients and the hessians were multiplied by."""
    gradient_sum, hessian_sum = 1e-280, 1e-280
    for row in range(len(gradients)):
        gradient_sum += abs(gradients[row])
        hessian_sum += hessians[row]
    gradient_scale, hessian_scale = _QUANTISED_TOTAL / gradient_sum, _QUANTISED_TOTAL / hessian_sum
    for row in range(len(gradients)):
        gradient = np.int64(np.int32(np.rint(gradients[row] * gradient_scale)))
        # A hessian is at least 1, so that a bin with a row in it never looks empty.
        hessian = np.int64(np.int32(max(np.rint(hessians[row] * hessian_scale), 1.0)))
        pairs[row] = (gradient << 32) + hessian
    return gradient_scale, hessian_scale


@kernel(inline=True)
def build_histogram(
    columns: BinnedColumns, first: int, stop: int, rows: Array, pairs: Ints, histogram: Ints
) -> None:
    """Sum the `pairs` of some `rows` into the bins of the used columns from `first` up to `stop`.

    `COLUMNS_PER_PASS` columns are done at a time, to share the loads of each row and its pair.
    """
    _, codes, _, used, starts = columns
    for cell in range(np.uint64(starts[first]), np.uint64(starts[stop])):
        histogram[cell] = 0
    remainder = stop - (stop - first) % COLUMNS_PER_PASS
    for column in range(first, remainder, COLUMNS_PER_PASS):
        a, b = codes[used[column]], codes[used[column + 1]]
        c, d = codes[used[column + 2]], codes[used[column + 3]]
        of_a, of_b = histogram[starts[column] :], histogram[starts[column + 1] :]
        of_c, of_d = histogram[starts[column + 2] :], histogram[starts[column + 3] :]
        for position in range(len(rows)):
            row, pair = rows[position], pairs[position]
            in_a, in_b, in_c, in_d = a[row], b[row], c[row], d[row]
            of_a[in_a] += pair
            of_b[in_b] += pair
            of_c[in_c] += pair
            of_d[in_d] += pair
    for column in range(remainder, stop):
        a, of_a = codes[used[column]], histogram[starts[column] :]
        for position in range(len(rows)):
            of_a[a[rows[position]]] += pairs[position]


@kernel(inline=True)
def accumulate(columns: BinnedColumns, first: int, stop: int, histogram: Ints) -> None:
    """Make the bins of the used columns from `first` up to `stop` cumulative."""
    starts = columns.starts
    for column in range(first, stop):
        below = 0
        for cell in range(np.uint64(starts[column]), np.uint64(starts[column + 1] - 1)):
            below += histogram[cell]
            histogram[cell] = below


@kernel(reorder=True, inline=True)
def best_cut(
    cumulative: Ints,
    cuts: tuple[int, int],
    extra: int,
    total: int,
    min_hessian: float,
    l2: float,
    direction: float,
) -> int:
    """Return the packed candidate with the highest Σ G²/(H + l2) over its two sides.

    Args:
        cumulative: One column's part of a histogram.
        cuts: The range of bins that may be the last on the left.
        extra: The pair of the missing bin if that goes left, or else 0.
        total: The pair of the whole node.
        direction: The column's entry in `BinnedColumns.directions`.
    """
    top = NO_CANDIDATE
    for code in range(np.uint64(cuts[0]), np.uint64(cuts[1])):
        left = extra + cumulative[code]
        left_gradient, below = _unpack_pair(left)
        right_gradient, above = _unpack_pair(total - left)
        allowed = (below >= min_hessian) & (above >= min_hessian)
        below, above = below + l2, above + l2
        allowed &= direction * (left_gradient * above - right_gradient * below) >= 0
        score = (left_gradient**2 * above + right_gradient**2 * below) / (below * above)
        top = max(top, pack_candidate(score, int(np.int64(code)), allowed))
    return top


@kernel(inline=True)
def bin_reaching(cumulative: Ints, size: int, hessian: float) -> int:
    """Find the first of a column's `size` bins at which the cumulative hessian passes `hessian`."""
    low, high = 0, size - 1
    while low < high:
        middle = (low + high) >> 1
        is_passed = (cumulative[middle] & HESSIAN_BITS) > hessian
        low, high = (low, middle) if is_passed else (middle + 1, high)
    return low


@kernel(inline=True)
def _unpack_pair(pair: int) -> tuple[float, float]:
    """Return the gradient and the hessian. Converting 32-bit integers lets the loop vectorise."""
    return float(np.int32(pair >> 32)), float(np.int32(pair))
