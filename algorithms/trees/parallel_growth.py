"""Growing one CART tree on all cores: its top first, then the subtrees below in parallel."""

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.parallel import parallel_map
from algorithms.trees.binning import BinnedRows
from algorithms.trees.cart import GrowthLimits, class_totals, grow_cart
from algorithms.trees.structure import TreeStructure

_MIN_ROWS_FOR_THREADS = 10_000
# A node with less than this share of the rows is grown as a task of its own.
_SUBTREE_SHARE = 1 / 4


def grow_single_tree(
    data: BinnedRows, rows: Ints, limits: GrowthLimits, column_order: Ints
) -> TreeStructure:
    """Grow the CART tree of `rows`. A tie between columns goes to the first in `column_order`."""
    rows = rows.astype(np.uint32)
    grow = _grow if len(rows) < _MIN_ROWS_FOR_THREADS else _grow_in_parallel
    nodes = grow(data, rows, limits, column_order)
    if not data.classes:
        return TreeStructure.of_nodes(nodes, nodes["value"][:, None].copy())
    memory.require(16 * len(nodes) * data.classes, "This tree", "set max_depth or min_leaf")
    totals = class_totals(data, rows, nodes)
    return TreeStructure.of_nodes(nodes, totals / totals.sum(axis=1, keepdims=True))


def root_splits(data: BinnedRows, limits: GrowthLimits) -> tuple[Floats, Floats]:
    """Return each column's best fall in impurity at the root (-1 if none), and its threshold."""

    def stump(column: int) -> tuple[float, float]:
        one, rows = slice(column, column + 1), np.arange(len(data.y), dtype=np.uint32)
        alone = data._replace(bins=data.bins.take(one), codes=data.codes[one])
        root = _grow(alone, rows, limits._replace(max_depth=1, min_gain=0.0), np.arange(1))[0]
        return root["gain"] / root["weight"] if root["child"] else -1, root["threshold"]

    gains, thresholds = np.array(parallel_map(stump, range(len(data.codes)))).T
    return gains, thresholds


def _grow(data: BinnedRows, rows: Array, limits: GrowthLimits, column_order: Ints) -> Array:
    # A single tree tries every column, so the random state is never used.
    return grow_cart(data, rows, limits, np.zeros(1, np.uint64), column_order)


def _grow_in_parallel(
    data: BinnedRows, rows: Array, limits: GrowthLimits, column_order: Ints
) -> Array:
    small = int(len(rows) * _SUBTREE_SHARE)
    top = _grow(data, rows, limits._replace(min_rows_to_split=small), column_order)
    counts = top["stop"] - top["start"]
    unfinished = np.flatnonzero((top["child"] == 0) & (counts < small))
    unfinished = unfinished[np.argsort(-counts[unfinished], kind="stable")].tolist()

    def subtree(leaf: int) -> Array:
        start, stop, depth = top[["start", "stop", "depth"]][leaf].item()
        below = limits._replace(max_depth=limits.max_depth - depth)
        nodes = _grow(data, rows[start:stop], below, column_order)
        nodes["start"] += start
        nodes["stop"] += start
        return nodes

    parts, size = [top], len(top)
    for leaf, nodes in zip(unfinished, parallel_map(subtree, unfinished), strict=True):
        nodes["child"][nodes["child"] > 0] += size - 1
        top[leaf] = nodes[0]
        parts.append(nodes[1:])
        size += len(nodes) - 1
    return np.concatenate(parts)
