"""A tree's prediction when some of a row's values are unknown, and Shapley values built on it.

At a split on an unknown value, the row goes down both sides in the shares that the training rows
did. A leaf's part in feature i's Shapley value is then

    value · (oᵢ − zᵢ) · ∫₀¹ Πⱼ≠ᵢ (zⱼ·(1 − t) + oⱼ·t) dt,

where oⱼ and zⱼ are how much of the row passes the path's splits on j when j is known and when it is
not. This is TreeSHAP (Lundberg et al., 2018). The integrand is a polynomial, so Gauss-Legendre
points give it exactly, and sums over subtrees make the work linear in the number of nodes.
"""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel
from algorithms.trees.predictor import EnsembleArrays, fill_cells


@kernel(inline=True)
def _training_share(covers: Floats, child: int, side: int) -> float:
    """Return the share of the training weight that went to one `side` of a split."""
    return float(np.float64(covers[child + side]) / (np.float64(covers[child]) + covers[child + 1]))


@kernel(inline=True)
def _row_share(
    nodes: Array, covers: Floats, at: int, side: int, cells: Floats, blends_missing: bool
) -> float:
    """Return the share of the row with these `cells` that goes to one `side` of node `at`."""
    node = nodes[at]
    if blends_missing and np.isinf(cells[node.cell]):
        return _training_share(covers, node.child, side)
    return 1.0 if (cells[node.cell] > node.threshold) == side else 0.0


@kernel
def add_blended(cells: Floats, ensemble: EnsembleArrays, outputs: Floats) -> int:
    """Add one row's leaf values to `outputs`, following both sides at each missing value.

    It returns the greatest depth that the row reached.
    """
    _, _, nodes, covers, roots, values, _, _ = ensemble
    width, deepest = values.shape[1], 0
    for tree in range(len(roots)):
        stack = [(int(np.int64(roots[tree])), 1.0, 0)]
        while stack:
            at, share_so_far, depth = stack.pop()
            if nodes[at].child == at:
                deepest = max(deepest, depth)
                for output in range(width):
                    value = values[nodes[at].value_row, output]
                    outputs[tree * width % len(outputs) + output] += share_so_far * value
                continue
            for side in range(2):
                share = _row_share(nodes, covers, at, side, cells, True)
                if share:
                    stack.append((nodes[at].child + side, share_so_far * share, depth + 1))
    return deepest


@kernel
def predict_blended(X: Floats, ensemble: EnsembleArrays, outputs: Floats) -> None:
    """Call `add_blended` for each row of `X`."""
    layout, tables = ensemble.layout, ensemble.tables
    cells = np.empty(2 * len(layout))
    for row in range(len(X)):
        fill_cells(X, row, layout, tables, cells, 0)
        add_blended(cells, ensemble, outputs[row])


@kernel(reorder=True)
def add_shapley_values(
    row: Floats,
    ensemble: EnsembleArrays,
    blends_missing: bool,
    max_depth: int,
    quadrature: tuple[Floats, Floats],
    contributions: Floats,
) -> None:
    """Add one row's Shapley values to `contributions`, which is features by outputs.

    The encoder's last columns may each read a pair of features. Each of those counts as one more
    feature, at the end of `contributions`.

    Args:
        row: A matrix with a single row.
        max_depth: The depth of the deepest tree.
        quadrature: The Gauss-Legendre points on [0, 1], and their weights.
    """
    layout, tables, nodes, covers, roots, values, _, _ = ensemble
    points, point_weights = quadrature
    width, count, levels = values.shape[1], len(points), max_depth + 1
    cells = np.empty(2 * len(layout))
    fill_cells(row, 0, layout, tables, cells, 0)
    passing = np.empty((len(contributions), 2))  # Each feature's o and z on the current path.
    for feature in range(len(passing)):
        passing[feature, 0] = passing[feature, 1] = 1.0
    # These arrays are the stack of a depth-first walk. For each depth, `path` holds the node, the
    # side to visit next and the feature that its parent splits on.
    path = np.empty((levels, 3), np.int64)
    earlier = np.empty((levels, 2))  # That feature's o and z above the parent's split.
    products = np.empty((levels, count))  # The product over all features, at each point.
    factors = np.empty((levels, count))  # These turn a product into the split's contribution.
    sums = np.empty((levels, width, count))  # The sum of product · value over the leaves below.
    for point in range(count):
        products[0, point] = 1.0

    for tree in range(len(roots)):
        first_output = tree * width % contributions.shape[1]
        depth, path[0, 0], path[0, 1] = 0, roots[tree], 0
        while True:
            at, side = path[depth, 0], path[depth, 1]
            node = nodes[at]
            is_leaf = node.child == at
            if side == 0:
                for output in range(width):
                    value = values[node.value_row, output] if is_leaf else 0.0
                    for point in range(count):
                        sums[depth, output, point] = value * products[depth, point]
            if not is_leaf and side < 2:
                column = int(np.int64(node.cell >> 1))
                is_pair = layout[column, 3] >= 0
                feature = len(passing) - len(layout) + column if is_pair else layout[column, 0]
                was_known, was_unknown = passing[feature, 0], passing[feature, 1]
                known = was_known * _row_share(nodes, covers, at, side, cells, blends_missing)
                unknown = was_unknown * _training_share(covers, node.child, side)
                passing[feature, 0], passing[feature, 1] = known, unknown
                path[depth, 1] += 1
                depth += 1
                path[depth, 0], path[depth, 1], path[depth, 2] = node.child + side, 0, feature
                earlier[depth, 0], earlier[depth, 1] = was_known, was_unknown
                for point in range(count):
                    before = was_unknown + (was_known - was_unknown) * points[point]
                    after = unknown + (known - unknown) * points[point]
                    products[depth, point] = products[depth - 1, point] * after / before
                    change = (known - unknown) / after - (was_known - was_unknown) / before
                    factors[depth, point] = point_weights[point] * change
                continue
            if depth == 0:
                break
            feature = path[depth, 2]
            for output in range(width):
                part = 0.0
                for point in range(count):
                    part += factors[depth, point] * sums[depth, output, point]
                    sums[depth - 1, output, point] += sums[depth, output, point]
                contributions[feature, first_output + output] += part
            passing[feature, 0], passing[feature, 1] = earlier[depth, 0], earlier[depth, 1]
            depth -= 1
