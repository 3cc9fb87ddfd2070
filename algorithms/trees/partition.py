"""Dividing a node's rows between its two children."""

import numpy as np

from algorithms.arrays import Array, Ints
from algorithms.compiled import kernel


@kernel
def partition(
    nodes: Array, at: int, codes: Array, bin_counts: Ints, rows: Array, spare_rows: Array
) -> None:
    """Reorder the rows of node `at` by its split, and give each child its range of them.

    Each row is written to both sides and only one side advances, so no branch is mispredicted.
    Rows keep their order, so that later passes read each column forwards.

    Args:
        codes: The bin of every value, columns by rows.
        bin_counts: Each column's number of bins, which is also its code for a missing value.
        spare_rows: Scratch space as long as `rows`.
    """
    node = nodes[at]
    column, last_left_bin = np.uint32(node.column), node.bin
    missing_left_code = -1 if node.missing_right else bin_counts[column]
    left, right = np.uint64(node.start), np.uint64(0)
    for position in range(np.uint64(node.start), np.uint64(node.stop)):
        row = rows[position]
        code = codes[column, row]
        goes_right = np.uint64((code > last_left_bin) & (code != missing_left_code))
        rows[left] = spare_rows[right] = row
        left += np.uint64(1) - goes_right
        right += goes_right
    for position in range(right):
        rows[left + position] = spare_rows[position]
    first, second = nodes[node.child], nodes[node.child + 1]
    first.start, first.stop, second.start, second.stop = node.start, left, left, node.stop
