"""Turning a draft's nodes into those that are walked, and moving them into a grove's table."""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel

# Shares are ratios of covers, so none may be 0.
_MIN_COVER = 1e-30


@kernel
def pack(draft: Array, value_rows: Array, nodes: Array, covers: Floats, gains: Floats) -> None:
    """Fill `nodes` and `covers`, and add up each column's `gains`. Leaves take `value_rows`."""
    leaves = 0
    for at in range(len(draft)):
        old, new = draft[at], nodes[at]
        new.cell = 2 * old.column + old.missing_right
        covers[at] = max(old.weight / draft[0].weight, _MIN_COVER)
        if old.child:
            new.threshold, new.child = old.threshold, old.child
            gains[old.column] += old.gain
        else:
            new.threshold, new.child = np.nan, at
            new.value_row = value_rows[leaves]
            leaves += 1


@kernel
def relocate(nodes: Array, root: int, shared_values: int, earlier_values: int) -> None:
    """Make one tree's nodes count from `root`, and its own values follow those of earlier trees."""
    for at in range(len(nodes)):
        node = nodes[at]
        node.value_row += earlier_values * ((node.child == at) & (node.value_row >= shared_values))
        node.child += root
