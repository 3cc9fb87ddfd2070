"""The two record types of a node: a large one while its tree grows, and 16 bytes afterwards."""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel

MAX_FLOAT = float(np.finfo(np.float64).max)
"""Values are clipped to this, which leaves the infinities free to stand for a missing value."""

GROWING_NODE = np.dtype(
    [
        ("threshold", np.float64),  # Larger values go to the right child.
        ("gain", np.float64),
        ("weight", np.float64),
        ("value", np.float64),
        ("child", np.int32),  # The left child, which the right one follows. It is 0 in a leaf.
        ("column", np.int32),
        ("start", np.int32),  # The node holds `rows[start:stop]` of the grower's row list.
        ("stop", np.int32),
        ("depth", np.int32),
        ("bin", np.int16),  # The last bin that goes to the left child.
        ("missing_right", np.int16),
    ]
)

PACKED_NODE = np.dtype(
    {
        "names": ["threshold", "value_row", "child", "cell"],
        "formats": [np.float64, np.uint32, np.uint32, np.uint32],
        "offsets": [0, 0, 8, 12],
    }
)
"""The stored form, in which a row steps to `child + (cells[cell] > threshold)` with no branch.

A row has two cells for each column. They differ only for a missing value, which is -∞ in the first
and +∞ in the second. A leaf is its own child, and its threshold is a NaN, which nothing exceeds.
The spare bits of that NaN hold `value_row`, the leaf's row in the table of values.
"""

# Explanations divide one cover by another, so none may be 0.
_MIN_COVER = 1e-30


@kernel(inline=True)
def init_leaf(nodes: Array, at: int, start: int, stop: int, depth: int) -> None:
    """Make the growing node `at` a leaf that holds `rows[start:stop]`."""
    node = nodes[at]
    node.start, node.stop, node.depth = start, stop, depth
    node.child = node.column = node.bin = node.missing_right = 0
    node.threshold = node.gain = node.weight = node.value = 0.0


@kernel
def pack_nodes(
    grown: Array, value_rows: Array, packed: Array, covers: Floats, gains: Floats
) -> None:
    """Convert the `grown` nodes of one tree into `packed` ones.

    Args:
        value_rows: For each leaf in order, its row in the table of values.
        covers: Receives each node's share of the root's weight.
        gains: Each split's gain is added to the entry of its column.
    """
    leaves = 0
    for at in range(len(grown)):
        old, new = grown[at], packed[at]
        new.cell = 2 * old.column + old.missing_right
        covers[at] = max(old.weight / grown[0].weight, _MIN_COVER)
        if old.child:
            new.threshold, new.child = old.threshold, old.child
            gains[old.column] += old.gain
        else:
            new.threshold, new.child = np.nan, at
            new.value_row = value_rows[leaves]
            leaves += 1


@kernel
def relocate(nodes: Array, root: int, shared_values: int, earlier_values: int) -> None:
    """Renumber one tree's packed nodes for their place in an ensemble's table.

    Args:
        root: The position of the tree's first node in the table.
        shared_values: How many value rows all trees share. Those keep their numbers.
        earlier_values: How many other value rows belong to earlier trees.
    """
    for at in range(len(nodes)):
        node = nodes[at]
        node.value_row += earlier_values * ((node.child == at) & (node.value_row >= shared_values))
        node.child += root
