"""Kernels of sequential minimal optimisation. A row's residual is yᵢ − Σⱼ βⱼKᵢⱼ."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

_MIN_BEND = 1e-12
_POSITION = 2**16 - 1
_MAGNITUDE = 2**63 - 1
_NOBODY = -(2**63)


@kernel(inline=True)
def _ranked(value: float, position: int) -> int:
    """An integer that sorts like `value` and ends in `position`: its maximum vectorises."""
    bits = np.float64(value).view(np.int64)
    return int((bits ^ (bits >> 63 & _MAGNITUDE)) & ~_POSITION | position)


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
        best = _NOBODY
        for k in range(len(beta)):
            rank = _ranked(residuals[k], k)
            best = max(best, rank if beta[k] < high[k] else _NOBODY)
        if best == _NOBODY:
            return step
        i, best, violators = best & _POSITION, _NOBODY, 0
        top, own = residuals[i], diagonal[i]
        for k in range(len(beta)):
            gap = max(top - residuals[k], 0.0) * (beta[k] > low[k])
            bend = max(own + diagonal[k] - 2 * gram[i, k], _MIN_BEND)
            violators += gap > tolerance
            best = max(best, _ranked(gap * gap / bend, k))
        if not violators:
            return step
        j = best & _POSITION
        rise, fall = high[i] - beta[i], beta[j] - low[j]
        bend = max(own + diagonal[j] - 2 * gram[i, j], _MIN_BEND)
        move = min((top - residuals[j]) / bend, rise, fall)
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
