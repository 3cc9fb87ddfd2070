"""The CART grower: depth first, each split the one that most lowers squared error or Gini impurity.

Both impurities fall by Σ S²/W over the two sides, less the same for the parent, where W is a side's
weight and S its weighted sum of the target, or of each class's indicator. Two classes need only one
indicator, so any node that has two left takes the path of a regression.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel
from algorithms.trees.bids import position_of, score_of
from algorithms.trees.bins import MAX_BINS, Bins, threshold_between
from algorithms.trees.draws import draw_next
from algorithms.trees.histogram import (
    clear,
    count_rows,
    list_by_bins,
    list_by_rows,
    scan_classes,
    scan_sums,
)
from algorithms.trees.nodes import DRAFT
from algorithms.trees.partition import begin_node, partition

MIXED = -1.0
"""The `value` of a node that holds several classes. Otherwise it is the class, or the mean."""

# With fewer rows than this, marking the bins that they touch is cheaper than looking at every bin.
_FEW_ROWS = 192
# With fewer than this, a column often parts them perfectly, and the others need not be tried.
_TINY = 16
# Gains this close are a tie, which the first column keeps, whatever the rounding.
_CLEARLY = 1 + 1e-9


class Limits(NamedTuple):
    """When a node stays a leaf, and how many columns it may choose from."""

    max_depth: int
    min_leaf: int
    min_gain: float
    columns_tried: int
    min_rows: int = 2


class Sample(NamedTuple):
    """Binned training rows. `y` is float64: the target, or the code of one of `classes`."""

    bins: Bins
    codes: Array
    y: Floats
    weight: Floats
    classes: int


def grow_cart(sample: Sample, rows: Array, limits: Limits, state: Array, order: Array) -> Array:
    """The draft of a tree over `rows`, which end up in the order of its leaves.

    When all columns are tried it is in this `order`, and the first keeps a tie.
    """
    count, width = len(rows), sample.classes + 2
    draft = np.empty(2 * min(count, 1 << min(limits.max_depth, 31)), DRAFT)
    size = _grow(
        *sample,
        rows,
        limits,
        state,
        draft,
        order.astype(np.uint32),
        np.empty((3, count + 1), np.uint32),
        np.empty((count, 2)),
        np.zeros((MAX_BINS + 1) * width),
        np.zeros((3, width)),
        np.empty((2, max(width, MAX_BINS + 8)), np.uint32),
        np.empty(MAX_BINS + 2),
        np.empty(count, np.uint8),
    )
    return draft[:size]


def class_weights(sample: Sample, rows: Array, nodes: Array) -> Floats:
    """Nodes by classes: the weight of each class in each of some draft `nodes`."""
    totals = np.zeros((len(nodes), sample.classes))
    _add_classes(nodes, rows, sample.y, sample.weight, totals)
    return totals


@kernel
def _add_classes(nodes: Array, rows: Array, y: Floats, weight: Floats, totals: Floats) -> None:
    for at in range(len(nodes)):
        for position in range(nodes[at].start, nodes[at].stop):
            totals[at, int(y[rows[position]])] += weight[rows[position]]


@kernel
def _grow(
    bins: Bins,
    codes: Array,
    y: Floats,
    weight: Floats,
    classes: int,
    rows: Array,
    limits: Limits,
    state: Array,
    draft: Array,
    columns: Array,
    row_lists: Array,
    amounts: Floats,
    histogram: Floats,
    class_sums: Floats,
    bin_lists: Array,
    lefts: Floats,
    lined_up: Array,
) -> int:
    waiting, spare, slots = row_lists[0], row_lists[1], row_lists[2]
    totals, left_sums, by_class = class_sums[0], class_sums[1], class_sums[2]
    touched, slot_of, sizes = bin_lists[0], bin_lists[1], bins.sizes
    begin_node(draft, 0, 0, len(rows), 0)
    waiting[0], pending, size = 0, 1, 1
    while pending:
        pending -= 1
        at = int(np.int64(waiting[pending]))
        node = draft[at]
        start, count = np.uint64(node.start), node.stop - node.start
        if classes > 2:
            width = _gather_classes(
                draft, at, rows, y, weight, classes, amounts, slots, totals, by_class, slot_of
            )
        else:
            width = _gather_numbers(draft, at, rows, y, weight, amounts)
            node.value = MIXED if classes and width else node.value
        if not width or node.depth >= limits.max_depth:
            continue
        if count < max(limits.min_rows, 2 * limits.min_leaf):
            continue
        # Rows are counted by weight, in units of the node's mean. The floor is above rounding.
        least = node.weight * ((limits.min_leaf - 0.5) / count if limits.min_leaf > 1 else 1e-12)

        perfect = _impurity(amounts, count) if width == 2 and count < _TINY else np.inf
        best, below, above = -1.0, 0, 0
        for tried in range(len(columns)):
            if (tried >= limits.columns_tried and best >= 0) or best * _CLEARLY > perfect:
                break
            if limits.columns_tried < len(columns):
                draw_next(state, columns, tried)
            column = columns[tried]
            missing = sizes[column]
            # A pass of its own, so that the counting never waits for a cache miss.
            for position in range(count):
                lined_up[position] = codes[column, rows[start + np.uint64(position)]]
            count_rows(lined_up, count, amounts, slots, width, histogram)
            if count < _FEW_ROWS and 4 * count < 3 * missing:
                used = list_by_rows(lined_up, count, touched)
            else:
                used = list_by_bins(histogram, width, missing, touched)
            # The missing bin is the last. For a second scan it is put first, to go left.
            any_missing = touched[used] == missing
            touched[0] = missing
            for first in range(1, -1 if any_missing else 0, -1):
                stop = used + first
                if width == 2:
                    top = scan_sums(histogram, touched, first, stop, node.weight, least, lefts)
                else:
                    top = scan_classes(
                        histogram, touched, first, stop, width, totals, left_sums, least, lefts
                    )
                gain, cut = score_of(top) * node.weight, position_of(top)
                if gain > best * _CLEARLY and cut > 0:
                    best, below, above = gain, touched[cut], touched[cut + 1]
                    node.column = column
                    node.missing_right = first if any_missing else 2 * lefts[cut] < node.weight
            clear(histogram, touched, used, width)

        gain = 2 * best if classes and width == 2 else best
        if gain < limits.min_gain:
            continue
        node.gain, node.bin, node.child = gain, below, size
        node.threshold = threshold_between(bins, node.column, below, above)
        for side in range(2):
            begin_node(draft, size + side, 0, 0, node.depth + 1)
            waiting[pending + side] = size + 1 - side
        partition(draft, at, codes, sizes, rows, spare)
        size, pending = size + 2, pending + 2
    return size


@kernel(inline=True)
def _gather_numbers(
    draft: Array, at: int, rows: Array, y: Floats, weight: Floats, amounts: Floats
) -> int:
    """Line up each row's weight and centred target. Return a bin's width, or 0 if all agree."""
    node = draft[at]
    start, count = np.uint64(node.start), node.stop - node.start
    first, total, moment, varied = y[rows[start]], 0.0, 0.0, False
    for position in range(count):
        row = rows[start + np.uint64(position)]
        row_weight, offset = weight[row], y[row] - first
        amounts[position, 0], amounts[position, 1] = row_weight, offset
        total += row_weight
        moment += row_weight * offset
        varied |= offset != 0
    mean = moment / total
    node.weight, node.value = total, first + mean
    if not varied:
        return 0
    for position in range(count):
        amounts[position, 1] = amounts[position, 0] * (amounts[position, 1] - mean)
    return 2


@kernel(inline=True)
def _gather_classes(
    draft: Array,
    at: int,
    rows: Array,
    y: Floats,
    weight: Floats,
    classes: int,
    amounts: Floats,
    slots: Array,
    totals: Floats,
    by_class: Floats,
    slot_of: Array,
) -> int:
    """The same for classes. A bin holds its weight, then that of each class present in the node."""
    node = draft[at]
    start, count = np.uint64(node.start), node.stop - node.start
    for position in range(count):
        row = rows[start + np.uint64(position)]
        slots[position], amounts[position, 0] = np.uint32(y[row]), weight[row]
        by_class[slots[position]] += weight[row]
    width, total = 1, 0.0
    for code in range(classes):
        slot_of[code], totals[width] = width, by_class[code]
        total += by_class[code]
        width += by_class[code] > 0
        by_class[code] = 0
    node.weight = totals[0] = total
    node.value = y[rows[start]] if width == 2 else MIXED
    if width == 2:
        return 0
    share = totals[1] / total
    for position in range(count):
        slots[position] = slot_of[slots[position]]
        amounts[position, 1] = amounts[position, 0] * ((slots[position] == 1) - share)
    return 2 if width == 3 else width


@kernel(inline=True)
def _impurity(amounts: Floats, count: int) -> float:
    """The squared error of the gathered rows: the most that a split can gain."""
    total = 0.0
    for position in range(count):
        total += amounts[position, 1] ** 2 / amounts[position, 0]
    return total
