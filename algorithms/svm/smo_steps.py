"""The inner loops of sequential minimal optimisation. A row's residual is yᵢ − Σⱼ βⱼKᵢⱼ."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

_MIN_CURVATURE = 1e-12
_POSITION_BITS = 2**16 - 1
_MAGNITUDE_BITS = 2**63 - 1
_NO_CANDIDATE = -(2**63)


@kernel(inline=True)
def _pack_candidate(value: float, position: int) -> int:
    """Pack a signed value and its position into an integer, so that the argmax vectorises."""
    bits = np.float64(value).view(np.int64)
    return int((bits ^ (bits >> 63 & _MAGNITUDE_BITS)) & ~_POSITION_BITS | position)


@kernel
def optimise_pairs(
    gram: Floats,
    low: Floats,
    high: Floats,
    beta: Floats,
    residuals: Floats,
    tolerance: float,
    max_steps: int,
) -> int:
    """Update the β of two rows at a time until no pair gains. Return the number of steps.

    The first row has the largest residual among those whose β can rise. Its partner is the one that
    gains most with it, judged by second derivatives (Fan, Chen and Lin, 2005).

    Args:
        gram: The kernel matrix of these rows.
        low, high: The bounds on `beta`, which is updated in place along with `residuals`.
    """
    diagonal = residuals.copy()
    for k in range(len(beta)):
        diagonal[k] = gram[k, k]
    for step in range(max_steps):
        best = _NO_CANDIDATE
        for k in range(len(beta)):
            candidate = _pack_candidate(residuals[k], k)
            best = max(best, candidate if beta[k] < high[k] else _NO_CANDIDATE)
        if best == _NO_CANDIDATE:
            return step
        i, best, violators = best & _POSITION_BITS, _NO_CANDIDATE, 0
        top, own = residuals[i], diagonal[i]
        for k in range(len(beta)):
            gap = max(top - residuals[k], 0.0) * (beta[k] > low[k])
            curvature = max(own + diagonal[k] - 2 * gram[i, k], _MIN_CURVATURE)
            violators += gap > tolerance
            best = max(best, _pack_candidate(gap * gap / curvature, k))
        if not violators:
            return step
        j = best & _POSITION_BITS
        rise, fall = high[i] - beta[i], beta[j] - low[j]
        curvature = max(own + diagonal[j] - 2 * gram[i, j], _MIN_CURVATURE)
        move = min((top - residuals[j]) / curvature, rise, fall)
        beta[i] = high[i] if move == rise else beta[i] + move
        beta[j] = low[j] if move == fall else beta[j] - move
        for k in range(len(beta)):
            residuals[k] -= move * (gram[i, k] - gram[j, k])
    return max_steps


@kernel
def subtract_rows(cache: Floats, slots: Ints, moves: Floats, residuals: Floats) -> None:
    """Subtract moves · cache[slots] from `residuals`, summing in double precision."""
    for at in range(len(slots)):
        row, move = cache[slots[at]], moves[at]
        for k in range(len(residuals)):
            residuals[k] -= move * row[k]
