"""Kernels for the loss that goes with each link: squared error, log loss and cross-entropy.

For all three, the derivative by a score is the residual: the output less the target.
"""

import math

from algorithms.arrays import Floats
from algorithms.compiled import kernel
from algorithms.linear.links import IDENTITY, SIGMOID


@kernel
def to_residuals(link: int, y: Floats, weight: Floats, scores: Floats) -> float:
    """Replace `scores`, rows by outputs, with weighted residuals; return the weighted loss."""
    outputs, total = scores.shape[1], 0.0
    for i in range(len(y)):
        loss = 0.0
        if link == IDENTITY:
            error = scores[i, 0] - y[i]
            scores[i, 0], loss = weight[i] * error, error * error / 2
        elif link == SIGMOID:
            for k in range(outputs):
                sign = 1.0 if y[i] == (k if outputs > 1 else 1) else -1.0
                margin = sign * scores[i, k]
                odds = math.exp(-abs(margin))
                loss += math.log1p(odds) + max(-margin, 0.0)
                scores[i, k] = -sign * weight[i] * (odds if margin > 0 else 1.0) / (1 + odds)
        else:
            label, top, partition = int(y[i]), -math.inf, 0.0
            for k in range(outputs):
                top = max(top, scores[i, k])
            loss = top - scores[i, label]
            for k in range(outputs):
                scores[i, k] = math.exp(scores[i, k] - top)
                partition += scores[i, k]
            loss += math.log(partition)
            for k in range(outputs):
                scores[i, k] *= weight[i] / partition
            scores[i, label] -= weight[i]
        total += weight[i] * loss
    return total
