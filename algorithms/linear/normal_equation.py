"""Least squares in one pass: accumulate XᵀX and Xᵀy, merge the sums, and solve."""

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, dense
from algorithms.optimize.objective import Solution
from algorithms.optimize.quadratic import solve, solve_lasso
from algorithms.rows import BLOCK_ROWS, Block, Rows


def least_squares(rows: Rows, l1: float, l2: float) -> tuple[Solution, float]:
    """Minimise the penalised squared error. Return the solution and the rows' total weight."""
    size = 2**16 if len(rows.features) > 256 else BLOCK_ROWS
    with np.errstate(all="ignore"):
        weight, x, y, xx, xy, yy = rows.total(_moments, size)
        # Centring takes the intercept out of the system.
        xx, xy, yy = xx - np.outer(x, x / weight), xy - x * y / weight, yy - y * y / weight
        # After centring, a constant column's scatter is only rounding error.
        varies = ~(xx.diagonal() <= 1e-13 * x * x / weight)
        system = xx * np.outer(varies, varies) + l2 * np.eye(len(x))
    if l1:
        coef = solve_lasso(system, -xy * varies, np.zeros(len(x)), np.full(len(x), l1))
    else:
        coef = solve(system, xy * varies)
    error = max(yy - coef @ (2 * xy - xx @ coef), 0)
    cost = float(error / 2 + l2 / 2 * coef @ coef + l1 * np.abs(coef).sum()) / weight
    theta = np.append((y - x @ coef) / weight, coef)
    return Solution(theta, cost, [cost], 1, "converged"), weight


def _moments(block: Block) -> tuple[float, Floats, float, Floats, Floats, float]:
    """Return the weighted sums of 1, x, y, xxᵀ, xy and y²."""
    X, y, weight = block
    weighted_y, root_weighted = weight * y, X
    if (weight != 1).any():
        roots = np.sqrt(weight)
        root_weighted = sparse.diags_array(roots) @ X if sparse.issparse(X) else X * roots[:, None]
    xx = dense(root_weighted.T.dot(root_weighted))
    x, xy = X.T.dot(weight), X.T.dot(weighted_y)
    return float(weight.sum()), x, weighted_y.sum(), xx, xy, weighted_y @ y
