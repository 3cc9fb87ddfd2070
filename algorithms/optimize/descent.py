"""Gradient descent under any update rule: on all rows at once, on batches, or row by row."""

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.errors import FitError
from algorithms.optimize.directions import Direction
from algorithms.optimize.lasso import stop_at_zero
from algorithms.optimize.objective import (
    Objective,
    Point,
    Solution,
    StopReason,
    downsampled,
    has_converged,
)
from algorithms.optimize.steps import SGD, Optimizer

_STEPS_PER_CURVE_POINT = 1000


def divergence_error(rate: float) -> FitError:
    """Return the error to raise when the cost grows at this learning rate."""
    return FitError(
        f"The cost diverged at learning_rate {rate:.3g}: try {rate / 10:.3g}, "
        "or scale the features."
    )


def descend(
    objective: Objective,
    start: Floats,
    optimizer: Optimizer,
    batch_size: int,
    iterations: int,
    tolerance: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Solution:
    """Run gradient descent from `start` for at most `iterations` epochs.

    It has converged when the gradient promises little more gain. A small change in the cost would
    not show that, since a small learning rate also causes one. On batches, the cost curve holds the
    mean loss of each 1,000 steps.
    """
    point, preconditioned = objective.at(start), Direction(objective)
    costs, averages, recent = [point.cost], [], np.empty(0)
    full_batch = batch_size >= objective.count
    stopped: StopReason = "reached the iteration limit"
    for done in range(1, iterations + 1):
        theta = point.theta.copy()
        if full_batch:
            optimizer.step(theta, point.subgradient)
            if objective.l1 is not None:
                stop_at_zero(point.theta, point.subgradient, objective.l1, theta)
        else:
            recent = np.append(recent, objective.run_epoch(theta, optimizer, batch_size, rng))
            full, recent = np.split(recent, [len(recent) - len(recent) % _STEPS_PER_CURVE_POINT])
            averages += full.reshape(-1, _STEPS_PER_CURVE_POINT).mean(axis=1).tolist()
        point = objective.at(theta)
        if not point.cost <= 1e9 * (abs(costs[0]) + 1):
            raise divergence_error(optimizer.rate)
        costs.append(point.cost)
        progress(done / iterations, point.cost)
        if has_converged(point, preconditioned(point), costs[0], tolerance):
            stopped = "converged"
            break
    # Only plain descent on all rows must fall at every step.
    ceiling = min(costs) if full_batch and optimizer.state.rule == SGD else costs[0]
    if point.cost > ceiling + 0.1 * abs(ceiling) + 1e-9:
        raise divergence_error(optimizer.rate)
    if objective.l1 is not None and not full_batch:
        point = _with_exact_zeros(objective, point, objective.l1)
    curve = downsampled(averages if len(averages) > 1 else costs)
    return Solution(point.theta, point.cost, curve, len(costs) - 1, stopped)


def _with_exact_zeros(objective: Objective, point: Point, l1: Floats) -> Point:
    """Zero each θⱼ that is best at zero, since the noise of batches keeps it from staying there."""
    curvature = objective.approximate_hessian(point.theta)
    diagonal = curvature.diagonal() if curvature.ndim == 2 else curvature
    best_at_zero = np.abs(point.gradient - diagonal * point.theta) < l1
    zeroed = objective.at(np.where(best_at_zero, 0, point.theta))
    return zeroed if zeroed.cost <= point.cost + 1e-3 * abs(point.cost) else point
