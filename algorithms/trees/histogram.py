"""One column's histogram in a CART node: filled, searched for its best cut, and cleared.

A bin has `width` slots: its weight, then its sum of the centred target or its weight of each class.
Only the bins that rows touched are visited, since most nodes have far fewer rows than bins.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel
from algorithms.trees.bids import NO_BID, bid

# For each code, the four words of a 256-bit set that holds it alone.
_MARK = np.packbits(np.eye(256, dtype=np.uint8), axis=1, bitorder="little").view("<u8")


@kernel(inline=True)
def count_rows(
    codes: Array,
    count: int,
    amounts: Floats,
    slots: Array,
    width: int,
    histogram: Floats,
) -> None:
    """Add the gathered rows, which have these `codes` in one column, to its histogram."""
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
            histogram[np.uint64(width * code + slots[position])] += row_weight


@kernel(inline=True)
def list_by_bins(histogram: Floats, width: int, missing: int, touched: Array) -> int:
    """List a column's used bins from `touched[1]`, and count them."""
    used = np.uint64(0)
    for code in range(missing + 1):
        touched[used + np.uint64(1)] = code
        used += np.uint64(histogram[np.uint64(width * code)] > 0)
    return int(np.int64(used))


@kernel(inline=True)
def list_by_rows(codes: Array, count: int, touched: Array) -> int:
    """The same from a set of the rows' codes, which stays in four registers."""
    a = b = c = d = np.uint64(0)
    for position in range(count):
        code = codes[position]
        a, b = a | _MARK[code, 0], b | _MARK[code, 1]
        c, d = c | _MARK[code, 2], d | _MARK[code, 3]
    used = _list_bits(b, 64, touched, _list_bits(a, 0, touched, 0))
    return _list_bits(d, 192, touched, _list_bits(c, 128, touched, used))


@kernel(inline=True)
def _list_bits(bits: np.uint64, lowest: int, touched: Array, used: int) -> int:
    """Four at a time, set or not, so that in a small node the loop's end is never a surprise."""
    while True:
        for _ in range(4):
            touched[np.uint64(used + 1)] = lowest + np.int64(trailing_zeros(bits))
            used += int(bits != 0)
            bits &= bits - np.uint64(1)
        if not bits:
            return used


@kernel(inline=True)
def clear(histogram: Floats, touched: Array, used: int, width: int) -> None:
    """Two slots a pass, which is all that most histograms have."""
    for slot in range(0, width, 2):
        for position in range(used):
            first = np.uint64(width * touched[position + 1] + min(slot, width - 2))
            histogram[first] = histogram[first + np.uint64(1)] = 0


@kernel(inline=True)
def scan_sums(
    histogram: Floats,
    touched: Array,
    first: int,
    stop: int,
    total: float,
    least: float,
    lefts: Floats,
) -> int:
    """The best `bid` for a cut of `touched[first:stop]`: its gain over `total`, its last position.

    `lefts` gets the weight up to each. The target is centred, so the sides' sums are S and -S.
    """
    top, left, moment = NO_BID, 0.0, 0.0
    for position in range(first, stop - 1):
        code = touched[np.uint64(position)]
        left += histogram[np.uint32(2 * code)]
        moment += histogram[np.uint32(2 * code + 1)]
        lefts[np.uint64(position)], right = left, total - left
        top = max(top, bid(moment * moment / (left * right), position, min(left, right) >= least))
    return top


@kernel(reorder=True, inline=True)
def scan_classes(
    histogram: Floats,
    touched: Array,
    first: int,
    stop: int,
    width: int,
    totals: Floats,
    left_sums: Floats,
    least: float,
    lefts: Floats,
) -> int:
    """The same over every class: S is how far a class's weight is from its even share."""
    top, left, total = NO_BID, 0.0, totals[0]
    for slot in range(width):
        left_sums[slot] = 0
    for position in range(first, stop - 1):
        cell = np.uint64(width * touched[np.uint64(position)])
        left += histogram[cell]
        share, squares = left / total, 0.0
        for slot in range(np.uint64(1), np.uint64(width)):
            left_sums[slot] += histogram[cell + slot]
            squares += (left_sums[slot] - share * totals[slot]) ** 2
        lefts[np.uint64(position)], right = left, total - left
        top = max(top, bid(squares / (left * right), position, min(left, right) >= least))
    return top
