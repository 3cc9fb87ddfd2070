"""Loss functions for networks.

Each takes the output `scores`, the targets and the rows' weights. It returns Σ weight · loss over
the rows, and fills `gradients` with the gradient of that sum for each score.
"""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.softmax import softmax_rows

Loss = Callable[[Floats, Array, Floats, Floats], float]

# Wider gaps between scores would give denormal numbers, which slow every later product.
_MAX_LOGIT_GAP = 30.0


def class_probabilities(scores: Floats) -> Floats:
    """Return the softmax of each row, in float64."""
    softmax_rows(scores, probabilities := np.empty(scores.shape), _MAX_LOGIT_GAP)
    return probabilities


@kernel
def softmax_cross_entropy(scores: Floats, codes: Ints, weight: Floats, gradients: Floats) -> float:
    """A row's loss is −log of the probability that the softmax gives its class."""
    softmax_rows(scores, gradients, _MAX_LOGIT_GAP)
    cost = 0.0
    for row in range(len(scores)):
        cost -= weight[row] * np.log(gradients[row, codes[row]])
        gradients[row, codes[row]] -= 1
        row_weight = gradients.dtype.type(weight[row])
        for column in range(scores.shape[1]):
            gradients[row, column] *= row_weight
    return cost


@kernel
def sigmoid_cross_entropy(scores: Floats, labels: Ints, weight: Floats, gradients: Floats) -> float:
    """A row's loss is the binary cross-entropy of each label's sigmoid, summed over labels."""
    cost = 0.0
    for row in range(len(scores)):
        for column in range(scores.shape[1]):
            score, label = scores[row, column], labels[row, column]
            odds = np.exp(-min(abs(score), _MAX_LOGIT_GAP))
            cost += weight[row] * (max(score, 0) - score * label + np.log1p(odds))
            gradients[row, column] = weight[row] * ((1 if score > 0 else odds) / (1 + odds) - label)
    return cost


@kernel(reorder=True)
def squared_error(scores: Floats, targets: Floats, weight: Floats, gradients: Floats) -> float:
    """A row's loss is half its squared distance from its targets."""
    as_dtype, cost = gradients.dtype.type, 0.0
    for row in range(len(scores)):
        row_weight, total = as_dtype(weight[row]), 0.0
        for column in range(scores.shape[1]):
            error = scores[row, column] - targets[row, column]
            total += np.float64(error) * error
            gradients[row, column] = row_weight * error
        cost += weight[row] * total / 2
    return cost
