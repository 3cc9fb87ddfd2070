"""The kernels of an isolation forest: random splits, and a penalty for out-of-range values."""

import math

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.trees.nodes import MAX_FLOAT, init_leaf
from algorithms.trees.predictor import column_value
from algorithms.trees.sampling import draw_without_replacement, uniform


@kernel
def expected_depth(rows: int) -> float:
    """Return the mean number of random splits that it takes to isolate one of this many rows."""
    if rows <= 2:
        return max(rows - 1.0, 0.0)
    return 2 * (math.log(rows - 1) + np.euler_gamma) - 2 * (rows - 1) / rows


@kernel
def grow_isolation_tree(
    X: Floats,
    layout: Ints,
    tables: Floats,
    rows: Ints,
    columns: Ints,
    max_depth: int,
    random_state: Array,
    nodes: Array,
) -> int:
    """Split `rows` at random until each is alone or at `max_depth`. Return the number of nodes.

    A node's value is its depth plus the splits that its rows would still need. A missing value
    follows the larger side, so it is not anomalous by itself, unless nothing else varies there.

    Args:
        layout, tables: The arrays of the `TargetEncoder` that gives the columns of `X`.
        columns: The columns to draw from. They are shuffled in place, as are `rows`.
        nodes: Receives the growing nodes.
    """
    values = np.empty(len(rows))
    init_leaf(nodes, 0, 0, len(rows), 0)
    at, size = 0, 1
    while at < size:
        node = nodes[at]
        at += 1
        start, stop = int(np.int64(node.start)), int(np.int64(node.stop))
        node.weight, node.value = stop - start, node.depth + expected_depth(stop - start)
        if stop - start < 2 or node.depth >= max_depth:
            continue
        column, low, high, known = 0, 0.0, 0.0, 0
        for tried in range(len(columns)):
            column = draw_without_replacement(random_state, columns, tried)
            low, high, known = np.inf, -np.inf, 0
            for position in range(start, stop):
                value = values[position] = column_value(X, rows[position], layout, tables, column)
                if not np.isnan(value):
                    low, high, known = min(low, value), max(high, value), known + 1
            if low < high or 0 < known < stop - start:
                break
        if low < high:
            share, above = uniform(random_state), 0
            cut = low * (1 - share) + high * share
            node.threshold = cut if low <= cut < high else low
            for position in range(start, stop):
                above += values[position] > node.threshold
            node.missing_right = 2 * above > known
        elif 0 < known < stop - start:
            node.threshold, node.missing_right = MAX_FLOAT, 1
        else:
            continue
        middle = start
        for position in range(start, stop):
            value = values[position]
            if not (node.missing_right if np.isnan(value) else value > node.threshold):
                rows[middle], rows[position] = rows[position], rows[middle]
                middle += 1
        node.column, node.child = column, size
        init_leaf(nodes, size, start, middle, node.depth + 1)
        init_leaf(nodes, size + 1, middle, stop, node.depth + 1)
        size += 2
    return size


@kernel
def add_range_penalties(
    X: Floats, layout: Ints, tables: Floats, bounds: Floats, scores: Floats
) -> None:
    """Add a penalty to `scores` for each value that lies outside its column's usual range.

    Args:
        layout, tables: The arrays of the `TargetEncoder` that gives the columns of `X`.
        bounds: For each column: the two ends of its range, a scale for distances, and a fixed
            penalty. A further penalty grows with the distance, but never passes 1/4.
        scores: Has one column for the total, or one for each column of `X`.
    """
    for row in range(len(X)):
        for column in range(len(layout)):
            value = column_value(X, row, layout, tables, column)
            excess = max(bounds[column, 0] - value, value - bounds[column, 1])
            if excess > 0:
                distance = math.log1p(min(excess / bounds[column, 2], MAX_FLOAT))
                penalty = bounds[column, 3] + distance / (1 + distance) / 4
                scores[row, min(column, scores.shape[1] - 1)] += penalty
