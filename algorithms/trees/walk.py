"""The predictor: rows step down grown trees, many at once, so that their cache misses overlap."""

import math

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.trees.nodes import LARGEST

_LANES = 512
# Looking for finished lanes costs about as much as a step.
_STEPS_BETWEEN_LOOKS = 4
# The cells of a group of rows share the second-level cache with one tree.
_MAX_CELLS = 1 << 15


@kernel(inline=True)
def column_value(X: Floats, row: int, layout: Ints, tables: Floats, column: int) -> float:
    """A row's value in one of the `Columns`: finite, or NaN."""
    value: float = X[row, np.uint32(layout[column, 0])]
    start, levels = layout[column, 1], layout[column, 2]
    if start >= 0:
        value = tables[start + (int(value) if 0 <= value < levels else levels)]
    return math.copysign(LARGEST, value) if abs(value) > LARGEST else value


@kernel(inline=True)
def fill_cells(
    X: Floats, row: int, layout: Ints, tables: Floats, cells: Floats, first: int
) -> None:
    """Write a row's two cells a column (see `NODE`) from `cells[first]` on."""
    for column in range(len(layout)):
        value = column_value(X, row, layout, tables, column)
        missing = np.isnan(value)
        cells[np.uint64(first + 2 * column)] = -np.inf if missing else value
        cells[np.uint64(first + 2 * column + 1)] = np.inf if missing else value


@kernel
def sum_leaves(
    X: Floats,
    layout: Ints,
    tables: Floats,
    nodes: Array,
    roots: Array,
    values: Floats,
    base: Floats,
    divisor: float,
    skipped: Array,
    outputs: Floats,
) -> None:
    """Set `outputs` to `base` plus the sum of each row's leaves over `divisor`.

    A lane is one row in one tree: a lone row goes down all trees together, a batch down one tree
    at a time. `skipped`, rows by trees, may be empty. Narrow trees take turns over the outputs.
    """
    row_cells, width = 2 * len(layout), values.shape[1]
    group = max(1, min(len(X), _LANES, max(16, _MAX_CELLS // row_cells)))
    cells = np.empty(group * row_cells)
    lanes = np.empty((4, _LANES), np.uint32)
    for first_row in range(0, len(X), group):
        rows = min(group, len(X) - first_row)
        for row in range(rows):
            fill_cells(X, first_row + row, layout, tables, cells, row * row_cells)
            for output in range(len(base)):
                outputs[first_row + row, output] = 0
        first_output = 0
        for first_tree in range(0, len(roots), _LANES // rows):
            trees = min(_LANES // rows, len(roots) - first_tree)
            for tree in range(trees):
                for row in range(rows):
                    lane = np.uint64(tree * rows + row)
                    lanes[0, lane], lanes[1, lane] = roots[first_tree + tree], row * row_cells
                    lanes[2, lane] = lane
            busy = trees * rows
            if len(skipped):
                busy = 0
                for tree in range(trees):
                    for row in range(rows):
                        for part in range(3):
                            lanes[part, busy] = lanes[part, tree * rows + row]
                        busy += not skipped[first_row + row, first_tree + tree]
            _descend(nodes, cells, lanes, busy)
            for tree in range(trees):
                for row in range(rows):
                    if len(skipped) and skipped[first_row + row, first_tree + tree]:
                        continue
                    leaf, at = lanes[3, np.uint64(tree * rows + row)], np.uint64(first_row + row)
                    outputs[at, np.uint64(first_output)] += values[leaf, 0]
                    if width == 2:
                        outputs[at, np.uint64(first_output + 1)] += values[leaf, 1]
                    elif width > 2:
                        for output in range(1, width):
                            outputs[at, np.uint64(first_output + output)] += values[leaf, output]
                first_output = first_output + width if first_output + width < len(base) else 0
        for row in range(first_row, first_row + rows):
            for output in range(len(base)):
                outputs[row, output] = base[output] + outputs[row, output] / divisor


@kernel(inline=True)
def _descend(nodes: Array, cells: Floats, lanes: Array, count: int) -> None:
    """`lanes` holds each lane's node, first cell and number; then, by number, its value row."""
    while count:
        for _ in range(_STEPS_BETWEEN_LOOKS):
            for lane in range(count):
                node = nodes[lanes[0, lane]]
                lanes[0, lane] = node.child + (cells[lanes[1, lane] + node.cell] > node.threshold)
        kept = np.uint64(0)
        for lane in range(count):
            at, first_cell, number = lanes[0, lane], lanes[1, lane], lanes[2, lane]
            child, lanes[3, number] = nodes[at].child, nodes[at].value_row
            lanes[0, kept], lanes[1, kept], lanes[2, kept] = at, first_cell, number
            kept += np.uint64(child != at)
        count = int(np.int64(kept))
