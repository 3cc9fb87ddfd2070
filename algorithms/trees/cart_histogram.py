"""The histogram of one column in one CART node: filling it, finding its best cut and clearing it.

A bin has `width` slots. The first holds its weight. The others hold its sum of the centred target,
or its weight of each class that occurs in the node. Only the bins that hold rows are visited, since
most nodes have far fewer rows than there are bins.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel
from algorithms.trees.packed_argmax import NO_CANDIDATE, pack_candidate

# For each code, the four 64-bit words of a 256-bit set that holds only that code.
_BIT_SETS = np.packbits(np.eye(256, dtype=np.uint8), axis=1, bitorder="little").view("<u8")
# With fewer rows than this, collecting their codes is cheaper than looking at every bin.
_FEW_ROWS = 192


class CartWorkspace(NamedTuple):
    """The scratch arrays of one CART tree, which every node and column reuses."""

    columns: Array
    """The columns in the order in which they are tried."""
    amounts: Floats
    """For each row of the node: its weight, and its weight times its centred target."""
    class_slots: Array
    """For each row of the node, the slot of its class in a bin."""
    codes: Array
    """For each row of the node, its bin in the column that is being tried."""
    histogram: Floats
    used_bins: Array
    """The bins that hold rows, in order from position 1. Position 0 is for the missing bin."""
    left_weights: Floats
    """The weight to the left of the cut after each of `used_bins`."""
    class_totals: Floats
    slot_of_class: Array
    slot_totals: Floats
    """The node's total in each slot. `left_totals` is the same to the left of a cut."""
    left_totals: Floats


@kernel(inline=True)
def fill_histogram(work: CartWorkspace, count: int, width: int) -> None:
    """Add the node's `count` gathered rows to the empty histogram."""
    codes, amounts, histogram = work.codes, work.amounts, work.histogram
    if width == 2:
        for position in range(count):
            code = codes[position]
            row_weight, amount = amounts[position, 0], amounts[position, 1]
            histogram[np.uint32(2 * code)] += row_weight
            histogram[np.uint32(2 * code + 1)] += amount
    else:
        for position in range(count):
            code = codes[position]
            row_weight = amounts[position, 0]
            histogram[np.uint64(width * code)] += row_weight
            histogram[np.uint64(width * code + work.class_slots[position])] += row_weight


@kernel(inline=True)
def list_used_bins(work: CartWorkspace, count: int, width: int, missing: int) -> int:
    """Fill `work.used_bins` and return their number. `missing` is the column's last code."""
    used_bins = work.used_bins
    if count < _FEW_ROWS and 4 * count < 3 * missing:
        # The set of the rows' codes stays in four registers.
        a = b = c = d = np.uint64(0)
        for position in range(count):
            code = work.codes[position]
            a, b = a | _BIT_SETS[code, 0], b | _BIT_SETS[code, 1]
            c, d = c | _BIT_SETS[code, 2], d | _BIT_SETS[code, 3]
        listed = _list_bits(b, 64, used_bins, _list_bits(a, 0, used_bins, 0))
        return _list_bits(d, 192, used_bins, _list_bits(c, 128, used_bins, listed))
    used = np.uint64(0)
    for bin in range(missing + 1):
        used_bins[used + np.uint64(1)] = bin
        used += np.uint64(work.histogram[np.uint64(width * bin)] > 0)
    return int(np.int64(used))


@kernel(inline=True)
def _list_bits(bits: np.uint64, lowest_code: int, used_bins: Array, used: int) -> int:
    """Append the codes in one word of a set to `used_bins`, and return their new number.

    It writes four at a time, set or not, so that in a small node the loop's end is predictable.
    """
    while True:
        for _ in range(4):
            used_bins[np.uint64(used + 1)] = lowest_code + np.int64(trailing_zeros(bits))
            used += int(bits != 0)
            bits &= bits - np.uint64(1)
        if not bits:
            return used


@kernel(inline=True)
def clear_histogram(work: CartWorkspace, used: int, width: int) -> None:
    """Zero the `used` bins. Each pass clears two slots, which is all that most histograms have."""
    for slot in range(0, width, 2):
        for position in range(used):
            first = np.uint64(width * work.used_bins[position + 1] + min(slot, width - 2))
            work.histogram[first] = work.histogram[first + np.uint64(1)] = 0


@kernel(inline=True)
def best_regression_cut(
    work: CartWorkspace, first: int, stop: int, total: float, min_weight: float
) -> int:
    """Find the best cut of `used_bins[first:stop]` that leaves `min_weight` on both sides.

    It returns a packed candidate: the gain divided by the node's `total` weight, and the position
    of the last bin on the left. The target is centred, so the two sides' sums are S and -S.
    """
    top, left, left_sum = NO_CANDIDATE, 0.0, 0.0
    for position in range(first, stop - 1):
        code = work.used_bins[np.uint64(position)]
        left += work.histogram[np.uint32(2 * code)]
        left_sum += work.histogram[np.uint32(2 * code + 1)]
        work.left_weights[np.uint64(position)], right = left, total - left
        score = left_sum * left_sum / (left * right)
        top = max(top, pack_candidate(score, position, min(left, right) >= min_weight))
    return top


@kernel(reorder=True, inline=True)
def best_class_cut(
    work: CartWorkspace, first: int, stop: int, width: int, min_weight: float
) -> int:
    """Do what `best_regression_cut` does for three or more classes.

    For each class, S is its weight on the left less the weight that an even spread would put there.
    """
    histogram, totals, left_totals = work.histogram, work.slot_totals, work.left_totals
    top, left, total = NO_CANDIDATE, 0.0, totals[0]
    for slot in range(width):
        left_totals[slot] = 0
    for position in range(first, stop - 1):
        cell = np.uint64(width * work.used_bins[np.uint64(position)])
        left += histogram[cell]
        share, squares = left / total, 0.0
        for slot in range(np.uint64(1), np.uint64(width)):
            left_totals[slot] += histogram[cell + slot]
            squares += (left_totals[slot] - share * totals[slot]) ** 2
        work.left_weights[np.uint64(position)], right = left, total - left
        score = squares / (left * right)
        top = max(top, pack_candidate(score, position, min(left, right) >= min_weight))
    return top
