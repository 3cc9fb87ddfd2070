"""A linear boundary by dual coordinate ascent (Hsieh et al., 2008), with no kernel matrix."""

import math
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.compiled import kernel
from algorithms.linear.flat_rows import FlatRows, flat_rows
from algorithms.numerics.distances import squared_norms
from algorithms.svm.dual import DualSolution, box_constraints


class _DualProblem(NamedTuple):
    """For each row: its label as ±1, its squared length, and the two bounds on its β."""

    signs: Floats
    norms: Floats
    low: Floats
    high: Floats


def solve_by_coordinates(
    X: Matrix, signs: Floats, max_alphas: Floats, tolerance: float, max_steps: int, seed: int
) -> DualSolution:
    """Solve the dual for float32 rows, until no row violates optimality by over `tolerance`."""
    norms = squared_norms(X).astype(np.float64)
    # A larger penalty would shorten every step, and a smaller one would find the intercept later.
    penalty = max(float(norms.mean()) / 10, 1 / float(max_alphas.sum()))
    beta, weights = np.zeros(len(signs)), np.zeros(X.shape[1])
    problem = _DualProblem(signs, norms, *box_constraints(signs, max_alphas))
    intercept, converged = _ascend(
        flat_rows(X), problem, penalty, tolerance, max_steps, seed, beta, weights
    )
    margins = (X @ weights.astype(np.float32)).astype(np.float64) + intercept
    return DualSolution(beta, intercept, margins, converged, weights)


@kernel(reorder=True)
def _row_dot(rows: FlatRows, row: int, weights: Floats) -> float:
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
def _add_row(rows: FlatRows, row: int, factor: float, weights: Floats) -> None:
    data, indices, indptr = rows
    values = data[indptr[row] : indptr[row + 1]]
    if len(indices):
        for at in range(len(values)):
            weights[indices[indptr[row] + at]] += factor * values[at]
    else:
        for at in range(len(values)):
            weights[at] += factor * values[at]


@kernel
def _ascend(
    rows: FlatRows,
    problem: _DualProblem,
    penalty: float,
    tolerance: float,
    steps_left: int,
    seed: int,
    beta: Floats,
    weights: Floats,
) -> tuple[float, bool]:
    """Maximise along one βᵢ at a time, in random order. Return the intercept, and if it converged.

    It updates `beta` and `weights`, which is Σ βᵢxᵢ, in place. No single step can keep Σβ = 0, so
    that constraint is an augmented Lagrangian with this `penalty`. Its multiplier is the intercept,
    which is corrected whenever the steps have settled. Unlike a constant feature, this leaves the
    intercept unpenalised.
    """
    signs, norms, low, high = problem
    order, active = np.arange(len(beta)), len(beta)
    intercept, imbalance, last_violation, state = 0.0, 0.0, math.inf, np.uint64(seed)
    next_full_pass = 1.0
    while steps_left > 0:
        steps_left -= active + 1
        all_active, violation, at = active == len(beta), 0.0, 0
        while at < active:
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pick = at + np.int64(state >> np.uint64(33)) % (active - at)
            i = order[pick]
            order[pick], order[at] = order[at], i
            residual = signs[i] - _row_dot(rows, i, weights) - intercept - penalty * imbalance
            if beta[i] != (high[i] if residual > 0 else low[i]):
                violation = max(violation, abs(residual))
                moved = min(max(beta[i] + residual / (norms[i] + penalty), low[i]), high[i])
                _add_row(rows, i, moved - beta[i], weights)
                imbalance += moved - beta[i]
                beta[i] = moved
            elif abs(residual) > last_violation:
                # Shrinking: a row that is held firmly at its bound is skipped until the rest
                # settle.
                active -= 1
                order[at], order[active] = order[active], i
                continue
            at += 1
        correction, last_violation = penalty * imbalance, violation
        if max(violation, abs(correction)) <= tolerance and all_active:
            return intercept + correction, True
        if violation <= abs(correction):
            intercept += correction
            last_violation = 2 * abs(correction)
        elif violation <= next_full_pass:
            active, last_violation = len(beta), math.inf
            next_full_pass = max(next_full_pass / 2, tolerance)
        if max(violation, abs(correction)) <= tolerance:
            active, last_violation = len(beta), math.inf
    return intercept + penalty * imbalance, False
