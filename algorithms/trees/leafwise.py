"""The grower for boosting: always split the leaf that gains most, by histograms of slopes.

With G and H the sums of a side's first and second derivatives, a split gains ½·Σ G²/(H + λ), less
the same for its parent, and a leaf answers −G/(H + λ). Each row's two derivatives are rounded into
the halves of one 64-bit integer. A bin then costs one addition, sums do not depend on their order,
and a node's histogram is exactly its parent's less its sibling's, so only the smaller is counted.
Each bin but the missing one also holds those below it, so that all cuts can be scored at once.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.parallel import chunks, parallel_map, thread_count
from algorithms.trees.bids import NO_BID, bid, position_of, score_of
from algorithms.trees.bins import Bins, threshold_between
from algorithms.trees.nodes import DRAFT
from algorithms.trees.partition import begin_node, partition

# What the sizes of all rows' derivatives add up to, leaving room in a half for rounding.
_UNITS = 2.0**30
_LOW_HALF = 0xFFFFFFFF
_MIN_CURVATURE = 1e-3
# A histogram of fewer cells takes less time than waking another thread.
_CELLS_WORTH_THREADS = 400_000
# A node's entries in the ledger: its sums, those of its best left side, and its histogram's place.
_SUMS, _LEFT, _PLACE = 0, 1, 2


class Shape(NamedTuple):
    """The limits on one tree."""

    leaves: int
    max_depth: int
    min_leaf: int
    l2: float


class Units(NamedTuple):
    """How many integer steps make one of each derivative."""

    slope: float
    curvature: float


def histogram_starts(bins: Bins) -> Array:
    """Where each column starts in a histogram, and then its length."""
    return np.append(0, np.cumsum(bins.sizes + 1)).astype(np.uint32)


def grow_leafwise(
    bins: Bins, codes: Array, starts: Array, slopes: Floats, curvatures: Floats, shape: Shape
) -> tuple[Array, Array]:
    """The draft of a tree, and the rows in the order of its leaves."""
    columns, count = codes.shape
    draft = np.empty(2 * shape.leaves - 1, DRAFT)
    ledger = np.zeros((len(draft), 3), np.int64)
    histograms = np.empty((shape.leaves, starts[-1]), np.int64)
    rows, spare = np.arange(count, dtype=np.uint32), np.empty(count, np.uint32)
    pairs, lined_up = np.empty((2, count), np.int64)
    units = Units(*_round_into_pairs(slopes, curvatures, pairs, lined_up, draft, ledger))

    threads = thread_count()
    groups = chunks(columns, 4 * -(-columns // (4 * threads)))
    many_rows = _CELLS_WORTH_THREADS // columns if threads > 1 else count + 1

    def count_columns(group: slice) -> None:
        _count(
            draft, at, ledger, codes, group.start, group.stop, starts, rows, lined_up, histograms
        )

    at, size = 0, 1
    while at >= 0:
        parallel_map(count_columns, groups if count >= many_rows else [slice(0, columns)])
        at, size = _advance(
            draft, at, size, ledger, bins, codes, starts, rows, spare, pairs, lined_up, histograms,
            shape, units, many_rows,
        )  # fmt: skip
    return draft[:size], rows


@kernel(reorder=True)
def _round_into_pairs(
    slopes: Floats, curvatures: Floats, pairs: Ints, lined_up: Ints, draft: Array, ledger: Ints
) -> tuple[float, float]:
    """Round the derivatives, begin the root with them, and return their `Units`."""
    slope_sum, curvature_sum = 1e-280, 1e-280
    for row in range(len(slopes)):
        slope_sum += abs(slopes[row])
        curvature_sum += curvatures[row]
    slope_unit, curvature_unit, total = _UNITS / slope_sum, _UNITS / curvature_sum, 0
    for row in range(len(slopes)):
        slope = np.int64(np.int32(np.rint(slopes[row] * slope_unit)))
        # At least 1, so that a bin with any row in it is not empty.
        curvature = np.int64(np.int32(max(np.rint(curvatures[row] * curvature_unit), 1.0)))
        pairs[row] = lined_up[row] = (slope << 32) + curvature
        total += int((slope << 32) + curvature)
    begin_node(draft, 0, 0, len(slopes), 0)
    ledger[0, _SUMS] = total
    return slope_unit, curvature_unit


@kernel
def _count(
    draft: Array,
    at: int,
    ledger: Ints,
    codes: Array,
    first: int,
    stop: int,
    starts: Array,
    rows: Array,
    lined_up: Ints,
    histograms: Ints,
) -> None:
    """Fill some columns of a node's histogram, four at a time to share the loads of each row."""
    histogram = histograms[ledger[at, _PLACE]]
    stretch = range(np.uint64(draft[at].start), np.uint64(draft[at].stop))
    for cell in range(np.uint64(starts[first]), np.uint64(starts[stop])):
        histogram[cell] = 0
    for column in range(first, stop - 3, 4):
        a, b, c, d = codes[column], codes[column + 1], codes[column + 2], codes[column + 3]
        of_a, of_b = histogram[starts[column] :], histogram[starts[column + 1] :]
        of_c, of_d = histogram[starts[column + 2] :], histogram[starts[column + 3] :]
        for position in stretch:
            row, pair = rows[position], lined_up[position]
            in_a, in_b, in_c, in_d = a[row], b[row], c[row], d[row]
            of_a[in_a] += pair
            of_b[in_b] += pair
            of_c[in_c] += pair
            of_d[in_d] += pair
    for column in range(stop - (stop - first) % 4, stop):
        a, of_a = codes[column], histogram[starts[column] :]
        for position in stretch:
            of_a[a[rows[position]]] += lined_up[position]
    for column in range(first, stop):
        below = 0
        for cell in range(np.uint64(starts[column]), np.uint64(starts[column + 1] - 1)):
            below += histogram[cell]
            histogram[cell] = below


