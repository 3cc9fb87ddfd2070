"""The kernel of dual coordinate ascent for a linear boundary (Hsieh et al., 2008)."""

import math

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel
from algorithms.linear.flat_rows import FlatRows


@kernel(reorder=True)
def _dot(rows: FlatRows, row: int, weights: Floats) -> float:
    data, indices, indptr = rows
    values, total = data[indptr[row] : indptr[row + 1]], 0.0
    if len(indices):
        for at in range(len(values)):
            total += values[at] * weights[indices[indptr[row] + at]]
    else:
        for at in range(len(values)):
            total += values[at] * weights[at]
    return total


@kernel
def _add(rows: FlatRows, row: int, factor: float, weights: Floats) -> None:
    data, indices, indptr = rows
    values = data[indptr[row] : indptr[row + 1]]
    if len(indices):
        for at in range(len(values)):
            weights[indices[indptr[row] + at]] += factor * values[at]
    else:
        for at in range(len(values)):
            weights[at] += factor * values[at]


@kernel
def ascend_coordinates(
    rows: FlatRows,
    problem: tuple[Floats, Floats, Floats, Floats],
    stiffness: float,
    tolerance: float,
    visits: int,
    seed: int,
    beta: Floats,
    weights: Floats,
) -> tuple[float, bool]:
    """Maximise along one βᵢ at a time, in random order; return the intercept and if it converged.

    `problem` holds each row's sign, squared length and bounds. No single step can keep Σβ = 0,
    so that is a penalty of some `stiffness`, whose multiplier, the intercept, is corrected
    whenever the steps have settled. Unlike a constant feature, this leaves it unpenalised.
    """
    signs, norms, low, high = problem
    order, active = np.arange(len(beta)), len(beta)
    intercept, imbalance, last_worst, state = 0.0, 0.0, math.inf, np.uint64(seed)
    goal = 1.0
    while visits > 0:
        visits -= active + 1
        everyone, worst, at = active == len(beta), 0.0, 0
        while at < active:
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pick = at + np.int64(state >> np.uint64(33)) % (active - at)
            i = order[pick]
            order[pick], order[at] = order[at], i
            residual = signs[i] - _dot(rows, i, weights) - intercept - stiffness * imbalance
            if beta[i] != (high[i] if residual > 0 else low[i]):
                worst = max(worst, abs(residual))
                moved = min(max(beta[i] + residual / (norms[i] + stiffness), low[i]), high[i])
                _add(rows, i, moved - beta[i], weights)
                imbalance += moved - beta[i]
                beta[i] = moved
            elif abs(residual) > last_worst:
                # Shrinking: firmly held at its bound, the row sits out until the rest settle.
                active -= 1
                order[at], order[active] = order[active], i
                continue
            at += 1
        pull, last_worst = stiffness * imbalance, worst
        if max(worst, abs(pull)) <= tolerance and everyone:
            return intercept + pull, True
        if worst <= abs(pull):
            intercept += pull
            last_worst = 2 * abs(pull)
        elif worst <= goal:
            active, last_worst, goal = len(beta), math.inf, max(goal / 2, tolerance)
        if max(worst, abs(pull)) <= tolerance:
            active, last_worst = len(beta), math.inf
    return intercept + stiffness * imbalance, False
