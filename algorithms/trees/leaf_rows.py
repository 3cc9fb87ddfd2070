"""What boosting does with the rows of a grown tree's leaves: finding them, and scoring them."""

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.trees.partition import partition

MIN_LEAF_HESSIAN = 1e-3


@kernel
def add_leaf_values(nodes: Array, rows: Array, values: Floats, scores: Floats) -> None:
    """Add `values`, leaves by outputs, to the `scores`, outputs by rows, of each leaf's rows."""
    for output in range(len(scores)):
        own, leaf = scores[output], 0
        for at in range(len(nodes)):
            node = nodes[at]
            if node.child == 0:
                step, leaf = values[leaf, output], leaf + 1
                for position in range(np.uint64(node.start), np.uint64(node.stop)):
                    own[rows[position]] += step


@kernel(reorder=True)
def newton_steps(
    nodes: Array, rows: Array, gradients: Floats, hessians: Floats, l2: float
) -> Floats:
    """Return −G/(H + l2) as leaves by outputs, given derivatives as outputs by rows."""
    steps = np.empty(((len(nodes) + 1) // 2, len(gradients)))
    for output in range(len(gradients)):
        own_gradients, own_hessians, leaf = gradients[output], hessians[output], 0
        for at in range(len(nodes)):
            node, gradient, hessian = nodes[at], 0.0, 0.0
            if node.child == 0:
                for position in range(np.uint64(node.start), np.uint64(node.stop)):
                    gradient += own_gradients[rows[position]]
                    hessian += own_hessians[rows[position]]
                steps[leaf, output] = -gradient / max(hessian + l2, MIN_LEAF_HESSIAN)
                leaf += 1
    return steps


@kernel
def route_rows(nodes: Array, codes: Array, bin_counts: Ints, rows: Array) -> None:
    """Send other binned `rows` down a grown tree, replacing the range of rows in each node."""
    spare_rows = np.empty(len(rows), np.uint32)
    nodes[0].start, nodes[0].stop = 0, len(rows)
    for at in range(len(nodes)):
        if nodes[at].child:
            partition(nodes, at, codes, bin_counts, rows, spare_rows)
