"""Kernels of sequential minimal optimisation. A row's residual is yᵢ − Σⱼ βⱼKᵢⱼ."""

import math

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel
def optimise_pairs(
    gram: Floats,
    low: Floats,
    high: Floats,
    beta: Floats,
    residuals: Floats,
    tolerance: float,
    most_steps: int,
) -> int:
    """Trade β between two rows at a time until no pair gains; return the number of steps.

    One row has the largest residual of those that can rise. Its partner is the one that gains
    most with it, judged by second derivatives (Fan, Chen and Lin, 2005).
    """
    diagonal = residuals.copy()
    for k in range(len(beta)):
        diagonal[k] = gram[k, k]
    for step in range(most_steps):
        i, top = 0, -math.inf
        for k in range(len(beta)):
            candidate = residuals[k] if beta[k] < high[k] else -math.inf
            if candidate > top:
                i, top = k, candidate
        j, best, widest = 0, 0.0, 0.0
        for k in range(len(beta)):
            gap = max(top - residuals[k], 0.0) * (beta[k] > low[k])
            bend = max(diagonal[i] + diagonal[k] - 2 * gram[i, k], 1e-12)
            widest = max(widest, gap)
            if gap * gap > best * bend:
                j, best = k, gap * gap / bend
        if not widest > tolerance:
            return step
        rise, fall = high[i] - beta[i], beta[j] - low[j]
        move = min(best / (top - residuals[j]), rise, fall)
        beta[i] = high[i] if move == rise else beta[i] + move
        beta[j] = low[j] if move == fall else beta[j] - move
        for k in range(len(beta)):
            residuals[k] -= move * (gram[i, k] - gram[j, k])
    return most_steps


@kernel
def subtract_rows(cache: Floats, slots: Ints, moves: Floats, residuals: Floats) -> None:
    """residuals −= moves · cache[slots], summed in double precision."""
    for at in range(len(slots)):
        row, move = cache[slots[at]], moves[at]
        for k in range(len(residuals)):
            residuals[k] -= move * row[k]
