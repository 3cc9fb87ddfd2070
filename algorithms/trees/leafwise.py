"""The grower for boosting: it always splits the leaf that gains most, using gradient histograms.

With G and H the sums of a side's gradients and hessians, a split gains ½·Σ G²/(H + λ), less the
same for its parent, and a leaf's value is −G/(H + λ).

Each row's gradient and hessian are quantised into the two halves of one 64-bit integer, called a
pair. A bin then costs one addition, sums do not depend on their order, and a node's histogram is
exactly its parent's less its sibling's, so only the smaller sibling's is built. Histograms are
cumulative, except for the missing bin, so that all cuts of a column can be scored at once.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.parallel import chunks, parallel_map, thread_count
from algorithms.trees.binning import Bins, threshold_between
from algorithms.trees.nodes import GROWING_NODE, init_leaf
from algorithms.trees.packed_argmax import (
    NO_CANDIDATE,
    pack_candidate,
    unpack_position,
    unpack_score,
)
from algorithms.trees.partition import partition
from algorithms.trees.sampling import uniform

# The quantised hessians, and the gradients' sizes, add up to this: 32 bits with room for rounding.
_QUANTISED_TOTAL = 2.0**30
_HESSIAN_BITS = 0xFFFFFFFF
_MIN_LEAF_HESSIAN = 1e-3
# A histogram over fewer cells takes less time than waking another thread.
_MIN_CELLS_FOR_THREADS = 400_000


class LeafwiseLimits(NamedTuple):
    """The limits on one tree, and the penalty λ on its leaf values."""

    leaves: int
    max_depth: int
    min_leaf: int
    l2: float
    random_splits: bool = False
    """Whether each column is cut only beside one random row of the node, as in extra trees."""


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


class _Scales(NamedTuple):
    """What gradients and hessians were multiplied by before they were rounded to integers."""

    gradient: float
    hessian: float


class _Workspace(NamedTuple):
    """The arrays of one growing tree."""

    nodes: Array
    totals: Ints
    """For each node, the sum of its rows' pairs."""
    left_totals: Ints
    """For each leaf, that sum over the left side of its best split."""
    histogram_of: Ints
    """For each leaf, its row in `histograms`."""
    histograms: Ints
    rows: Array
    spare_rows: Array
    pairs: Ints
    ordered_pairs: Ints
    """The pairs in the order of `rows`, for the node whose histogram is built next."""
    random_state: Array


