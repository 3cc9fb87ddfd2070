"""Dividing a node's rows between its two children."""

import numpy as np

from algorithms.arrays import Array, Ints
from algorithms.compiled import kernel


@kernel(inline=True)
def divide_rows(
    nodes: Array, at: int, codes: Array, bin_counts: Ints, rows: Array, spare_rows: Array
) -> int:
    """Put the `rows` that go left at node `at` before the others, and return their number.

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
    left, right = np.uint64(0), np.uint64(0)
    for position in range(len(rows)):
        row = rows[position]
        code = codes[column, row]
        goes_right = np.uint64((code > last_left_bin) & (code != missing_left_code))
        rows[left] = spare_rows[right] = row
        left += np.uint64(1) - goes_right
        right += goes_right
    for position in range(right):
        rows[left + position] = spare_rows[position]
    return int(np.int64(left))


@kernel(inline=True)
def partition(
    nodes: Array, at: int, codes: Array, bin_counts: Ints, rows: Array, spare_rows: Array
) -> None:
    """Reorder the rows of node `at` by `divide_rows`, and give each child its range of them."""
    node = nodes[at]
    own = rows[node.start : node.stop]
    middle = node.start + divide_rows(nodes, at, codes, bin_counts, own, spare_rows)
    first, second = nodes[node.child], nodes[node.child + 1]
    first.start, first.stop, second.start, second.stop = node.start, middle, middle, node.stop
