"""A loss returns Σ weight · loss over some rows, and sets `slopes` to its gradient by `scores`."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.softmax import softmax

Loss = Callable[[Floats, Array, Floats, Floats], float]

# Wider gaps between scores would breed denormal numbers, which slow every later product.
_WIDEST_GAP = 30.0


def class_chances(scores: Floats) -> Floats:
    """The softmax of each row, in float64."""
    _fill_chances(scores, chances := np.empty(scores.shape))
    return chances


@kernel
def _fill_chances(scores: Floats, chances: Floats) -> None:
    for row in range(len(scores)):
        softmax(scores[row], chances[row], _WIDEST_GAP)


@kernel
def softmax_cross_entropy(scores: Floats, codes: Ints, weight: Floats, slopes: Floats) -> float:
    """−log of the chance given to each row's class."""
    _fill_chances(scores, slopes)
    cost = 0.0
    for row in range(len(scores)):
        cost -= weight[row] * np.log(slopes[row, codes[row]])
        slopes[row, codes[row]] -= 1
        share = slopes.dtype.type(weight[row])
        for column in range(scores.shape[1]):
            slopes[row, column] *= share
    return cost


@kernel
def sigmoid_cross_entropy(scores: Floats, labels: Ints, weight: Floats, slopes: Floats) -> float:
    """−log of the chance given to the truth about each label, summed over labels."""
    cost = 0.0
    for row in range(len(scores)):
        for column in range(scores.shape[1]):
            score, label = scores[row, column], labels[row, column]
            odds = np.exp(-min(abs(score), _WIDEST_GAP))
            cost += weight[row] * (max(score, 0) - score * label + np.log1p(odds))
            slopes[row, column] = weight[row] * ((1 if score > 0 else odds) / (1 + odds) - label)
    return cost


@kernel(reorder=True)
def squared_error(scores: Floats, targets: Floats, weight: Floats, slopes: Floats) -> float:
    """Half the squared distance from the targets."""
    real, cost = slopes.dtype.type, 0.0
    for row in range(len(scores)):
        share, total = real(weight[row]), 0.0
        for column in range(scores.shape[1]):
            error = scores[row, column] - targets[row, column]
            total += np.float64(error) * error
            slopes[row, column] = share * error
        cost += weight[row] * total / 2
    return cost
