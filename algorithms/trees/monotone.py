"""Making a tree's output rise or fall with some of its columns.

Each leaf is a box. Two leaves must be in order if a row can get from one to the other by changing
only a monotone column. The leaves' values are moved as little as that allows, which is an isotonic
regression. Bounding whole subtrees instead would also tie leaves that no such change connects.
"""

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel

_SWEEPS = 30


def monotone_values(nodes: Array, values: Floats, directions: Floats) -> Floats:
    """Return the leaf values nearest to `values` that obey each column's direction: 1, -1 or 0."""
    is_leaf = nodes["child"] == 0
    columns, slots = np.unique(nodes["column"], return_inverse=True)
    if not directions[nodes["column"][~is_leaf]].any():
        return values
    order = _ordered_pairs(_boxes(nodes, slots, len(columns))[is_leaf], directions[columns])
    values = values.copy()
    _isotonic(values, nodes["weight"][is_leaf], order)
    return values


@kernel
def _boxes(nodes: Array, slots: Ints, width: int) -> Ints:
    """For each node and column, return the first and last bin, and 1 if it takes missing values.

    `slots` gives each node's column as a number below `width`.
    """
    boxes = np.empty((len(nodes), width, 3), np.int64)
    for column in range(width):
        boxes[0, column, 0], boxes[0, column, 1], boxes[0, column, 2] = 0, 255, 1
    for at in range(len(nodes)):
        node, slot = nodes[at], slots[at]
        for side in range(2 if node.child else 0):
            box = boxes[node.child + side]
            for column in range(width):
                for part in range(3):
                    box[column, part] = boxes[at, column, part]
            if side:
                box[slot, 0] = max(box[slot, 0], node.bin + 1)
            else:
                box[slot, 1] = min(box[slot, 1], node.bin)
            box[slot, 2] &= node.missing_right == side
    return boxes


@kernel
def _ordered_pairs(boxes: Ints, directions: Floats) -> Ints:
    """List the pairs of leaves in which the first one's value may not exceed the second one's."""
    found = []
    for a in range(len(boxes)):
        for b in range(len(boxes)):
            apart, is_below = 0, False
            for column in range(len(directions)):
                ours, theirs = boxes[a, column], boxes[b, column]
                if max(ours[0], theirs[0]) > min(ours[1], theirs[1]) and not ours[2] & theirs[2]:
                    apart += 1
                    have_numbers = ours[0] <= ours[1] and theirs[0] <= theirs[1]
                    is_below = have_numbers and directions[column] * (theirs[0] - ours[0]) > 0
            if apart == 1 and is_below:
                found.append((a, b))
    pairs = np.empty((len(found), 2), np.int64)
    for at in range(len(found)):
        pairs[at, 0], pairs[at, 1] = found[at]
    return pairs


@kernel
def _isotonic(values: Floats, weights: Floats, pairs: Ints) -> None:
    """Put each pair of `values` in order, by Hildreth's method for weighted least squares."""
    multipliers = np.zeros(len(pairs))
    for _ in range(_SWEEPS):
        for at in range(len(pairs)):
            a, b = pairs[at, 0], pairs[at, 1]
            step = max(
                (values[a] - values[b]) / (1 / weights[a] + 1 / weights[b]), -multipliers[at]
            )
            multipliers[at] += step
            values[a] -= step / weights[a]
            values[b] += step / weights[b]
    # The method only converges, so what little disorder is left is removed exactly.
    is_ordered = False
    while not is_ordered:
        is_ordered = True
        for at in range(len(pairs)):
            a, b = pairs[at, 0], pairs[at, 1]
            if values[a] > values[b]:
                values[b], is_ordered = values[a], False
