"""The kernels of an isolation forest: random cuts, and how far a value lies outside its column."""

import math

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.trees.draws import draw_next, uniform
from algorithms.trees.nodes import LARGEST
from algorithms.trees.partition import begin_node
from algorithms.trees.walk import column_value


@kernel
def expected_depth(rows: int) -> float:
    """The mean number of random cuts that isolate one of so many rows."""
    if rows <= 2:
        return max(rows - 1.0, 0.0)
    return 2 * (math.log(rows - 1) + np.euler_gamma) - 2 * (rows - 1) / rows


@kernel
def grow_isolating(
    X: Floats,
    layout: Ints,
    tables: Floats,
    rows: Ints,
    columns: Ints,
    max_depth: int,
    state: Array,
    draft: Array,
    values: Floats,
) -> int:
    """Cut `rows` at random until each is alone, or to `max_depth`; return the number of nodes.

    A node's value is its depth plus the cuts that its rows would still need. A missing value
    follows the larger side, so it is not strange by itself, unless nothing else varies there.
    """
    begin_node(draft, 0, 0, len(rows), 0)
    at, size = 0, 1
    while at < size:
        node = draft[at]
        at += 1
        start, stop = int(np.int64(node.start)), int(np.int64(node.stop))
        node.weight, node.value = stop - start, node.depth + expected_depth(stop - start)
        if stop - start < 2 or node.depth >= max_depth:
            continue
        column, low, high, known = 0, 0.0, 0.0, 0
        for tried in range(len(columns)):
            column, low, high, known = draw_next(state, columns, tried), np.inf, -np.inf, 0
            for position in range(start, stop):
                value = values[position] = column_value(X, rows[position], layout, tables, column)
                if not np.isnan(value):
                    low, high, known = min(low, value), max(high, value), known + 1
            if low < high or 0 < known < stop - start:
                break
        if low < high:
            share, above = uniform(state), 0
            cut = low * (1 - share) + high * share
            node.threshold = cut if low <= cut < high else low
            for position in range(start, stop):
                above += values[position] > node.threshold
            node.missing_right = 2 * above > known
        elif 0 < known < stop - start:
            node.threshold, node.missing_right = LARGEST, 1
        else:
            continue
        middle = start
        for position in range(start, stop):
            value = values[position]
            if not (node.missing_right if np.isnan(value) else value > node.threshold):
                rows[middle], rows[position] = rows[position], rows[middle]
                middle += 1
        node.column, node.child = column, size
        begin_node(draft, size, start, middle, node.depth + 1)
        begin_node(draft, size + 1, middle, stop, node.depth + 1)
        size += 2
    return size


@kernel
def add_remoteness(X: Floats, layout: Ints, tables: Floats, bounds: Floats, scores: Floats) -> None:
    """Add to `scores`, which has one column or one for each, what lying outside `bounds` is worth.

    A row of `bounds` is: the usual range's ends, a scale, and what any excess adds at once. The
    part that depends on distance keeps growing, but never passes 1/4.
    """
    for row in range(len(X)):
        for column in range(len(layout)):
            value = column_value(X, row, layout, tables, column)
            excess = max(bounds[column, 0] - value, value - bounds[column, 1])
            if excess > 0:
                distance = math.log1p(min(excess / bounds[column, 2], LARGEST))
                worth = bounds[column, 3] + distance / (1 + distance) / 4
                scores[row, min(column, scores.shape[1] - 1)] += worth
