"""What a solver minimises, what it returns, and the numerical check of a gradient."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from algorithms.arrays import Floats
from algorithms.optimize.lasso import add_l1_slope
from algorithms.optimize.steps import Optimizer

StopReason = Literal["converged", "reached the iteration limit", "no step lowered the cost"]
_CURVE_POINTS = 200


class Point(NamedTuple):
    """An objective at `theta`."""

    theta: Floats
    cost: float
    """With the L1 penalty."""
    gradient: Floats
    """Of the smooth part."""
    slope: Floats
    """The shortest subgradient of the whole cost: without L1, the gradient."""


class Solution(NamedTuple):
    """Where a solver ended, and why."""

    theta: Floats
    cost: float
    curve: list[float]
    iterations: int
    stopped: StopReason


class Objective:
    """A smooth cost of a flat vector θ, plus Σ l1ⱼ·|θⱼ|. Only `evaluate` is required."""

    l1: Floats | None = None
    count: int = 1
    """How many rows the cost is a mean over."""

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """The smooth part of the cost, and its gradient."""
        raise NotImplementedError

    def hessian(self, theta: Floats) -> Floats:
        """The matrix of second derivatives, which Newton's method needs."""
        raise NotImplementedError

    def curvature(self, theta: Floats) -> Floats:
        """A cheap likeness of the Hessian, or of its diagonal, that sets each θⱼ's scale."""
        return np.ones_like(theta)

    def steepness(self, batch_size: int) -> float:
        """About the largest curvature of a batch's cost; its inverse is a safe learning rate."""
        return 100.0

    def sweep(
        self, theta: Floats, optimizer: Optimizer, batch_size: int, rng: np.random.Generator
    ) -> Floats:
        """Step once on each batch of the shuffled rows; return the loss before each step."""
        raise NotImplementedError

    def at(self, theta: Floats) -> Point:
        cost, gradient = self.evaluate(theta)
        if self.l1 is None:
            return Point(theta, cost, gradient, gradient)
        add_l1_slope(theta, self.l1, slope := gradient.copy())
        return Point(theta, cost + float(self.l1 @ np.abs(theta)), gradient, slope)

    def free(self, point: Point) -> Floats:
        """Which θⱼ the L1 penalty does not hold at zero."""
        if self.l1 is None:
            return np.ones(len(point.theta), bool)
        return np.asarray((point.theta != 0) | (point.slope != 0) | (self.l1 == 0))


def negligible(gain: float, cost: float, first_cost: float, tolerance: float) -> bool:
    """Whether the `gain` still expected is within `tolerance` of a cost that may tend to zero."""
    return gain <= tolerance * (abs(cost) + 1e-4 * abs(first_cost)) + 1e-28


def downsampled(costs: Sequence[float]) -> list[float]:
    """A cost curve short enough to keep, with its first and last points."""
    kept = np.linspace(0, len(costs) - 1, min(len(costs), _CURVE_POINTS)).round().astype(int)
    return [float(costs[at]) for at in kept]


def gradient_error(
    evaluate: Callable[[Floats], tuple[float, Floats]], theta: Floats, step: float = 1e-5
) -> float:
    """How far the gradient that `evaluate` gives beside its cost is from central differences.

    The result is ‖analytic − numerical‖ / (‖analytic‖ + ‖numerical‖): below 1e-6 for a right one.
    """
    theta = np.array(theta, np.float64)
    analytic, numerical = np.array(evaluate(theta.copy())[1]), np.empty_like(theta)
    for j in range(len(theta)):
        nudge = np.zeros_like(theta)
        nudge[j] = step * max(1.0, abs(theta[j]))
        numerical[j] = (evaluate(theta + nudge)[0] - evaluate(theta - nudge)[0]) / (2 * nudge[j])
    size = np.linalg.norm(analytic) + np.linalg.norm(numerical)
    return float(np.linalg.norm(analytic - numerical) / (size or 1))
