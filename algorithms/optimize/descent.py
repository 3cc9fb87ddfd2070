"""Gradient descent under any step rule: on all rows at once, on batches, or a row at a time."""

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
    negligible,
)
from algorithms.optimize.steps import SGD, Optimizer

_STEPS_PER_POINT = 1000


def divergence_error(rate: float) -> FitError:
    """The error of a descent whose cost grows."""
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
    """Pass over the rows up to `iterations` times.

    It has converged when the gradient promises little more, not when the cost merely changes
    little, which a small rate would also cause. On batches, the curve holds the mean loss of
    each 1,000 steps.
    """
    point, newton_like = objective.at(start), Direction(objective)
    costs, averages, recent = [point.cost], [], np.empty(0)
    whole = batch_size >= objective.count
    stopped: StopReason = "reached the iteration limit"
    for done in range(1, iterations + 1):
        theta = point.theta.copy()
        if whole:
            optimizer.step(theta, point.slope)
            if objective.l1 is not None:
                stop_at_zero(point.theta, point.slope, objective.l1, theta)
        else:
            recent = np.append(recent, objective.sweep(theta, optimizer, batch_size, rng))
            full, recent = np.split(recent, [len(recent) - len(recent) % _STEPS_PER_POINT])
            averages += full.reshape(-1, _STEPS_PER_POINT).mean(axis=1).tolist()
        point = objective.at(theta)
        if not point.cost <= 1e9 * (abs(costs[0]) + 1):
            raise divergence_error(optimizer.settings[0])
        costs.append(point.cost)
        progress(done / iterations, point.cost)
        if negligible(-(newton_like(point) @ point.slope) / 2, point.cost, costs[0], tolerance):
            stopped = "converged"
            break
    # Only plain descent on all rows must fall at every step.
    ceiling = min(costs) if whole and optimizer.rule == SGD else costs[0]
    if point.cost > ceiling + 0.1 * abs(ceiling) + 1e-9:
        raise divergence_error(optimizer.settings[0])
    if objective.l1 is not None and not whole:
        point = _snapped(objective, point, objective.l1)
    curve = downsampled(averages if len(averages) > 1 else costs)
    return Solution(point.theta, point.cost, curve, len(costs) - 1, stopped)


def _snapped(objective: Objective, point: Point, l1: Floats) -> Point:
    """Zero each θⱼ that is best at zero: the noise of batches keeps it from resting there."""
    curvature = objective.curvature(point.theta)
    diagonal = curvature.diagonal() if curvature.ndim == 2 else curvature
    idle = np.abs(point.gradient - diagonal * point.theta) < l1
    snapped = objective.at(np.where(idle, 0, point.theta))
    return snapped if snapped.cost <= point.cost + 1e-3 * abs(point.cost) else point
