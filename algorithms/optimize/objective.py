"""What a solver minimises, what it returns, and the numerical check of a gradient."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from algorithms.arrays import Floats
from algorithms.optimize.lasso import add_l1_subgradient
from algorithms.optimize.steps import Optimizer

StopReason = Literal["converged", "reached the iteration limit", "no step lowered the cost"]
_CURVE_POINTS = 200


class Point(NamedTuple):
    """An objective's cost and gradients at `theta`."""

    theta: Floats
    cost: float
    """The cost, including the L1 penalty."""
    gradient: Floats
    """The gradient of the smooth part of the cost."""
    subgradient: Floats
    """The shortest subgradient of the whole cost. Without an L1 penalty, it is the gradient."""


class Solution(NamedTuple):
    """Where a solver ended, and why."""

    theta: Floats
    cost: float
    curve: list[float]
    iterations: int
    stopped: StopReason


class Objective:
    """A smooth cost of a flat vector θ, plus Σ l1ⱼ·|θⱼ|. A subclass needs only `evaluate`."""

    l1: Floats | None = None
    count: int = 1
    """The number of rows over which the cost is a mean."""

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """Return the smooth part of the cost, and its gradient."""
        raise NotImplementedError

    def hessian(self, theta: Floats) -> Floats:
        """Return the matrix of second derivatives, which Newton's method needs."""
        raise NotImplementedError

    def approximate_hessian(self, theta: Floats) -> Floats:
        """Return a cheap estimate of the Hessian or of its diagonal, to use as a preconditioner."""
        return np.ones_like(theta)

    def lipschitz_constant(self, batch_size: int) -> float:
        """Estimate the largest curvature of a batch's cost. Its inverse is a safe step size."""
        return 100.0

    def run_epoch(
        self, theta: Floats, optimizer: Optimizer, batch_size: int, rng: np.random.Generator
    ) -> Floats:
        """Update `theta` on each batch of the shuffled rows. Return the loss before each step."""
        raise NotImplementedError

    def at(self, theta: Floats) -> Point:
        cost, gradient = self.evaluate(theta)
        if self.l1 is None:
            return Point(theta, cost, gradient, gradient)
        add_l1_subgradient(theta, self.l1, subgradient := gradient.copy())
        return Point(theta, cost + float(self.l1 @ np.abs(theta)), gradient, subgradient)

    def free_variables(self, point: Point) -> Floats:
        """Mark the θⱼ that the L1 penalty does not hold at zero."""
        if self.l1 is None:
            return np.ones(len(point.theta), bool)
        return np.asarray((point.theta != 0) | (point.subgradient != 0) | (self.l1 == 0))


def has_converged(point: Point, step: Floats, first_cost: float, tolerance: float) -> bool:
    """Tell whether the gain that a full `step` promises is within `tolerance` of the cost.

    A little of `first_cost` is added to the cost, because the cost itself may tend to zero.
    """
    gain = -float(step @ point.subgradient) / 2
    return gain <= tolerance * (abs(point.cost) + 1e-4 * abs(first_cost)) + 1e-28


def downsampled(costs: Sequence[float]) -> list[float]:
    """Shorten a cost curve for storing, keeping its first and last points."""
    kept = np.linspace(0, len(costs) - 1, min(len(costs), _CURVE_POINTS)).round().astype(int)
    return [float(costs[at]) for at in kept]


def gradient_error(
    evaluate: Callable[[Floats], tuple[float, Floats]], theta: Floats, step: float = 1e-5
) -> float:
    """Compare the gradient that `evaluate` returns beside its cost with central differences.

    The result is ‖analytic − numerical‖ / (‖analytic‖ + ‖numerical‖), which is below 1e-6 for a
    correct gradient.
    """
    theta = np.array(theta, np.float64)
    analytic, numerical = np.array(evaluate(theta.copy())[1]), np.empty_like(theta)
    for j in range(len(theta)):
        offset = np.zeros_like(theta)
        offset[j] = step * max(1.0, abs(theta[j]))
        numerical[j] = (evaluate(theta + offset)[0] - evaluate(theta - offset)[0]) / (2 * offset[j])
    size = np.linalg.norm(analytic) + np.linalg.norm(numerical)
    return float(np.linalg.norm(analytic - numerical) / (size or 1))
