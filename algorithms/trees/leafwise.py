"""The grower for boosting: it always splits the leaf that gains most, using gradient histograms.

With G and H the sums of a side's gradients and hessians, a split gains ½·Σ G²/(H + λ), less the
same for its parent, and a leaf's value is −G/(H + λ).

A split takes three steps, whose tasks the threads share through a `task_board`. Pieces of the
leaf's rows are divided between its children, the pieces are collected, and groups of columns are
searched for the children's own best splits. The tree is the same on any number of threads.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.parallel import parallel_map, thread_count
from algorithms.task_board import NO_TASK, claim, finish, new_board, post
from algorithms.trees.binning import threshold_between
from algorithms.trees.gradient_histogram import (
    COLUMNS_PER_PASS,
    HESSIAN_BITS,
    BinnedColumns,
    best_cut,
    bin_reaching,
    build_histogram,
    quantise,
)
from algorithms.trees.leaf_rows import MIN_LEAF_HESSIAN
from algorithms.trees.nodes import GROWING_NODE, init_leaf
from algorithms.trees.packed_argmax import NO_CANDIDATE, unpack_position, unpack_score
from algorithms.trees.partition import divide_rows
from algorithms.trees.sampling import uniform

# A tree of fewer cells takes less time than waking another thread.
_MIN_CELLS_FOR_THREADS = 100_000
_ROWS_PER_PIECE = 4096
# An idle thread looks for a task this many times, and once more for each row, before it leaves.
_PATIENCE = 50_000

_START, _SEARCH, _DIVIDE, _COLLECT = range(4)
_STATE = np.dtype(
    [
        ("step", np.int64),
        ("size", np.int64),  # The number of nodes. The last two are the newest leaves.
        ("parent", np.int64),  # The node that was split last.
        ("smaller", np.int64),  # Its child with fewer rows or, at first, the root.
        ("gradient_scale", np.float64),  # What `quantise` multiplied by.
        ("hessian_scale", np.float64),
    ]
)


class LeafwiseLimits(NamedTuple):
    """The limits on one tree, and the penalty λ on its leaf values."""

    leaves: int
    max_depth: int
    min_leaf: int
    l2: float
    random_splits: bool = False
    """Whether each column is cut only beside one random row of the node, as in extra trees."""


class _Workspace(NamedTuple):
    """The arrays of one growing tree, which its threads share."""

    board: Ints
    state: Array
    """One record of the type `_STATE`."""
    nodes: Array
    totals: Ints
    """For each node, the sum of its rows' pairs."""
    left_totals: Ints
    """For each leaf, that sum over the left side of its best split."""
    histogram_of: Ints
    """For each leaf, its row in `histograms`."""
    histograms: Ints
    candidates: Ints
    """For the two newest leaves and each column: its best cut with the missing bin on each side."""
    draws: Floats
    """For those leaves and each column, the share of the hessian at which a random split cuts."""
    rows: Array
    divided_rows: Array
    """The rows that go left and those that go right, each piece's at that piece's own place."""
    left_counts: Ints
    """How many rows go left in all the pieces before each."""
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
        board=new_board(),
        state=np.zeros(1, _STATE),
        nodes=np.empty(max_nodes, GROWING_NODE),
        totals=np.zeros(max_nodes, np.int64),
        left_totals=np.zeros(max_nodes, np.int64),
        histogram_of=np.zeros(max_nodes, np.int64),
        histograms=np.empty((limits.leaves, columns.starts[-1]), np.int64),
        candidates=np.empty((2, width, 2), np.int64),
        draws=np.empty((2, width)),
        rows=rows.copy(),
        divided_rows=np.empty((2, count), np.uint32),
        left_counts=np.zeros(count // _ROWS_PER_PIECE + 2, np.int64),
        pairs=np.empty(len(gradients), np.int64),
        ordered_pairs=np.empty(count, np.int64),
        random_state=random_state,
    )
    threads = min(thread_count(), 1 + count * width // _MIN_CELLS_FOR_THREADS, 1 + width // 2)
    parallel_map(
        lambda thread: _grow(columns, gradients, hessians, limits, work, thread), range(threads)
    )
    return work.nodes[: work.state["size"][0]], work.rows


@kernel
def _grow(
    columns: BinnedColumns,
    gradients: Floats,
    hessians: Floats,
    limits: LeafwiseLimits,
    work: _Workspace,
    thread: int,
) -> None:
    """Do tasks until the tree is grown. Whoever finishes a step plans the next one."""
    state = work.state[0]
    while True:
        task = claim(work.board, thread, _PATIENCE + len(work.rows))
        if task == NO_TASK:
            return
        if state.step == _START:
            _start_root(gradients, hessians, work)
        elif state.step == _SEARCH:
            _search_columns(columns, limits, work, task)
        elif state.step == _DIVIDE:
            _divide_piece(columns, work, task)
        else:
            _collect_piece(work, task)
        if not finish(work.board):
            continue
        if state.step == _SEARCH:
            state.step, tasks = _DIVIDE, _split_best_leaf(columns, limits, work)
        elif state.step == _DIVIDE:
            state.step, tasks = _COLLECT, _place_children(work)
        else:
            state.step, tasks = _SEARCH, _plan_search(columns, limits, work)
        if not tasks:
            _set_values(limits, work)
        post(work.board, tasks)


@kernel(inline=True)
def _start_root(gradients: Floats, hessians: Floats, work: _Workspace) -> None:
    state, rows, pairs, total = work.state[0], work.rows, work.pairs, 0
    state.gradient_scale, state.hessian_scale = quantise(gradients, hessians, pairs)
    for position in range(len(rows)):
        pair = work.ordered_pairs[position] = pairs[rows[position]]
        total += pair
    init_leaf(work.nodes, 0, 0, len(rows), 0)
    work.totals[0], state.size = total, 1


@kernel(inline=True)
def _plan_search(columns: BinnedColumns, limits: LeafwiseLimits, work: _Workspace) -> int:
    """Draw any random splits, and return the number of groups of columns: 0 if the tree is full."""
    size, width = work.state[0].size, len(columns.used)
    if size == len(work.nodes):
        return 0
    work.histogram_of[work.state[0].smaller] = size // 2
    for new in range(max(size - 2, 0), size):
        if limits.random_splits and _may_split(work.nodes, new, limits):
            for position in range(width):
                if columns.bins.counts[columns.used[position]] > 2:
                    work.draws[new % 2, position] = uniform(work.random_state)
    return -(-width // COLUMNS_PER_PASS)


@kernel(inline=True)
def _may_split(nodes: Array, at: int, limits: LeafwiseLimits) -> bool:
    node = nodes[at]
    return bool(node.depth < limits.max_depth and node.stop - node.start >= 2 * limits.min_leaf)


@kernel(inline=True)
def _search_columns(
    columns: BinnedColumns, limits: LeafwiseLimits, work: _Workspace, group: int
) -> None:
    """Fill the newest leaves' histograms and `candidates` for one group of columns."""
    state, starts, first = work.state[0], columns.starts, group * COLUMNS_PER_PASS
    stop, at = min(first + COLUMNS_PER_PASS, len(columns.used)), state.smaller
    built, own = work.histograms[work.histogram_of[at]], work.nodes[at]
    rows, pairs = work.rows[own.start : own.stop], work.ordered_pairs[own.start : own.stop]
    build_histogram(columns, first, stop, rows, pairs, built)
    if at:
        # The sibling inherited the parent's histogram.
        inherited = work.histograms[work.histogram_of[at + 1 if at % 2 else at - 1]]
        for cell in range(np.uint64(starts[first]), np.uint64(starts[stop])):
            inherited[cell] -= built[cell]
    for new in range(max(state.size - 2, 0), state.size):
        if not _may_split(work.nodes, new, limits):
            continue
        total, count = work.totals[new], work.nodes[new].stop - work.nodes[new].start
        # Bins hold no row counts, so a side's rows are estimated from its share of the hessian.
        floor = (limits.min_leaf - 0.5) / count * (total & HESSIAN_BITS)
        min_hessian = np.floor(max(floor, MIN_LEAF_HESSIAN * state.hessian_scale)) + 1
        l2 = limits.l2 * state.hessian_scale
        for position in range(first, stop):
            column, found = columns.used[position], work.candidates[new % 2, position]
            cumulative = work.histograms[work.histogram_of[new]][starts[position] :]
            size = int(np.int64(columns.bins.counts[column]))
            missing, direction, cuts = cumulative[size], columns.directions[column], (0, size)
            if limits.random_splits and size > 2:
                drawn = work.draws[new % 2, position] * ((total - missing) & HESSIAN_BITS)
                middle = bin_reaching(cumulative, size, drawn)
                cuts = max(middle - 1, 0), middle + 1
            found[1] = NO_CANDIDATE
            for goes_left in range(2 if missing else 1):
                extra = missing * goes_left
                found[goes_left] = best_cut(
                    cumulative, cuts, extra, total, min_hessian, l2, direction
                )


@kernel(inline=True)
def find_best_split(columns: BinnedColumns, l2: float, work: _Workspace, at: int) -> None:
    """Record the best of the `candidates` of leaf `at` in its node. With none, the gain stays 0."""
    node, total, state = work.nodes[at], work.totals[at], work.state[0]
    histogram, hessian = work.histograms[work.histogram_of[at]], total & HESSIAN_BITS
    unsplit = float(total >> 32) ** 2 / (hessian + l2 * state.hessian_scale)
    best = unsplit * (1 + 1e-6)  # A smaller gain could come from rounding alone.
    for position in range(len(columns.used)):
        for missing_left in range(2):
            top = work.candidates[at % 2, position, missing_left]
            if unpack_score(top) > best:
                best = unpack_score(top) * (1 + 1e-12)
                node.column, node.bin = columns.used[position], unpack_position(top)
                missing = histogram[columns.starts[position + 1] - 1]
                left = missing * missing_left + histogram[columns.starts[position] + node.bin]
                heavier_right = 2 * (left & HESSIAN_BITS) < hessian
                node.missing_right = not missing_left if missing else heavier_right
                gain = (best - unsplit) * state.hessian_scale / state.gradient_scale
                node.gain, work.left_totals[at] = gain / state.gradient_scale / 2, left


@kernel(inline=True)
def _split_best_leaf(columns: BinnedColumns, limits: LeafwiseLimits, work: _Workspace) -> int:
    """Give the leaf that gains most two children. Return its number of pieces: 0 if none gains."""
    state, nodes = work.state[0], work.nodes
    size, best, best_gain = state.size, 0, 0.0
    for leaf in range(size):
        if leaf >= size - 2 and _may_split(nodes, leaf, limits):
            find_best_split(columns, limits.l2, work, leaf)
        if nodes[leaf].child == 0 and nodes[leaf].gain > best_gain:
            best, best_gain = leaf, nodes[leaf].gain
    if not best_gain:
        return 0
    parent = nodes[best]
    parent.child, state.parent, state.size = size, best, size + 2
    parent.threshold = threshold_between(columns.bins, parent.column, parent.bin, parent.bin + 1)
    for child in range(size, size + 2):
        init_leaf(nodes, child, parent.start, parent.stop, parent.depth + 1)
        work.histogram_of[child] = work.histogram_of[best]
    work.totals[size] = work.left_totals[best]
    work.totals[size + 1] = work.totals[best] - work.left_totals[best]
    return _piece_count(work)


@kernel(inline=True)
def _piece_count(work: _Workspace) -> int:
    parent = work.nodes[work.state[0].parent]
    return int(-((parent.start - parent.stop) // _ROWS_PER_PIECE))


@kernel(inline=True)
def _divide_piece(columns: BinnedColumns, work: _Workspace, piece: int) -> None:
    at = work.state[0].parent
    start = work.nodes[at].start + piece * _ROWS_PER_PIECE
    rows = work.rows[start : min(start + _ROWS_PER_PIECE, work.nodes[at].stop)]
    lefts, rights = work.divided_rows[0][start:], work.divided_rows[1][start:]
    work.left_counts[piece + 1] = divide_rows(
        work.nodes, at, columns.codes, columns.bins.counts, rows, lefts, rights
    )


@kernel(inline=True)
def _place_children(work: _Workspace) -> int:
    """Give the newest leaves their ranges of rows, and return the number of pieces to collect."""
    state, pieces = work.state[0], _piece_count(work)
    for piece in range(pieces):
        work.left_counts[piece + 1] += work.left_counts[piece]
    left, right = work.nodes[state.size - 2], work.nodes[state.size - 1]
    left.stop = right.start = left.start + work.left_counts[pieces]
    state.smaller = state.size - 2 + (2 * left.stop > left.start + right.stop)
    return pieces


@kernel(inline=True)
def _collect_piece(work: _Workspace, piece: int) -> None:
    """Move a piece's divided rows into each child's range, with the pairs of the smaller child."""
    state, counts, earlier = work.state[0], work.left_counts, piece * _ROWS_PER_PIECE
    start, stop = work.nodes[state.parent].start + earlier, work.nodes[state.parent].stop
    before, count = counts[piece], counts[piece + 1] - counts[piece]
    for side in range(2):
        child, divided = state.size - 2 + side, work.divided_rows[side][start:]
        place = work.nodes[child].start + before
        rows, pairs = work.rows[place:], work.ordered_pairs[place:]
        for position in range(count):
            rows[position] = divided[position]
        for position in range(count if child == state.smaller else 0):
            pairs[position] = work.pairs[divided[position]]
        before, count = earlier - before, min(_ROWS_PER_PIECE, stop - start) - count


@kernel(inline=True)
def _set_values(limits: LeafwiseLimits, work: _Workspace) -> None:
    state = work.state[0]
    for at in range(state.size):
        node, total = work.nodes[at], work.totals[at]
        gradient = (total >> 32) / state.gradient_scale
        node.weight = node.stop - node.start
        node.value = -gradient / ((total & HESSIAN_BITS) / state.hessian_scale + limits.l2)
