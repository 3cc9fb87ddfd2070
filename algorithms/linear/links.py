"""Kernels for a linear model's outputs: a score an output, then the link to probabilities."""

import math

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

IDENTITY, SIGMOID, SOFTMAX = range(3)


@kernel(inline=True)
def sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-score))


@kernel(inline=True)
def _link_row(link: int, outputs: int, out: Floats, i: int) -> None:
    """Turn row i's scores into probabilities. A single score is the second of two classes."""
    top, total = -math.inf, 0.0
    for k in range(outputs):
        # Absurd features overflow the score, and must still get an answer.
        out[i, k] = 0.0 if math.isnan(out[i, k]) else min(max(out[i, k], -1e300), 1e300)
        top = max(top, out[i, k])
    if outputs < out.shape[1]:
        out[i, 0], out[i, 1] = sigmoid(-top), sigmoid(top)
        return
    for k in range(outputs):
        if link == SIGMOID and top > -40:
            out[i, k] = sigmoid(out[i, k])
        else:
            # Far below zero a sigmoid is an exponential, which this keeps from underflowing.
            out[i, k] = math.exp(out[i, k] - top)
        total += out[i, k]
    for k in range(outputs):
        out[i, k] /= total


@kernel(reorder=True)
def dense_outputs(X: Floats, coef: Floats, intercept: Floats, link: int, out: Floats) -> None:
    for i in range(X.shape[0]):
        for k in range(coef.shape[0]):
            score = 0.0
            for j in range(coef.shape[1]):
                score += X[i, j] * coef[k, j]
            out[i, k] = score + intercept[k]
        if link != IDENTITY:
            _link_row(link, coef.shape[0], out, i)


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
    for i in range(len(indptr) - 1):
        for k in range(coef.shape[0]):
            score = 0.0
            for at in range(indptr[i], indptr[i + 1]):
                score += data[at] * coef[k, indices[at]]
            out[i, k] = score + intercept[k]
        if link != IDENTITY:
            _link_row(link, coef.shape[0], out, i)
