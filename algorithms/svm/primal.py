"""A linear boundary for many rows of few columns, by Newton's method on the primal problem.

The corner of the hinge loss is smoothed over a band of margins around 1. Rows within the band take
a β between their bounds, so none violates optimality by more than half of the band's width.
"""

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.features import Features
from algorithms.optimize.objective import Objective
from algorithms.optimize.solvers import minimize
from algorithms.rows import Block, Rows
from algorithms.svm.dual import DualSolution

_FIRST_BAND = 2.5
_NARROWING = 8
_MAX_STEPS = 30


def suits_newton(X: Matrix) -> bool:
    """Tell whether the rows are dense and narrow enough for a Hessian to be cheap."""
    return isinstance(X, np.ndarray) and X.shape[1] <= 256


def favours_newton(X: Matrix) -> bool:
    """Tell whether a few Hessians cost less than the many passes of coordinate ascent."""
    return len(X) >= max(800, 10 * X.shape[1])


def solve_by_newton(
    X: Floats, signs: Floats, max_alphas: Floats, tolerance: float, max_steps: int = _MAX_STEPS
) -> DualSolution:
    """Narrow the band down to `tolerance` in stages, starting each from the last solution."""
    steps = min(max_steps, _MAX_STEPS)
    rows = Rows(Block(X, signs, max_alphas), Features.plain(X.shape[1]))
    theta, band = np.zeros(X.shape[1] + 1), _FIRST_BAND
    while band > tolerance:
        hinge = SmoothedHinge(rows, band)
        theta = minimize(hinge, theta, "newton", iterations=steps, tolerance=1e-2).theta
        band /= _NARROWING
    hinge = SmoothedHinge(rows, tolerance)
    solution = minimize(hinge, theta, "newton", iterations=steps, tolerance=1e-7)
    intercept, weights = float(solution.theta[0]), solution.theta[1:]
    margins = (X @ weights.astype(X.dtype)).astype(np.float64) + intercept
    beta = signs * max_alphas * hinge.alpha_shares(1 - signs * margins)
    return DualSolution(beta, intercept, margins, solution.stopped == "converged", weights)


class SmoothedHinge(Objective):
    """The cost ½‖w‖² + Σ Cᵢ · loss of θ = (b, w). `rows` has signs as `y` and Cᵢ as weights."""

    def __init__(self, rows: Rows, band: float) -> None:
        self._rows, self._band = rows, band
        self._penalised = np.append(0.0, np.ones(len(rows.features)))

    def alpha_shares(self, shortfalls: Floats) -> Floats:
        """Return αᵢ/Cᵢ, the loss's slope, for margins that fall this far short of 1."""
        return np.clip(shortfalls / self._band + 0.5, 0, 1)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        def loss_and_gradient(block: Block) -> tuple[float, float, Floats]:
            X, shortfalls = _shortfalls(block, theta)
            alpha_shares = self.alpha_shares(shortfalls)
            alpha = block.weight * alpha_shares
            beta = alpha * block.y
            loss = alpha @ (shortfalls + self._band / 2 * (1 - alpha_shares))
            return loss, beta.sum(), beta.dot(X)

        loss, by_intercept, by_weight = self._rows.total(loss_and_gradient)
        gradient = self._penalised * theta - np.append(by_intercept, by_weight)
        return loss + theta[1:] @ theta[1:] / 2, gradient

    def hessian(self, theta: Floats) -> Floats:
        def second_derivatives(block: Block) -> Floats:
            X, shortfalls = _shortfalls(block, theta)
            inside = np.flatnonzero(np.abs(shortfalls) < self._band / 2)
            root_weighted = np.column_stack([np.ones(len(inside)), X[inside]])
            root_weighted *= np.sqrt(block.weight[inside, None] / self._band)
            return np.asarray(root_weighted.T.dot(root_weighted))

        return np.asarray(self._rows.total(second_derivatives) + np.diag(self._penalised))


def _shortfalls(block: Block, theta: Floats) -> tuple[Floats, Floats]:
    """Return the rows in double precision, and how far each one's margin falls short of 1."""
    X = block.X.astype(np.float64)
    return X, 1 - block.y * (X @ theta[1:] + theta[0])
