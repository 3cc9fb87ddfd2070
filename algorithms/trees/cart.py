"""The CART grower: depth first, taking the split that most lowers squared error or Gini impurity.

Both impurities fall by Σ S²/W over the two sides, less the same for the parent, where W is a side's
weight and S its weighted sum of the target, or of each class's indicator. Two classes need only one
indicator, so a node with only two classes left is split as a regression would be.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel
from algorithms.trees.binning import MAX_BINS, BinnedRows, threshold_between
from algorithms.trees.cart_histogram import (
    CartWorkspace,
    best_class_cut,
    best_regression_cut,
    clear_histogram,
    fill_histogram,
    list_used_bins,
)
from algorithms.trees.nodes import GROWING_NODE, init_leaf
from algorithms.trees.packed_argmax import unpack_position, unpack_score
from algorithms.trees.partition import partition
from algorithms.trees.sampling import draw_without_replacement

MIXED = -1.0
"""The `value` of a node that holds several classes. Any other node's is its class or its mean."""

# In a node with fewer rows, one column often splits them perfectly and the rest need not be tried.
_TINY_NODE_ROWS = 16
# A gain must exceed the best by this factor, so that rounding never decides a tie between columns.
_TIE_FACTOR = 1 + 1e-9


class GrowthLimits(NamedTuple):
    """When a node stays a leaf, and how many columns it may choose from."""

    max_depth: int
    min_leaf: int
    min_gain: float
    columns_per_split: int
    min_rows_to_split: int = 2


def grow_cart(
    data: BinnedRows, rows: Array, limits: GrowthLimits, random_state: Array, column_order: Array
) -> Array:
    """Grow one tree and return its nodes.

    Args:
        rows: The rows of `data` to grow on. They are sorted in place, leaf by leaf.
        random_state: Draws each split's columns, unless `limits` allows all of them.
        column_order: The order in which all columns are tried. The first one wins a tie.
    """
    count, width = len(rows), data.classes + 2
    nodes = np.empty(2 * min(count, 1 << min(limits.max_depth, 31)), GROWING_NODE)
    work = CartWorkspace(
        columns=column_order.astype(np.uint32),
        amounts=np.empty((count, 2)),
        class_slots=np.empty(count, np.uint32),
        codes=np.empty(count, np.uint8),
        histogram=np.zeros((MAX_BINS + 1) * width),
        used_bins=np.empty(MAX_BINS + 8, np.uint32),
        left_weights=np.empty(MAX_BINS + 2),
        class_totals=np.zeros(width),
        slot_of_class=np.empty(width, np.uint32),
        slot_totals=np.zeros(width),
        left_totals=np.zeros(width),
    )
    return nodes[: _grow(data, rows, limits, random_state, nodes, work)]


def class_totals(data: BinnedRows, rows: Array, nodes: Array) -> Floats:
    """Return the weight of each class in some `nodes` of a grown tree, as nodes by classes."""
    totals = np.zeros((len(nodes), data.classes))
    _add_class_totals(nodes, rows, data.y, data.weight, totals)
    return totals


@kernel
def _add_class_totals(nodes: Array, rows: Array, y: Floats, weight: Floats, totals: Floats) -> None:
    for at in range(len(nodes)):
        for position in range(nodes[at].start, nodes[at].stop):
            totals[at, int(y[rows[position]])] += weight[rows[position]]


@kernel
def _grow(
    data: BinnedRows,
    rows: Array,
    limits: GrowthLimits,
    random_state: Array,
    nodes: Array,
    work: CartWorkspace,
) -> int:
    """Fill `nodes` as `grow_cart` describes, and return how many are used."""
    codes, bin_counts, classes = data.codes, data.bins.counts, data.classes
    stack, spare_rows = np.empty(len(rows) + 1, np.uint32), np.empty(len(rows), np.uint32)
    init_leaf(nodes, 0, 0, len(rows), 0)
    stack[0], pending, size = 0, 1, 1
    while pending:
        pending -= 1
        at = int(np.int64(stack[pending]))
        node = nodes[at]
        if classes > 2:
            width = _gather_classes(data, rows, nodes, at, work)
        else:
            width = _gather_numbers(data, rows, nodes, at, work)
            node.value = MIXED if classes and width else node.value
        if not width or node.depth >= limits.max_depth:
            continue
        if node.stop - node.start < max(limits.min_rows_to_split, 2 * limits.min_leaf):
            continue
        gain, below, above = find_best_split(
            data, rows, limits, random_state, nodes, at, width, work
        )
        # The Gini impurity of two classes is twice the squared error of one indicator.
        gain = 2 * gain if classes and width == 2 else gain
        if gain < limits.min_gain:
            continue
        node.gain, node.bin, node.child = gain, below, size
        node.threshold = threshold_between(data.bins, node.column, below, above)
        for side in range(2):
            init_leaf(nodes, size + side, 0, 0, node.depth + 1)
            stack[pending + side] = size + 1 - side
        partition(nodes, at, codes, bin_counts, rows, spare_rows)
        size, pending = size + 2, pending + 2
    return size


