"""One function that runs any of the solvers by name."""

import math
from typing import Literal, cast

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress, silent
from algorithms.optimize.descent import descend
from algorithms.optimize.directions import BFGS, ConjugateGradient, LimitedMemoryBFGS, Newton
from algorithms.optimize.line_search import search
from algorithms.optimize.objective import Objective, Solution
from algorithms.optimize.steps import Optimizer, UpdateRule

Solver = Literal[
    "gradient_descent", "minibatch", "sgd", "momentum", "nesterov", "adagrad", "adadelta",
    "rmsprop", "adam", "newton", "conjugate_gradient", "bfgs", "lbfgs",
]  # fmt: skip

DIRECTIONS = {
    "newton": Newton,
    "conjugate_gradient": ConjugateGradient,
    "bfgs": BFGS,
    "lbfgs": LimitedMemoryBFGS,
}
# These rules divide by the size of the gradient, so their learning rate is a distance.
_ADAPTIVE_RATES = {"adagrad": 0.5, "adadelta": 3.0, "rmsprop": 0.03, "adam": 0.1}


def minimize(
    objective: Objective,
    start: Floats,
    solver: Solver = "lbfgs",
    *,
    iterations: int | None = None,
    tolerance: float = 1e-9,
    learning_rate: float | None = None,
    half_life: float | None = None,
    batch_size: int | None = None,
    momentum: float = 0.9,
    seed: int = 0,
    progress: Progress = silent,
) -> Solution:
    """Minimise `objective` from `start`. An option that is None is chosen to suit the problem.

    Args:
        iterations: The most steps or, for the kinds of gradient descent, the most epochs.
        tolerance: The share of the cost that may be left to gain at convergence.
        learning_rate, half_life, momentum: The settings of gradient descent's `Optimizer`.
        batch_size: The number of rows behind each step of gradient descent.
        seed: Decides the order of the batches.
    """
    start = np.array(start, np.float64)
    # A trial step may overflow; the solvers see that in its cost.
    with np.errstate(all="ignore"):
        if solver in DIRECTIONS:
            direction = DIRECTIONS[solver](objective)
            return search(objective, start, direction, iterations or 1000, tolerance, progress)
        default_size = {"gradient_descent": objective.count, "sgd": 1}.get(solver, 32)
        batch_size = min(batch_size or default_size, objective.count)
        steps_per_epoch = math.ceil(objective.count / batch_size)
        iterations = iterations or min(max(10, 200_000 // steps_per_epoch), 1000)
        if half_life is None and steps_per_epoch > 1:
            half_life = max(iterations * steps_per_epoch / 100, 100)
        rule = cast(UpdateRule, "sgd" if solver in ("gradient_descent", "minibatch") else solver)
        rate = learning_rate or _safe_rate(rule, objective.lipschitz_constant(batch_size), momentum)
        optimizer = Optimizer(rule, start, rate, momentum=momentum, half_life=half_life)
        rng = np.random.default_rng(seed)
        return descend(
            objective, start, optimizer, batch_size, iterations, tolerance, rng, progress
        )


def _safe_rate(rule: UpdateRule, lipschitz_constant: float, momentum: float) -> float:
    if rule in _ADAPTIVE_RATES:
        return _ADAPTIVE_RATES[rule] * min(1, 2 / math.sqrt(lipschitz_constant))
    # Momentum adds up about 1 / (1 − momentum) gradients.
    return (1 if rule == "sgd" else min(1, 2 * (1 - momentum))) / lipschitz_constant
