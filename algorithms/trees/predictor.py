"""Prediction: many rows or trees are walked at once, so that their cache misses overlap."""

import math
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.trees.nodes import MAX_FLOAT

_LANES = 512
# Checking for finished lanes costs about as much as one step.
_STEPS_BETWEEN_CHECKS = 4
# This many cells fit in the second-level cache together with one tree.
_MAX_CELLS = 1 << 15


class EnsembleArrays(NamedTuple):
    """A `TreeEnsemble` as kernels take it. That class and `TargetEncoder` describe the fields."""

    layout: Ints
    tables: Floats
    nodes: Array
    covers: Floats
    roots: Array
    values: Floats
    base: Floats
    divisor: float


@kernel(inline=True)
def column_value(X: Floats, row: int, layout: Ints, tables: Floats, column: int) -> float:
    """Return a row's value in one column of a `TargetEncoder`. It is finite or NaN."""
    value: float = X[row, np.uint32(layout[column, 0])]
    start, levels = layout[column, 1], layout[column, 2]
    if start >= 0:
        cell = start + (int(value) if 0 <= value < levels else levels)
        if layout[column, 3] >= 0:
            other, other_levels = X[row, np.uint32(layout[column, 3])], layout[column, 4]
            cell += (levels + 1) * (int(other) if 0 <= other < other_levels else other_levels)
        value = tables[cell]
    return math.copysign(MAX_FLOAT, value) if abs(value) > MAX_FLOAT else value


@kernel(inline=True)
def fill_cells(
    X: Floats, row: int, layout: Ints, tables: Floats, cells: Floats, first: int
) -> None:
    """Write a row's two cells for each column (see `PACKED_NODE`), starting at `cells[first]`."""
    for column in range(len(layout)):
        value = column_value(X, row, layout, tables, column)
        missing = np.isnan(value)
        cells[np.uint64(first + 2 * column)] = -np.inf if missing else value
        cells[np.uint64(first + 2 * column + 1)] = np.inf if missing else value


@kernel
def predict(X: Floats, ensemble: EnsembleArrays, skipped: Array, outputs: Floats) -> None:
    """Set `outputs` to `base` plus the sum of each row's leaf values divided by `divisor`.

    A lane is one row in one tree. A lone row goes down all trees together, and a large batch goes
    down one tree at a time. `skipped`, rows by trees, marks lanes to leave out, and may be empty.
    """
    layout, tables, nodes, _, roots, values, base, divisor = ensemble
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
            active = trees * rows
            if len(skipped):
                active = 0
                for tree in range(trees):
                    for row in range(rows):
                        for part in range(3):
                            lanes[part, active] = lanes[part, tree * rows + row]
                        active += not skipped[first_row + row, first_tree + tree]
            _descend(nodes, cells, lanes, active)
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
    """Walk the first `count` lanes down to their leaves.

    The first three rows of `lanes` hold each unfinished lane's node, first cell and number. The
    fourth row receives, by lane number, the value row of the leaf that the lane reached.
    """
    while count:
        for _ in range(_STEPS_BETWEEN_CHECKS):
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
