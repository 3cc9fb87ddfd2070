"""Kernels for the loss that goes with each link: squared error, log loss and cross-entropy.

For all three, the derivative by a score is the residual: the output less the target.
"""

import math

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel
from algorithms.linear.links import IDENTITY, SIGMOID
from algorithms.numerics.exponential import exp_negative, log_one_plus

_TILE_CELLS = 2048


@kernel(reorder=True, inline=True)
def _log_loss(positive: bool, weight: float, score: float) -> tuple[float, float]:
    """Return the weighted log loss and the weighted residual of one sigmoid."""
    sign = 1.0 if positive else -1.0
    margin = sign * score
    odds = exp_negative(abs(margin))
    loss = log_one_plus(odds) - (0.0 if margin > 0 else margin)
    return weight * loss, -sign * weight * (odds if margin > 0 else 1.0) / (1 + odds)


@kernel(reorder=True)
def to_residuals(link: int, y: Floats, weight: Floats, scores: Floats) -> float:
    """Replace `scores`, rows by outputs, with weighted residuals. Return the weighted loss."""
    outputs, total = scores.shape[1], 0.0
    # A single row is too short for a loop over it to vectorise.
    cells = scores.reshape(-1)
    if link == IDENTITY:
        for i in range(len(y)):
            error = scores[i, 0] - y[i]
            scores[i, 0] = weight[i] * error
            total += weight[i] * error * error / 2
    elif link == SIGMOID and outputs == 1:
        for i in range(len(y)):
            loss, cells[i] = _log_loss(y[i] == 1, weight[i], cells[i])
            total += loss
    elif link == SIGMOID:
        for i in range(len(y)):
            for k in range(outputs):
                loss, scores[i, k] = _log_loss(y[i] == k, weight[i], scores[i, k])
                total += loss
    else:
        for i in range(len(y)):
            top = -math.inf
            for k in range(outputs):
                top = max(top, scores[i, k])
            for k in range(outputs):
                scores[i, k] = top - scores[i, k]
            total += weight[i] * scores[i, int(y[i])]
        for at in range(len(cells)):
            cells[at] = exp_negative(cells[at])
        for i in range(len(y)):
            normaliser = 0.0
            for k in range(outputs):
                normaliser += scores[i, k]
            total += weight[i] * math.log(normaliser)
            for k in range(outputs):
                scores[i, k] *= weight[i] / normaliser
            scores[i, int(y[i])] -= weight[i]
    return total


@kernel(reorder=True)
def add_gradient(
    link: int, X: Floats, y: Floats, weight: Floats, theta: Floats, gradient: Floats
) -> float:
    """Add to `gradient` that of a single output's weighted loss on dense rows. Return the loss.

    Two matrix products would each read all rows from memory. Here a few rows at a time serve both.
    """
    count, width = X.shape
    tile, total = 8 + _TILE_CELLS // width, 0.0
    scores, coef, by_coef = np.empty((tile, 1)), theta[1:], gradient[1:]
    for start in range(0, count, tile):
        stop = min(start + tile, count)
        rows = X[start:stop]
        for i in range(len(rows)):
            score = theta[0]
            for j in range(width):
                score += rows[i, j] * coef[j]
            scores[i, 0] = score
        total += to_residuals(link, y[start:stop], weight[start:stop], scores[: len(rows)])
        for i in range(len(rows)):
            residual = scores[i, 0]
            gradient[0] += residual
            for j in range(width):
                by_coef[j] += residual * rows[i, j]
    return total