@kernel(inline=True)
def find_best_split(
    data: BinnedRows,
    rows: Array,
    limits: GrowthLimits,
    random_state: Array,
    nodes: Array,
    at: int,
    width: int,
    work: CartWorkspace,
) -> tuple[float, int, int]:
    """Find the best split of node `at`, whose rows are gathered in `work` for bins of `width`.

    It sets the node's `column` and `missing_right`. It returns the gain, which is -1 if no split is
    allowed, and the used bins just below and just above the cut.
    """
    node, columns, used_bins = nodes[at], work.columns, work.used_bins
    start, count = np.uint64(node.start), node.stop - node.start
    # Rows are counted by weight, in units of the node's mean weight. 1e-12 is just above rounding.
    min_weight = node.weight * ((limits.min_leaf - 0.5) / count if limits.min_leaf > 1 else 1e-12)
    perfect = _squared_error(work, count) if width == 2 and count < _TINY_NODE_ROWS else np.inf
    best, below, above = -1.0, 0, 0
    for tried in range(len(columns)):
        if (tried >= limits.columns_per_split and best >= 0) or best * _TIE_FACTOR > perfect:
            break
        if limits.columns_per_split < len(columns):
            draw_without_replacement(random_state, columns, tried)
        column = columns[tried]
        missing = data.bins.counts[column]
        # The codes are gathered in a pass of their own, so that counting never waits for memory.
        for position in range(count):
            work.codes[position] = data.codes[column, rows[start + np.uint64(position)]]
        fill_histogram(work, count, width)
        used = list_used_bins(work, count, width, missing)
        # The first scan has the missing bin last, so it goes right. A second scan puts it first.
        any_missing = used_bins[used] == missing
        used_bins[0] = missing
        for first in range(1, -1 if any_missing else 0, -1):
            if width == 2:
                top = best_regression_cut(work, first, used + first, node.weight, min_weight)
            else:
                top = best_class_cut(work, first, used + first, width, min_weight)
            gain, cut = unpack_score(top) * node.weight, unpack_position(top)
            if gain > best * _TIE_FACTOR and cut > 0:
                best, below, above = gain, used_bins[cut], used_bins[cut + 1]
                heavier_right = 2 * work.left_weights[cut] < node.weight
                node.column, node.missing_right = column, first if any_missing else heavier_right
        clear_histogram(work, used, width)
    return best, below, above


@kernel(inline=True)
def _gather_numbers(
    data: BinnedRows, rows: Array, nodes: Array, at: int, work: CartWorkspace
) -> int:
    """Fill `work.amounts` for node `at`, and set the node's weight and mean.

    It returns the width of a histogram bin, or 0 if all the node's targets are equal.
    """
    node, y, weight, amounts = nodes[at], data.y, data.weight, work.amounts
    start, count = np.uint64(node.start), node.stop - node.start
    first, total, offset_sum, varied = y[rows[start]], 0.0, 0.0, False
    for position in range(count):
        row = rows[start + np.uint64(position)]
        row_weight, offset = weight[row], y[row] - first
        amounts[position, 0], amounts[position, 1] = row_weight, offset
        total += row_weight
        offset_sum += row_weight * offset
        varied |= offset != 0
    mean = offset_sum / total
    node.weight, node.value = total, first + mean
    if not varied:
        return 0
    for position in range(count):
        amounts[position, 1] = amounts[position, 0] * (amounts[position, 1] - mean)
    return 2


@kernel(inline=True)
def _gather_classes(
    data: BinnedRows, rows: Array, nodes: Array, at: int, work: CartWorkspace
) -> int:
    """Do what `_gather_numbers` does for three or more classes, and give each class its slot."""
    node, y, weight, amounts = nodes[at], data.y, data.weight, work.amounts
    slots, by_class, slot_totals = work.class_slots, work.class_totals, work.slot_totals
    start, count = np.uint64(node.start), node.stop - node.start
    for position in range(count):
        row = rows[start + np.uint64(position)]
        slots[position], amounts[position, 0] = np.uint32(y[row]), weight[row]
        by_class[slots[position]] += weight[row]
    width, total = 1, 0.0
    for code in range(data.classes):
        work.slot_of_class[code], slot_totals[width] = width, by_class[code]
        total += by_class[code]
        width += by_class[code] > 0
        by_class[code] = 0
    node.weight = slot_totals[0] = total
    node.value = y[rows[start]] if width == 2 else MIXED
    if width == 2:
        return 0
    share = slot_totals[1] / total
    for position in range(count):
        slots[position] = work.slot_of_class[slots[position]]
        amounts[position, 1] = amounts[position, 0] * ((slots[position] == 1) - share)
    return 2 if width == 3 else width


@kernel(inline=True)
def _squared_error(work: CartWorkspace, count: int) -> float:
    """Return the squared error of the gathered rows, which is the most that a split can gain."""
    total = 0.0
    for position in range(count):
        total += work.amounts[position, 1] ** 2 / work.amounts[position, 0]
    return total
