"""Kernels that compute a linear model's scores and turn them into probabilities."""

import math

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.softmax import sigmoid, softmax

IDENTITY, SIGMOID, SOFTMAX = range(3)


@kernel(inline=True)
def _link_row(link: int, outputs: int, row: Floats) -> None:
    """Turn a row's scores into probabilities, in place. A lone score is for the second class."""
    for k in range(outputs):
        # Extreme feature values can overflow the score, and must still get an answer.
        row[k] = 0.0 if math.isnan(row[k]) else min(max(row[k], -1e300), 1e300)
    if outputs < len(row):
        row[0], row[1] = sigmoid(-row[0]), sigmoid(row[0])
    else:
        if link == SIGMOID:
            # Normalising the sigmoids is a softmax of their logarithms, which cannot underflow.
            for k in range(outputs):
                row[k] = min(row[k], 0.0) - math.log1p(math.exp(-abs(row[k])))
        softmax(row, row, math.inf)
    for k in range(len(row) if len(row) > 1 else 0):
        # Rounding must not turn a probability into a certainty, whose logarithm is infinite.
        row[k] = min(max(row[k], 1e-300), 1 - 2.0**-53)


@kernel(reorder=True)
def dense_outputs(X: Floats, coef: Floats, intercept: Floats, link: int, out: Floats) -> None:
    """Fill `out` with the `link` of X·coefᵀ + intercept."""
    for i in range(X.shape[0]):
        for k in range(coef.shape[0]):
            score = 0.0
            for j in range(coef.shape[1]):
                score += X[i, j] * coef[k, j]
            out[i, k] = score + intercept[k]
        if link != IDENTITY:
            _link_row(link, coef.shape[0], out[i])


@kernel
def sparse_outputs(
    data: Floats,
    indices: Ints,
    indptr: Ints,
    coef: Floats,
    intercept: Floats,
    link: int,
    out: Floats,
) -> None:
    """Do what `dense_outputs` does for the three arrays of a CSR matrix."""
    for i in range(len(indptr) - 1):
        for k in range(coef.shape[0]):
            score = 0.0
            for at in range(indptr[i], indptr[i + 1]):
                score += data[at] * coef[k, indices[at]]
            out[i, k] = score + intercept[k]
        if link != IDENTITY:
            _link_row(link, coef.shape[0], out[i])
