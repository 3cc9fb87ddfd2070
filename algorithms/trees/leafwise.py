"""The grower for boosting: it always splits the leaf that gains most, using gradient histograms.

With G and H the sums of a side's gradients and hessians, a split gains ½·Σ G²/(H + λ), less the
same for its parent, and a leaf's value is −G/(H + λ).

The rows are cut into shards, about one for each thread, and a shard's rows stay in it as they are
divided among the leaves. So mostly histograms, and not rows, pass between the cores. Each split
takes the steps below, whose tasks the threads share through a `task_board`. Sums are exact, so the
tree is the same on any number of threads.

1. Gather: each shard lines up the pairs of the smaller new leaf.
2. Build: each shard sums them into a histogram, by groups of columns.
3. Search: each group of columns merges those histograms, and scores both new leaves' cuts.
4. Divide: each shard divides the rows of the leaf that gains most between its two children.
"""

import threading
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
    accumulate,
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
# A smaller shard would save less than merging its histograms takes.
_MIN_SHARD_ROWS = 8000
# An idle thread looks for a task this many times, and once more for each row, before it leaves.
_PATIENCE = 50_000

_START, _GATHER, _BUILD, _SEARCH, _DIVIDE = range(5)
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


class RowBuffers(threading.local):
    """The arrays with an entry for each of `count` rows, which a thread reuses from tree to tree.

    For millions of rows, getting new ones from the system takes a good part of a tree's time.
    """

    def __init__(self, count: int) -> None:
        self.rows, self.spare_rows = np.empty((2, count), np.uint32)
        self.pairs, self.ordered_pairs = np.empty((2, count), np.int64)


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
    group_size: int
    """How many columns one task builds or searches."""
    shard_histograms: Ints
    """The histogram being built, for each shard but the first, which uses the leaf's own."""
    ranges: Ints
    """For each shard and node, where its rows start and stop in `rows`."""
    rows: Array
    spare_rows: Array
    """Scratch space for dividing, which at the end receives the rows sorted leaf by leaf."""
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
    buffers: RowBuffers,
) -> tuple[Array, Array]:
    """Grow one tree on `rows`. Return its nodes, and those rows sorted by leaf, in `buffers`."""
    width, count = len(columns.used), len(rows)
    max_nodes = 2 * limits.leaves - 1
    threads = min(thread_count(), 1 + count * width // _MIN_CELLS_FOR_THREADS)
    shards = max(1, min(threads, count // _MIN_SHARD_ROWS))
    buffers.rows[:count] = rows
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
        group_size=COLUMNS_PER_PASS if threads > 1 else width,
        shard_histograms=np.empty((shards - 1, columns.starts[-1]), np.int64),
        ranges=np.empty((shards, max_nodes, 2), np.int64),
        rows=buffers.rows[:count],
        spare_rows=buffers.spare_rows[:count],
        pairs=buffers.pairs,
        ordered_pairs=buffers.ordered_pairs,
        random_state=random_state,
    )
    parallel_map(
        lambda thread: _grow(columns, gradients, hessians, limits, work, thread), range(threads)
    )
    return work.nodes[: work.state["size"][0]], work.spare_rows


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
    state, shards = work.state[0], len(work.ranges)
    groups = -(-len(columns.used) // work.group_size)
    while True:
        task = claim(work.board, thread, _PATIENCE + len(work.rows))
        if task == NO_TASK:
            return
        if state.step == _START:
            _start_root(gradients, hessians, work)
        elif state.step == _GATHER:
            _gather_pairs(work, task)
        elif state.step == _BUILD:
            _build_group(columns, work, task // groups, task % groups)
        elif state.step == _SEARCH:
            _search_group(columns, limits, work, task)
        else:
            _divide_shard(columns, work, task)
        if not finish(work.board):
            continue
        if state.step == _GATHER:
            state.step, tasks = _BUILD, shards * groups
        elif state.step == _BUILD:
            _draw_splits(columns, limits, work)
            state.step, tasks = _SEARCH, groups
        elif state.step == _SEARCH:
            state.step, tasks = _DIVIDE, shards if _split_best_leaf(columns, limits, work) else 0
        else:
            if state.step == _DIVIDE:
                _place_children(work)
            state.step, tasks = _GATHER, shards if state.size < len(work.nodes) else 0
        if not tasks:
            _finish_tree(limits, work)
        post(work.board, tasks)


@kernel(inline=True)
def _start_root(gradients: Floats, hessians: Floats, work: _Workspace) -> None:
    state, rows, shards, total = work.state[0], work.rows, len(work.ranges), 0
    state.gradient_scale, state.hessian_scale = quantise(gradients, hessians, work.pairs)
    for position in range(len(rows)):
        total += work.pairs[rows[position]]
    for shard in range(shards):
        for end in range(2):
            work.ranges[shard, 0, end] = len(rows) * (shard + end) // shards
    init_leaf(work.nodes, 0, 0, len(rows), 0)
    work.totals[0], state.size = total, 1


@kernel(inline=True)
def _gather_pairs(work: _Workspace, shard: int) -> None:
    own = work.ranges[shard, work.state[0].smaller]
    for position in range(np.uint64(own[0]), np.uint64(own[1])):
        work.ordered_pairs[position] = work.pairs[work.rows[position]]


@kernel(inline=True)
def _build_group(columns: BinnedColumns, work: _Workspace, shard: int, group: int) -> None:
    at, first = work.state[0].smaller, group * work.group_size
    own, stop = work.ranges[shard, at], min(first + work.group_size, len(columns.used))
    rows, pairs = work.rows[own[0] : own[1]], work.ordered_pairs[own[0] : own[1]]
    built = work.shard_histograms[shard - 1] if shard else work.histograms[work.histogram_of[at]]
    build_histogram(columns, first, stop, rows, pairs, built)


@kernel(inline=True)
def _draw_splits(columns: BinnedColumns, limits: LeafwiseLimits, work: _Workspace) -> None:
    size = work.state[0].size
    for new in range(max(size - 2, 0), size):
        if limits.random_splits and _may_split(work.nodes, new, limits):
            for position in range(len(columns.used)):
                if columns.bins.counts[columns.used[position]] > 2:
                    work.draws[new % 2, position] = uniform(work.random_state)


@kernel(inline=True)
def _may_split(nodes: Array, at: int, limits: LeafwiseLimits) -> bool:
    node = nodes[at]
    return bool(node.depth < limits.max_depth and node.stop - node.start >= 2 * limits.min_leaf)


@kernel(inline=True)
def _search_group(
    columns: BinnedColumns, limits: LeafwiseLimits, work: _Workspace, group: int
) -> None:
    """Complete the newest leaves' histograms and `candidates` for one group of columns."""
    state, starts, first = work.state[0], columns.starts, group * work.group_size
    stop, at = min(first + work.group_size, len(columns.used)), state.smaller
    built = work.histograms[work.histogram_of[at]]
    cells = range(np.uint64(starts[first]), np.uint64(starts[stop]))
    for shard in range(len(work.shard_histograms)):
        for cell in cells:
            built[cell] += work.shard_histograms[shard, cell]
    accumulate(columns, first, stop, built)
    if at:
        # The sibling inherited the parent's histogram.
        inherited = work.histograms[work.histogram_of[at + 1 if at % 2 else at - 1]]
        for cell in cells:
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
def _split_best_leaf(columns: BinnedColumns, limits: LeafwiseLimits, work: _Workspace) -> bool:
    """Give the leaf that gains most two children, and return whether any leaf gains."""
    state, nodes = work.state[0], work.nodes
    size, best, best_gain = state.size, 0, 0.0
    for leaf in range(size):
        if leaf >= size - 2 and _may_split(nodes, leaf, limits):
            find_best_split(columns, limits.l2, work, leaf)
        if nodes[leaf].child == 0 and nodes[leaf].gain > best_gain:
            best, best_gain = leaf, nodes[leaf].gain
    if not best_gain:
        return False
    parent = nodes[best]
    parent.child, state.parent, state.size = size, best, size + 2
    parent.threshold = threshold_between(columns.bins, parent.column, parent.bin, parent.bin + 1)
    for child in range(size, size + 2):
        init_leaf(nodes, child, parent.start, parent.stop, parent.depth + 1)
        work.histogram_of[child] = work.histogram_of[best]
    work.totals[size] = work.left_totals[best]
    work.totals[size + 1] = work.totals[best] - work.left_totals[best]
    return True


@kernel(inline=True)
def _divide_shard(columns: BinnedColumns, work: _Workspace, shard: int) -> None:
    at, left, ranges = work.state[0].parent, work.state[0].size - 2, work.ranges[shard]
    start, stop = ranges[at, 0], ranges[at, 1]
    rows, spare = work.rows[start:stop], work.spare_rows[start:]
    middle = start + divide_rows(work.nodes, at, columns.codes, columns.bins.counts, rows, spare)
    ranges[left, 0], ranges[left, 1] = start, middle
    ranges[left + 1, 0], ranges[left + 1, 1] = middle, stop


@kernel(inline=True)
def _place_children(work: _Workspace) -> None:
    """Give the newest leaves their ranges among all sorted rows, and the smaller a histogram."""
    state, first = work.state[0], work.state[0].size - 2
    left, right = work.nodes[first], work.nodes[first + 1]
    for shard in range(len(work.ranges)):
        right.start += work.ranges[shard, first, 1] - work.ranges[shard, first, 0]
    left.stop = right.start
    state.smaller = first + (2 * left.stop > left.start + right.stop)
    work.histogram_of[state.smaller] = state.size // 2


@kernel(inline=True)
def _finish_tree(limits: LeafwiseLimits, work: _Workspace) -> None:
    """Set each node's weight and value, and join each leaf's rows from all the shards."""
    state = work.state[0]
    for at in range(state.size):
        node, total = work.nodes[at], work.totals[at]
        gradient = (total >> 32) / state.gradient_scale
        node.weight = node.stop - node.start
        node.value = -gradient / ((total & HESSIAN_BITS) / state.hessian_scale + limits.l2)
        joined = work.spare_rows[node.start :]
        for shard in range(0 if node.child else len(work.ranges)):
            rows = work.rows[work.ranges[shard, at, 0] : work.ranges[shard, at, 1]]
            for position in range(len(rows)):
                joined[position] = rows[position]
            joined = joined[len(rows) :]
