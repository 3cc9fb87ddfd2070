"""Solvers that choose a direction and then search along it, so they need no learning rate."""

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.errors import FitError
from algorithms.optimize.directions import Direction, Newton
from algorithms.optimize.lasso import stop_at_zero
from algorithms.optimize.objective import (
    Objective,
    Point,
    Solution,
    StopReason,
    downsampled,
    has_converged,
)

_MAX_TRIALS = 40


def search(
    objective: Objective,
    start: Floats,
    direction: Direction,
    iterations: int,
    tolerance: float,
    progress: Progress,
) -> Solution:
    """Follow `direction` until a full step promises less than `tolerance` of the cost."""
    point = objective.at(start)
    if not np.isfinite(point.cost):
        raise FitError("The cost is not finite at the start: scale the features and the target.")
    costs = [point.cost]
    stopped: StopReason = "reached the iteration limit"
    for done in range(1, iterations + 1):
        step = direction(point)
        last = has_converged(point, step, costs[0], tolerance)
        found = _line_search(objective, point, step, direction, 1 if last else _MAX_TRIALS)
        if found:
            direction.update(found.theta - point.theta, found.gradient - point.gradient)
            point = found
            costs.append(point.cost)
            progress(done / iterations, point.cost)
        if last or not found:
            stopped = "converged" if last else "no step lowered the cost"
            break
    return Solution(point.theta, point.cost, downsampled(costs), len(costs) - 1, stopped)


def _line_search(
    objective: Objective, start: Point, step: Floats, direction: Direction, trials: int
) -> Point | None:
    """Find a point along `step` that meets the Wolfe conditions, or else the lowest one tried.

    The step lengths `short` and `long` bracket the minimum. It returns None if no trial lowered the
    cost.
    """
    first_slope = float(start.subgradient @ step)
    short, short_slope, long, long_slope = 0.0, first_slope, np.inf, np.nan
    length, best = 1.0, None
    # Near the minimum, rounding hides a true decrease.
    rounding = 1e-15 * abs(start.cost)
    for _ in range(trials):
        theta = start.theta + length * step
        # Newton's step has already allowed for the penalty's corners.
        if objective.l1 is not None and not isinstance(direction, Newton):
            stop_at_zero(start.theta, start.subgradient, objective.l1, theta)
        point = objective.at(theta)
        slope = float(point.subgradient @ step)
        expected_change = min(float(start.subgradient @ (theta - start.theta)), 0)
        armijo_bound = start.cost + 1e-4 * expected_change + rounding
        if lower := point.cost <= (best.cost if best else armijo_bound):
            best = point
            if objective.l1 is not None or abs(slope) <= -direction.wolfe_curvature * first_slope:
                break
        if lower and slope < 0:
            short, short_slope = length, slope
        else:
            long, long_slope = length, slope
        if long == np.inf:
            length *= 3
        else:
            # Try where the slope would be zero if it were linear between the two ends.
            changes_sign = short_slope < 0 < long_slope
            share = short_slope / (short_slope - long_slope) if changes_sign else 0.5
            length = short + (long - short) * (min(share, 0.9) if share > 0.1 else 0.1)
    return best
