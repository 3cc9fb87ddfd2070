"""A linear boundary for many rows of few columns, by Newton's method on the primal problem.

The hinge's corner is rounded over a band of margins around 1. Rows within it take a β between
their bounds, so none violates optimality by more than half the band's width.
"""

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.features import Features
from algorithms.optimize.objective import Objective
from algorithms.optimize.solvers import minimize
from algorithms.rows import Block, Rows
from algorithms.svm.dual import Boundary

_FIRST_BAND = 2.5
_NARROWING = 8
_MAX_STEPS = 30


def suits_newton(X: Matrix) -> bool:
    """Whether a Hessian is cheap."""
    return isinstance(X, np.ndarray) and X.shape[1] <= 256


def favours_newton(X: Matrix) -> bool:
    """Whether a few Hessians cost less than the many passes of coordinate ascent."""
    return len(X) >= max(800, 10 * X.shape[1])


def solve_by_newton(
    X: Floats, signs: Floats, limits: Floats, tolerance: float, most_steps: int = _MAX_STEPS
) -> Boundary:
    """Narrow the band down to `tolerance`, each time from the last solution."""
    steps = min(most_steps, _MAX_STEPS)
    rows = Rows(Block(X, signs, limits), Features.plain(X.shape[1]))
    theta, band = np.zeros(X.shape[1] + 1), _FIRST_BAND
    while band > tolerance:
        hinge = RoundedHinge(rows, band)
        theta = minimize(hinge, theta, "newton", iterations=steps, tolerance=1e-2).theta
        band /= _NARROWING
    hinge = RoundedHinge(rows, tolerance)
    solution = minimize(hinge, theta, "newton", iterations=steps, tolerance=1e-7)
    intercept, weights = float(solution.theta[0]), solution.theta[1:]
    margins = (X @ weights.astype(X.dtype)).astype(np.float64) + intercept
    beta = signs * limits * hinge.pulls(1 - signs * margins)
    return Boundary(beta, intercept, margins, solution.stopped == "converged", weights)


class RoundedHinge(Objective):
    """½‖w‖² + Σ Cᵢ · loss, of θ = (b, w). Blocks hold signs as `y`, and each Cᵢ as `weight`."""

    def __init__(self, rows: Rows, band: float) -> None:
        self._rows, self._band = rows, band
        self._penalised = np.append(0.0, np.ones(len(rows.features)))

    def pulls(self, shortfalls: Floats) -> Floats:
        """The loss's slope, from 0 to 1, where margins fall this far short of 1."""
        return np.clip(shortfalls / self._band + 0.5, 0, 1)

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        def loss_and_push(block: Block) -> tuple[float, float, Floats]:
            X, shortfalls = _measured(block, theta)
            pulls = self.pulls(shortfalls)
            alpha = block.weight * pulls
            beta = alpha * block.y
            return alpha @ (shortfalls + self._band / 2 * (1 - pulls)), beta.sum(), beta.dot(X)

        loss, by_intercept, by_weight = self._rows.total(loss_and_push)
        gradient = self._penalised * theta - np.append(by_intercept, by_weight)
        return loss + theta[1:] @ theta[1:] / 2, gradient

    def hessian(self, theta: Floats) -> Floats:
        def bends(block: Block) -> Floats:
            X, shortfalls = _measured(block, theta)
            inside = np.flatnonzero(np.abs(shortfalls) < self._band / 2)
            rooted = np.column_stack([np.ones(len(inside)), X[inside]])
            rooted *= np.sqrt(block.weight[inside, None] / self._band)
            return np.asarray(rooted.T.dot(rooted))

        return np.asarray(self._rows.total(bends) + np.diag(self._penalised))


def _measured(block: Block, theta: Floats) -> tuple[Floats, Floats]:
    """The rows in double precision, and how far each one's margin falls short of 1."""
    X = block.X.astype(np.float64)
    return X, 1 - block.y * (X @ theta[1:] + theta[0])
