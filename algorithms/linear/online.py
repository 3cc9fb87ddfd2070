"""Updating a linear model one row at a time, by a Kalman filter with a diagonal precision.

Each coefficient moves in inverse proportion to its precision, so a new word is learned at once and
a well-known coefficient changes slowly. The step shrinks as a row's leverage grows, and its
residual is clipped, so even an extreme row moves the model by only a few standard errors.
"""

import math

import numpy as np

from algorithms.arrays import Floats
from algorithms.compiled import kernel
from algorithms.linear.flat_rows import FlatBlock
from algorithms.linear.links import IDENTITY
from algorithms.linear.losses import to_residuals

_MAX_RESIDUAL_DEVIATIONS = 3.0
_NOISE_MEMORY_ROWS = 50


@kernel
def kalman_update(
    rows: FlatBlock,
    link: int,
    max_hessian: float,
    noise: float,
    prior: float,
    precision: Floats,
    weights: Floats,
) -> float:
    """Update `weights` and `precision` in place from sparse `rows`. Return the new `noise`.

    Args:
        max_hessian: The largest second derivative of the loss by one score.
        noise: The variance of a regression's residuals, which sets where they are clipped.
        prior: The precision of a coefficient before any row has been seen.
        weights: Outputs by columns. The first column of `rows` is all ones, for the intercept.
    """
    data, indices, indptr, y, weight = rows
    residuals = np.empty((1, len(weights)))
    for i in range(len(y)):
        leverage = 0.0
        for at in range(indptr[i], indptr[i + 1]):
            leverage += data[at] * data[at] / (prior + precision[indices[at]])
        for k in range(len(weights)):
            residuals[0, k] = 0.0
            for at in range(indptr[i], indptr[i + 1]):
                residuals[0, k] += data[at] * weights[k, indices[at]]
        if weight[i] == 0 or not leverage < 1e100:
            continue
        to_residuals(link, y[i : i + 1], weight[i : i + 1], residuals)
        damping = 1 + max_hessian * weight[i] * leverage
        if link == IDENTITY:
            bound = _MAX_RESIDUAL_DEVIATIONS * math.sqrt(noise)
            error = min(max(residuals[0, 0] / weight[i], -bound), bound)
            residuals[0, 0] = weight[i] * error
            noise += (error * error - noise) / _NOISE_MEMORY_ROWS
        for at in range(indptr[i], indptr[i + 1]):
            j = indices[at]
            gain = data[at] / (prior + precision[j]) / damping
            for k in range(len(weights)):
                weights[k, j] -= gain * residuals[0, k]
            precision[j] += max_hessian * weight[i] * data[at] * data[at] / damping
    return noise
