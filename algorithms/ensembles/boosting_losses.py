"""The losses that boosting lowers. Scores are outputs by rows.

With no classes the loss is half the squared error. Two classes share one score, the log odds of
the second; any other number of classes have a score each, and a softmax.
"""

import math

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel
from algorithms.numerics.softmax import sigmoid, softmax

# A class with no rows starts this unlikely.
_MIN_SHARE = 1e-15


def best_constant(y: Floats, weight: Floats, classes: int) -> Floats:
    """The scores that lower the loss most without looking at a row."""
    if not classes:
        return np.array([np.average(y, weights=weight)])
    shares = np.bincount(y.astype(np.intp), weight, classes) / weight.sum()
    logs: Floats = np.log(np.maximum(shares, _MIN_SHARE))
    return logs[1:] - logs[0] if classes == 2 else logs


@kernel
def derivatives(
    scores: Floats,
    y: Floats,
    weight: Floats,
    classes: int,
    start: int,
    stop: int,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    """The first and second derivatives of some rows' weighted losses by their scores."""
    rows = range(np.uint64(start), np.uint64(stop))
    if classes == 0:
        for row in rows:
            slopes[0, row] = weight[row] * (scores[0, row] - y[row])
            curvatures[0, row] = weight[row]
        return
    for row in rows:
        if classes == 2:
            slopes[0, row] = sigmoid(scores[0, row])
        else:
            softmax(scores[:, row], slopes[:, row], math.inf)
    # All of a softmax's scores move at once, so each takes a shorter step (Friedman, 2001).
    caution = classes / (classes - 1) if classes > 2 else 1.0
    for output in range(len(scores)):
        code = 1 if classes == 2 else output
        for row in rows:
            chance = slopes[output, row]
            slopes[output, row] = weight[row] * (chance - (y[row] == code))
            curvatures[output, row] = weight[row] * caution * chance * (1 - chance)


@kernel
def mean_loss(scores: Floats, y: Floats, weight: Floats, classes: int, stride: int) -> float:
    """The weighted mean loss of every `stride`-th row."""
    total, total_weight, chances = 0.0, 0.0, np.empty(classes)
    for row in range(0, len(y), stride):
        if classes == 0:
            loss = (scores[0, row] - y[row]) ** 2 / 2
        elif classes == 2:
            against = -scores[0, row] if y[row] else scores[0, row]
            loss = max(against, 0.0) + math.log1p(math.exp(-abs(against)))
        else:
            loss = softmax(scores[:, row], chances, math.inf) - scores[int(y[row]), row]
        total += weight[row] * loss
        total_weight += weight[row]
    return total / total_weight


@kernel
def fill_chances(scores: Floats, chances: Floats) -> None:
    """Each class's probability. Here both are rows by outputs, as predictions are."""
    for row in range(len(scores)):
        if chances.shape[1] == 2:
            chances[row, 0], chances[row, 1] = sigmoid(-scores[row, 0]), sigmoid(scores[row, 0])
        else:
            softmax(scores[row], chances[row], math.inf)