def grow_leafwise(
    columns: BinnedColumns,
    rows: Array,
    gradients: Floats,
    hessians: Floats,
    limits: LeafwiseLimits,
    random_state: Array,
) -> tuple[Array, Array]:
    """Grow one tree on `rows`. Return its nodes, and those rows sorted leaf by leaf."""
    width, count = len(columns.used), len(rows)
    max_nodes = 2 * limits.leaves - 1
    work = _Workspace(
        nodes=np.empty(max_nodes, GROWING_NODE),
        totals=np.zeros(max_nodes, np.int64),
        left_totals=np.zeros(max_nodes, np.int64),
        histogram_of=np.zeros(max_nodes, np.int64),
        histograms=np.empty((limits.leaves, columns.starts[-1]), np.int64),
        rows=rows.copy(),
        spare_rows=np.empty(count, np.uint32),
        pairs=np.empty(len(gradients), np.int64),
        ordered_pairs=np.empty(count, np.int64),
        random_state=random_state,
    )
    scales = _Scales(*_start_root(gradients, hessians, work))

    threads = thread_count()
    groups = chunks(width, 4 * -(-width // (4 * threads)))
    threaded_rows = _MIN_CELLS_FOR_THREADS // width if threads > 1 else count + 1

    def build(group: slice) -> None:
        _build_histogram(columns, work, at, group.start, group.stop)

    at, size = 0, 1
    while at >= 0:
        parallel_map(build, groups if count >= threaded_rows else [slice(0, width)])
        at, size = _grow(columns, work, limits, scales, at, size, threaded_rows)
    return work.nodes[:size], work.rows


@kernel(reorder=True)
def _start_root(gradients: Floats, hessians: Floats, work: _Workspace) -> tuple[float, float]:
    """Quantise the gradients and hessians into pairs, make the root, and return the two scales."""
    rows, pairs, ordered_pairs = work.rows, work.pairs, work.ordered_pairs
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
    total = 0
    for position in range(len(rows)):
        pair = ordered_pairs[position] = pairs[rows[position]]
        total += pair
    init_leaf(work.nodes, 0, 0, len(rows), 0)
    work.totals[0] = total
    return gradient_scale, hessian_scale


@kernel
def _build_histogram(
    columns: BinnedColumns, work: _Workspace, at: int, first: int, stop: int
) -> None:
    """Fill the histogram of node `at` for the used columns from `first` up to `stop`.

    Four columns are done at a time, so that they share the loads of each row and its pair.
    """
    _, codes, _, used, starts = columns
    rows, pairs = work.rows, work.ordered_pairs
    histogram = work.histograms[work.histogram_of[at]]
    positions = range(np.uint64(work.nodes[at].start), np.uint64(work.nodes[at].stop))
    for cell in range(np.uint64(starts[first]), np.uint64(starts[stop])):
        histogram[cell] = 0
    for column in range(first, stop - 3, 4):
        a, b = codes[used[column]], codes[used[column + 1]]
        c, d = codes[used[column + 2]], codes[used[column + 3]]
        of_a, of_b = histogram[starts[column] :], histogram[starts[column + 1] :]
        of_c, of_d = histogram[starts[column + 2] :], histogram[starts[column + 3] :]
        for position in positions:
            row, pair = rows[position], pairs[position]
            in_a, in_b, in_c, in_d = a[row], b[row], c[row], d[row]
            of_a[in_a] += pair
            of_b[in_b] += pair
            of_c[in_c] += pair
            of_d[in_d] += pair
    for column in range(stop - (stop - first) % 4, stop):
        a, of_a = codes[used[column]], histogram[starts[column] :]
        for position in positions:
            of_a[a[rows[position]]] += pairs[position]
    for column in range(first, stop):
        below = 0
        for cell in range(np.uint64(starts[column]), np.uint64(starts[column + 1] - 1)):
            below += histogram[cell]
            histogram[cell] = below


@kernel
def _grow(
    columns: BinnedColumns,
    work: _Workspace,
    limits: LeafwiseLimits,
    scales: _Scales,
    at: int,
    size: int,
    threaded_rows: int,
) -> tuple[int, int]:
    """Go on growing a tree of `size` nodes, in which the histogram of node `at` was just built.

    It pauses at a node with `threaded_rows` rows or more, so that the caller can build that node's
    histogram on several threads. It returns that node, or -1 at the end, and the tree's new size.
    """
    bins, codes = columns.bins, columns.codes
    nodes, totals = work.nodes, work.totals
    histogram_of, histograms = work.histogram_of, work.histograms
    rows, pairs, ordered_pairs = work.rows, work.pairs, work.ordered_pairs
    zero = int(np.int64(0))  # Given a literal 0, Numba would compile the callee once more.
    while True:
        if at:
            # The sibling inherited the parent's histogram.
            sibling = at + 1 if at % 2 else at - 1
            whole, part = histograms[histogram_of[sibling]], histograms[histogram_of[at]]
            for cell in range(len(whole)):
                whole[cell] -= part[cell]
        for new in range(max(size - 2, 0), size):
            find_best_split(columns, work, limits, scales, new)
        best, best_gain = zero - 1, 0.0
        for leaf in range(size):
            if nodes[leaf].child == 0 and nodes[leaf].gain > best_gain:
                best, best_gain = leaf, nodes[leaf].gain
        if best < 0:
            break

        parent = nodes[best]
        parent.child = size
        parent.threshold = threshold_between(bins, parent.column, parent.bin, parent.bin + 1)
        for child in range(size, size + 2):
            init_leaf(nodes, child, 0, 0, parent.depth + 1)
            histogram_of[child] = histogram_of[best]
        partition(nodes, best, codes, bins.counts, rows, work.spare_rows)
        totals[size] = work.left_totals[best]
        totals[size + 1] = totals[best] - totals[size]
        at = size + (2 * nodes[size].stop > parent.start + parent.stop)  # The smaller child.
        size += 2
        if size == len(nodes):
            break
        histogram_of[at] = size // 2
        for position in range(np.uint64(nodes[at].start), np.uint64(nodes[at].stop)):
            ordered_pairs[position] = pairs[rows[position]]
        if nodes[at].stop - nodes[at].start >= threaded_rows:
            return at, size
        _build_histogram(columns, work, at, zero, len(columns.used))

    for done in range(size):
        node, gradient, hessian = nodes[done], totals[done] >> 32, totals[done] & _HESSIAN_BITS
        node.weight = node.stop - node.start
        node.value = -gradient / scales.gradient / (hessian / scales.hessian + limits.l2)
    return -1, size


@kernel(reorder=True, inline=True)
def find_best_split(
    columns: BinnedColumns, work: _Workspace, limits: LeafwiseLimits, scales: _Scales, at: int
) -> None:
    """Record the best split of leaf `at` in its node. The gain stays 0 if no split is allowed."""
    node, total, histograms = work.nodes[at], work.totals[at], work.histograms
    count, hessian = node.stop - node.start, total & _HESSIAN_BITS
    own = np.uint64(work.histogram_of[at])
    if node.depth >= limits.max_depth or count < 2 * limits.min_leaf:
        return
    # Bins hold no row counts, so a side's rows are estimated from its share of the hessian.
    floor = max((limits.min_leaf - 0.5) / count * hessian, _MIN_LEAF_HESSIAN * scales.hessian)
    min_hessian, l2 = np.floor(floor) + 1, limits.l2 * scales.hessian
    unsplit = float(total >> 32) ** 2 / (hessian + l2)
    best = unsplit * (1 + 1e-6)  # A smaller gain could come from rounding alone.
    for position in range(len(columns.used)):
        column = columns.used[position]
        first, size = np.uint64(columns.starts[position]), np.uint64(columns.bins.counts[column])
        missing, direction = histograms[own, first + size], columns.directions[column]
        lowest, stop = np.uint64(0), size
        if limits.random_splits and size > 2:
            drawn = uniform(work.random_state) * ((total - missing) & _HESSIAN_BITS)
            middle = _bin_reaching(histograms, own, first, size, drawn)
            lowest, stop = np.uint64(max(middle - 1, 0)), np.uint64(middle + 1)
        for missing_left in range(2 if missing else 1):
            extra, top = missing if missing_left else 0, NO_CANDIDATE
            for code in range(lowest, stop):
                left = extra + histograms[own, first + code]
                left_gradient, below = _unpack_pair(left)
                right_gradient, above = _unpack_pair(total - left)
                allowed = (below >= min_hessian) & (above >= min_hessian)
                below, above = below + l2, above + l2
                allowed &= direction * (left_gradient * above - right_gradient * below) >= 0
                score = (left_gradient**2 * above + right_gradient**2 * below) / (below * above)
                top = max(top, pack_candidate(score, int(np.int64(code)), allowed))
            if unpack_score(top) > best:
                best = unpack_score(top) * (1 + 1e-12)
                node.column, node.bin = column, unpack_position(top)
                left = work.left_totals[at] = extra + histograms[own, first + np.uint64(node.bin)]
                heavier_right = 2 * (left & _HESSIAN_BITS) < hessian
                node.missing_right = not missing_left if missing else heavier_right
                gain = (best - unsplit) * scales.hessian / scales.gradient / scales.gradient
                node.gain = gain / 2


@kernel(inline=True)
def _bin_reaching(histograms: Ints, own: Any, first: Any, size: Any, hessian: float) -> int:
    """Find the first of a column's `size` bins at which the cumulative hessian passes `hessian`."""
    low, high = 0, int(np.int64(size)) - 1
    while low < high:
        middle = (low + high) >> 1
        is_passed = (histograms[own, first + np.uint64(middle)] & _HESSIAN_BITS) > hessian
        low, high = (low, middle) if is_passed else (middle + 1, high)
    return low


@kernel(inline=True)
def _unpack_pair(pair: int) -> tuple[float, float]:
    """Return the gradient and the hessian. Converting 32-bit integers lets the loop vectorise."""
    return float(np.int32(pair >> 32)), float(np.int32(pair))


@kernel
def add_leaf_values(nodes: Array, rows: Array, values: Floats, scores: Floats) -> None:
    """Add `values`, leaves by outputs, to the `scores`, outputs by rows, of each leaf's rows."""
    for output in range(len(scores)):
        own, leaf = scores[output], 0
        for at in range(len(nodes)):
            node = nodes[at]
            if node.child == 0:
                step, leaf = values[leaf, output], leaf + 1
                for position in range(np.uint64(node.start), np.uint64(node.stop)):
                    own[rows[position]] += step


@kernel(reorder=True)
def newton_steps(
    nodes: Array, rows: Array, gradients: Floats, hessians: Floats, l2: float
) -> Floats:
    """Return −G/(H + l2) as leaves by outputs, given derivatives as outputs by rows."""
    steps = np.empty(((len(nodes) + 1) // 2, len(gradients)))
    for output in range(len(gradients)):
        own_gradients, own_hessians, leaf = gradients[output], hessians[output], 0
        for at in range(len(nodes)):
            node, gradient, hessian = nodes[at], 0.0, 0.0
            if node.child == 0:
                for position in range(np.uint64(node.start), np.uint64(node.stop)):
                    gradient += own_gradients[rows[position]]
                    hessian += own_hessians[rows[position]]
                steps[leaf, output] = -gradient / max(hessian + l2, _MIN_LEAF_HESSIAN)
                leaf += 1
    return steps


@kernel
def route_rows(nodes: Array, codes: Array, bin_counts: Ints, rows: Array) -> None:
    """Send other binned `rows` down a grown tree, replacing the range of rows in each node."""
    spare_rows = np.empty(len(rows), np.uint32)
    nodes[0].start, nodes[0].stop = 0, len(rows)
    for at in range(len(nodes)):
        if nodes[at].child:
            partition(nodes, at, codes, bin_counts, rows, spare_rows)