@kernel
def _advance(
    draft: Array,
    at: int,
    size: int,
    ledger: Ints,
    bins: Bins,
    codes: Array,
    starts: Array,
    rows: Array,
    spare: Array,
    pairs: Ints,
    lined_up: Ints,
    histograms: Ints,
    shape: Shape,
    units: Units,
    many_rows: int,
) -> tuple[int, int]:
    """Grow on from node `at`, just counted, until one has `many_rows` to count, or to the end (-1).

    Returns that node and the number of nodes.
    """
    first = int(np.int64(0))  # For a literal number, Numba would compile a callee once more.
    while True:
        if at:
            sibling = at + 1 if at % 2 else at - 1
            whole, part = histograms[ledger[sibling, _PLACE]], histograms[ledger[at, _PLACE]]
            for cell in range(len(whole)):
                whole[cell] -= part[cell]
        for new in range(max(size - 2, 0), size):
            _choose_split(draft, new, ledger, bins.sizes, starts, histograms, shape, units)
        best, most = first - 1, 0.0
        for leaf in range(size):
            if draft[leaf].child == 0 and draft[leaf].gain > most:
                best, most = leaf, draft[leaf].gain
        if best < 0:
            break

        parent = draft[best]
        parent.child = size
        parent.threshold = threshold_between(bins, parent.column, parent.bin, parent.bin + 1)
        for child in range(size, size + 2):
            begin_node(draft, child, 0, 0, parent.depth + 1)
            ledger[child, _PLACE] = ledger[best, _PLACE]
        partition(draft, best, codes, bins.sizes, rows, spare)
        ledger[size, _SUMS] = ledger[best, _LEFT]
        ledger[size + 1, _SUMS] = ledger[best, _SUMS] - ledger[best, _LEFT]
        at = size + (2 * draft[size].stop > parent.start + parent.stop)
        size += 2
        if size == len(draft):
            break
        ledger[at, _PLACE] = size // 2
        for position in range(np.uint64(draft[at].start), np.uint64(draft[at].stop)):
            lined_up[position] = pairs[rows[position]]
        if draft[at].stop - draft[at].start >= many_rows:
            return at, size
        _count(draft, at, ledger, codes, first, len(codes), starts, rows, lined_up, histograms)

    for done in range(size):
        node, sums = draft[done], ledger[done, _SUMS]
        node.weight = node.stop - node.start
        node.value = -(sums >> 32) / units.slope / ((sums & _LOW_HALF) / units.curvature + shape.l2)
    return -1, size


@kernel(reorder=True)
def _choose_split(
    draft: Array,
    at: int,
    ledger: Ints,
    sizes: Ints,
    starts: Array,
    histograms: Ints,
    shape: Shape,
    units: Units,
) -> None:
    """Note a leaf's best split in it. Its gain stays 0 if it has none."""
    node, total, place = draft[at], ledger[at, _SUMS], np.uint64(ledger[at, _PLACE])
    count, curvature = node.stop - node.start, total & _LOW_HALF
    if node.depth >= shape.max_depth or count < 2 * shape.min_leaf:
        return
    # Bins hold no counts: a side's rows are estimated from its share of the curvature.
    floor = max((shape.min_leaf - 0.5) / count * curvature, _MIN_CURVATURE * units.curvature)
    least, l2 = np.floor(floor) + 1, shape.l2 * units.curvature
    unsplit = float(total >> 32) ** 2 / (curvature + l2)
    best = unsplit * (1 + 1e-6)  # Rounding alone can gain less than that.
    for column in range(len(sizes)):
        first, size = np.uint64(starts[column]), np.uint64(sizes[column])
        missing = histograms[place, first + size]
        for missing_left in range(2 if missing else 1):
            extra, top = missing if missing_left else 0, NO_BID
            for code in range(size):
                left = extra + histograms[place, first + code]
                left_slope, below = _halves(left)
                right_slope, above = _halves(total - left)
                allowed = (below >= least) & (above >= least)
                below, above = below + l2, above + l2
                score = (left_slope**2 * above + right_slope**2 * below) / (below * above)
                top = max(top, bid(score, int(np.int64(code)), allowed))
            if score_of(top) > best:
                best, node.column, node.bin = score_of(top) * (1 + 1e-12), column, position_of(top)
                left = ledger[at, _LEFT] = extra + histograms[place, first + np.uint64(node.bin)]
                heavier_right = 2 * (left & _LOW_HALF) < curvature
                node.missing_right = not missing_left if missing else heavier_right
                node.gain = (best - unsplit) * units.curvature / units.slope / units.slope / 2


@kernel(inline=True)
def _halves(pair: int) -> tuple[float, float]:
    """The slope and the curvature. Only 32-bit integers turn into floats several at a time."""
    return float(np.int32(pair >> 32)), float(np.int32(pair))


@kernel
def add_leaves(draft: Array, rows: Array, rate: float, scores: Floats) -> None:
    """Add `rate` times each leaf's value to the scores of its rows."""
    for at in range(len(draft)):
        node = draft[at]
        if node.child == 0:
            step = rate * node.value
            for position in range(np.uint64(node.start), np.uint64(node.stop)):
                scores[rows[position]] += step


@kernel
def route(draft: Array, codes: Array, sizes: Ints, rows: Array, spare: Array) -> None:
    """Give each node its stretch of other `rows` than those that it grew on."""
    draft[0].start, draft[0].stop = 0, len(rows)
    for at in range(len(draft)):
        if draft[at].child:
            partition(draft, at, codes, sizes, rows, spare)
