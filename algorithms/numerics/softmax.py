"""The sigmoid and softmax functions. All but `softmax_rows` are for use inside kernels."""

import math

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel


@kernel(inline=True)
def sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-score))


@kernel(inline=True)
def softmax(scores: Floats, probabilities: Floats, max_gap: float) -> float:
    """Write the softmax of `scores` to `probabilities`, and return log Σ exp(score).

    The two may be the same array, and the work is done in the precision of `probabilities`. A score
    counts as at most `max_gap` below the highest.
    """
    real = probabilities.dtype.type
    top, total = scores[0], real(0)
    for at in range(len(scores)):
        top = max(top, scores[at])
    for at in range(len(scores)):
        gap = real(top - scores[at])
        probabilities[at] = np.exp(-real(max_gap) if gap > max_gap else -gap)
        total += probabilities[at]
    for at in range(len(scores)):
        probabilities[at] /= total
    return float(top + math.log(total))


@kernel
def softmax_rows(scores: Floats, probabilities: Floats, max_gap: float) -> None:
    """Apply `softmax` to each row."""
    for row in range(len(scores)):
        softmax(scores[row], probabilities[row], max_gap)
