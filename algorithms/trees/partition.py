"""Parting a node's rows between its children."""

import numpy as np

from algorithms.arrays import Array, Ints
from algorithms.compiled import kernel


@kernel(inline=True)
def begin_node(draft: Array, at: int, start: int, stop: int, depth: int) -> None:
    """Make node `at` a leaf that holds a stretch of the row list."""
    node = draft[at]
    node.start, node.stop, node.depth = start, stop, depth
    node.child = node.column = node.bin = node.missing_right = 0
    node.threshold = node.gain = node.weight = node.value = 0.0


@kernel
def partition(draft: Array, at: int, codes: Array, sizes: Ints, rows: Array, spare: Array) -> None:
    """Part the rows of node `at` by its split, and give its children their stretches.

    Each row is written to both sides and only one side advances, so no branch is mispredicted.
    Rows keep their order, so that later passes read each column forwards.
    """
    node = draft[at]
    column, last = np.uint32(node.column), node.bin
    leftward = -1 if node.missing_right else sizes[column]
    left, right = np.uint64(node.start), np.uint64(0)
    for position in range(np.uint64(node.start), np.uint64(node.stop)):
        row = rows[position]
        code = codes[column, row]
        goes_right = np.uint64((code > last) & (code != leftward))
        rows[left] = spare[right] = row
        left += np.uint64(1) - goes_right
        right += goes_right
    for position in range(right):
        rows[left + position] = spare[position]
    first, second = draft[node.child], draft[node.child + 1]
    first.start, first.stop, second.start, second.stop = node.start, left, left, node.stop
