"""From scores to probabilities."""

import math

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel


@kernel(inline=True)
def sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-score))


@kernel(inline=True)
def softmax(scores: Floats, chances: Floats, widest_gap: float) -> float:
    """Fill `chances`, which may be `scores`, in their own precision. Return log Σ exp(score).

    A score counts as at most `widest_gap` below the highest.
    """
    real = chances.dtype.type
    top, total = scores[0], real(0)
    for at in range(len(scores)):
        top = max(top, scores[at])
    for at in range(len(scores)):
        gap = real(top - scores[at])
        chances[at] = np.exp(-real(widest_gap) if gap > widest_gap else -gap)
        total += chances[at]
    for at in range(len(scores)):
        chances[at] /= total
    return float(top + math.log(total))
