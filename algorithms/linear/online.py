"""Updating a linear model a row at a time: a Kalman filter with a diagonal precision.

Each coefficient moves in inverse proportion to the evidence behind it, so a new word is learned
at once and a settled weight slowly. The step shrinks as a row's leverage grows and its residual
is bounded, so no row, however wild, moves the model by more than a few standard errors.
"""

import math

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.linear.links import IDENTITY
from algorithms.linear.losses import to_residuals

_DEVIATIONS = 3.0
_NOISE_MEMORY = 50


@kernel
def filter_rows(
    rows: tuple[Floats, Ints, Ints, Floats, Floats],
    link: int,
    bend: float,
    noise: float,
    prior: float,
    evidence: Floats,
    weights: Floats,
) -> float:
    """Update `weights`, outputs by columns, and their `evidence` from CSR rows.

    `bend` is the loss's typical second derivative. Returns the updated variance of the `noise`,
    which bounds a regression's residuals.
    """
    data, indices, indptr, y, weight = rows
    residuals = np.empty((1, len(weights)))
    for i in range(len(y)):
        leverage = 0.0
        for at in range(indptr[i], indptr[i + 1]):
            leverage += data[at] * data[at] / (prior + evidence[indices[at]])
        for k in range(len(weights)):
            residuals[0, k] = 0.0
            for at in range(indptr[i], indptr[i + 1]):
                residuals[0, k] += data[at] * weights[k, indices[at]]
        if weight[i] == 0 or not leverage < 1e100:
            continue
        to_residuals(link, y[i : i + 1], weight[i : i + 1], residuals)
        damping = 1 + bend * weight[i] * leverage
        if link == IDENTITY:
            bound = _DEVIATIONS * math.sqrt(noise)
            error = min(max(residuals[0, 0] / weight[i], -bound), bound)
            residuals[0, 0] = weight[i] * error
            noise += (error * error - noise) / _NOISE_MEMORY
        for at in range(indptr[i], indptr[i + 1]):
            j = indices[at]
            gain = data[at] / (prior + evidence[j]) / damping
            for k in range(len(weights)):
                weights[k, j] -= gain * residuals[0, k]
            evidence[j] += bend * weight[i] * data[at] * data[at] / damping
    return noise
