"""Loops over the cells of rows under a Gaussian density."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.bayes.frequencies import slot_of
from algorithms.compiled import kernel

# Far enough that no real value is touched, near enough that sums of squares stay finite.
_MAX_DEVIATIONS = 1e15


@kernel(inline=True)
def _straightened(value: float, knee: float) -> float:
    """About `value` below the knee and its logarithm above; a knee of 0 changes nothing."""
    return knee * np.log1p(value / knee) if knee > 0 and value > 0 else value


@kernel
def read_numbers(X: Floats, positions: Ints, knees: Floats, out: Floats) -> None:
    """Copy the columns at `positions`, straightening the skewed ones."""
    for row in range(len(X)):
        for at in range(len(positions)):
            out[row, at] = _straightened(X[row, positions[at]], knees[at])


@kernel(reorder=True)
def _complete(z: Floats, precision: Floats, missing: Ints, doubt: Floats) -> int:
    """Replace each NaN by its mean given the others: −P_mm⁻¹ P_mo z_o, for precision P.

    Returns how many were missing, lists them, and leaves their covariance P_mm⁻¹ in `doubt`.
    """
    count = 0
    for at in range(len(z)):
        if z[at] != z[at]:
            z[at], missing[count] = 0.0, at
            count += 1
    for i in range(count):
        for j in range(count):
            doubt[i, j] = precision[missing[i], missing[j]]
        pull = 0.0
        for at in range(len(z)):
            pull += precision[missing[i], at] * z[at]
        doubt[i, count] = pull
    # Gauss-Jordan in place, which needs no pivoting on a positive definite matrix.
    for i in range(count):
        pivot, doubt[i, i] = doubt[i, i], 1.0
        for j in range(count + 1):
            doubt[i, j] /= pivot
        for other in range(count):
            if other != i:
                factor, doubt[other, i] = doubt[other, i], 0.0
                for j in range(count + 1):
                    doubt[other, j] -= factor * doubt[i, j]
    for i in range(count):
        z[missing[i]] = -doubt[i, count]
    return count


@kernel
def complete_rows(Z: Floats, weight: Floats, precision: Floats, scatter: Floats) -> None:
    """Fill in standardised rows, and add the covariance of what was filled in to `scatter`."""
    missing, doubt = np.empty(Z.shape[1], np.int64), np.empty((Z.shape[1], Z.shape[1] + 1))
    for row in range(len(Z)):
        count = _complete(Z[row], precision, missing, doubt)
        for i in range(count):
            for j in range(count):
                scatter[missing[i], missing[j]] += weight[row] * doubt[i, j]


@kernel(reorder=True)
def score_rows(
    X: Floats,
    numbers: Ints,
    scaling: Floats,
    precision: Floats,
    categories: Ints,
    starts: Ints,
    surprises: Floats,
    base: float,
    parts: Floats,
    scores: Floats,
) -> None:
    """Score each row as `base` plus a part for each feature, which is 0 on average.

    `scaling` holds the numbers' knees, means and inverse deviations, and `precision` is empty if
    they are independent. `parts` is filled if it has rows.
    """
    width, joint, explained = len(numbers), len(precision), len(parts) > 0
    z, terms = np.empty(width), np.empty(width)
    missing, doubt = np.empty(joint, np.int64), np.empty((joint, joint + 1))
    for row in range(len(X)):
        for at in range(width):
            z[at] = _straightened(X[row, numbers[at]], scaling[0, at])
        gaps = 0
        for at in range(width):
            value = (z[at] - scaling[1, at]) * scaling[2, at]
            value = _MAX_DEVIATIONS if value > _MAX_DEVIATIONS else value
            z[at] = -_MAX_DEVIATIONS if value < -_MAX_DEVIATIONS else value
            terms[at] = (z[at] * z[at] - 1) / 2 if value == value else 0.0
            gaps += value != value
        if joint:
            count = _complete(z, precision, missing, doubt) if gaps else 0
            for at in range(width):
                pull = 0.0
                for other in range(width):
                    pull += precision[at, other] * z[other]
                terms[at] = (z[at] * pull - 1) / 2
            for at in range(count):
                terms[missing[at]] = 0.0
        total = base
        for at in range(width):
            total += terms[at]
        for at in range(len(categories)):
            term = surprises[slot_of(X[row, categories[at]], starts[at], starts[at + 1])]
            total += term
            if explained:
                parts[row, categories[at]] = term
        if explained:
            for at in range(width):
                parts[row, numbers[at]] = terms[at]
        scores[row] = total
