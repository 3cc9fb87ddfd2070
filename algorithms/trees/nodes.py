"""The two forms of a node: roomy while its tree grows, and 16 bytes once it is grown."""

import numpy as np

LARGEST = float(np.finfo(np.float64).max)
"""Values are clipped to this, which leaves the infinities free to stand for a missing value."""

DRAFT = np.dtype(
    [
        ("threshold", np.float64),  # Larger values go to the second child.
        ("gain", np.float64),
        ("weight", np.float64),
        ("value", np.float64),
        ("child", np.int32),  # The first of the adjacent children; 0 in a leaf.
        ("column", np.int32),
        ("start", np.int32),  # The node's stretch of the grower's row list.
        ("stop", np.int32),
        ("depth", np.int32),
        ("bin", np.int16),  # The last bin of the first child.
        ("missing_right", np.int16),
    ]
)

NODE = np.dtype(
    {
        "names": ["threshold", "value_row", "child", "cell"],
        "formats": [np.float64, np.uint32, np.uint32, np.uint32],
        "offsets": [0, 0, 8, 12],
    }
)
"""A row steps to `child + (cells[cell] > threshold)`, with no branch.

A row has two cells a column. They differ only for a missing value, which is -∞ in the first and
+∞ in the second. A leaf is its own child, and its threshold is a NaN, which nothing exceeds; the
spare bits of that NaN say which row of the value table is the leaf's.
"""
