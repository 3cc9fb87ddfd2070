"""Dividing a node's rows between its two children."""

import numpy as np

from algorithms.arrays import Array, Ints
from algorithms.compiled import kernel


@kernel(inline=True)
def divide_rows(
    nodes: Array, at: int, codes: Array, bin_counts: Ints, rows: Array, lefts: Array, rights: Array
) -> int:
    """Copy `rows` to `lefts` or `rights` by the split of node `at`, and return how many go left.

    Each row is written to both sides and only one side advances, so no branch is mispredicted.
    Rows keep their order, so that later passes read each column forwards.

    Args:
        codes: The bin of every value, columns by rows.
        bin_counts: Each column's number of bins, which is also its code for a missing value.
        lefts: Room for all of `rows`, as `rights` is. It may be `rows` itself.
    """
    node = nodes[at]
    column, last_left_bin = np.uint32(node.column), node.bin
    missing_left_code = -1 if node.missing_right else bin_counts[column]
    left, right = np.uint64(0), np.uint64(0)
    for position in range(len(rows)):
        row = rows[position]
        code = codes[column, row]
        goes_right = np.uint64((code > last_left_bin) & (code != missing_left_code))
        lefts[left] = rights[right] = row
        left += np.uint64(1) - goes_right
        right += goes_right
    return int(np.int64(left))


@kernel(inline=True)
def partition(
    nodes: Array, at: int, codes: Array, bin_counts: Ints, rows: Array, spare_rows: Array
) -> None:
    """Reorder the rows of node `at` by `divide_rows`, and give each child its range of them."""
    node = nodes[at]
    own = rows[node.start : node.stop]
    middle = node.start + divide_rows(nodes, at, codes, bin_counts, own, own, spare_rows)
    for position in range(node.stop - middle):
        rows[np.uint64(middle + position)] = spare_rows[position]
    first, second = nodes[node.child], nodes[node.child + 1]
    first.start, first.stop, second.start, second.stop = node.start, middle, middle, node.stop
