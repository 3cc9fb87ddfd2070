"""The kernels of the Gaussian anomaly detector."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.bayes.frequencies import slot_of
from algorithms.compiled import kernel
from algorithms.numerics.robust import MAX_DEVIATIONS


class Density(NamedTuple):
    """A fitted Gaussian detector, in the form that `score_rows` reads."""

    numbers: Ints
    """The positions of the numeric features."""
    scaling: Floats
    """Three rows: each number's knee, mean and inverse standard deviation."""
    precision: Floats
    """The inverse of the numbers' correlation matrix, or empty if they are independent."""
    categories: Ints
    """The positions of the categorical features."""
    starts: Ints
    """The first slot of each categorical feature in `level_scores`, then the number of slots."""
    level_scores: Floats
    """For each slot, −log of its frequency, minus the mean of that over its feature."""
    base: float
    """The mean score of a normal row."""


@kernel(inline=True)
def _log_transformed(value: float, knee: float) -> float:
    """Return about `value` below the knee, and a logarithm above. A knee of 0 changes nothing."""
    return knee * np.log1p(value / knee) if knee > 0 and value > 0 else value


@kernel
def read_numbers(X: Floats, positions: Ints, knees: Floats, out: Floats) -> None:
    """Copy the columns of `X` at `positions` to `out`, log-transforming those with a knee."""
    for row in range(len(X)):
        for at in range(len(positions)):
            out[row, at] = _log_transformed(X[row, positions[at]], knees[at])


@kernel(reorder=True)
def impute(z: Floats, precision: Floats, missing: Ints, covariance: Floats) -> int:
    """Replace each NaN in `z` by its conditional mean −P_mm⁻¹ P_mo z_o, and return their count.

    P is the `precision`, and m and o are the missing and observed positions. The missing positions
    are written to `missing`, and their conditional covariance P_mm⁻¹ to `covariance`, which needs
    one spare column.
    """
    count = 0
    for at in range(len(z)):
        if z[at] != z[at]:
            z[at], missing[count] = 0.0, at
            count += 1
    for i in range(count):
        for j in range(count):
            covariance[i, j] = precision[missing[i], missing[j]]
        product = 0.0
        for at in range(len(z)):
            product += precision[missing[i], at] * z[at]
        covariance[i, count] = product
    # This is Gauss-Jordan elimination in place. A positive definite matrix needs no pivoting.
    for i in range(count):
        pivot, covariance[i, i] = covariance[i, i], 1.0
        for j in range(count + 1):
            covariance[i, j] /= pivot
        for other in range(count):
            if other != i:
                factor, covariance[other, i] = covariance[other, i], 0.0
                for j in range(count + 1):
                    covariance[other, j] -= factor * covariance[i, j]
    for i in range(count):
        z[missing[i]] = -covariance[i, count]
    return count


@kernel
def impute_rows(Z: Floats, weight: Floats, precision: Floats, scatter: Floats) -> None:
    """Impute the standardised rows `Z`, adding the imputed values' covariance to `scatter`."""
    missing, covariance = np.empty(Z.shape[1], np.int64), np.empty((Z.shape[1], Z.shape[1] + 1))
    for row in range(len(Z)):
        count = impute(Z[row], precision, missing, covariance)
        for i in range(count):
            for j in range(count):
                scatter[missing[i], missing[j]] += weight[row] * covariance[i, j]


@kernel(reorder=True)
def score_rows(X: Floats, density: Density, contributions: Floats, scores: Floats) -> None:
    """Write each row's score: the base, plus a contribution from each feature that averages 0.

    `contributions` is filled too, as rows by features, unless it is empty.
    """
    numbers, scaling, precision, categories, starts, level_scores, base = density
    width, joint, explained = len(numbers), len(precision), len(contributions) > 0
    z, terms = np.empty(width), np.empty(width)
    missing, covariance = np.empty(joint, np.int64), np.empty((joint, joint + 1))
    for row in range(len(X)):
        for at in range(width):
            z[at] = _log_transformed(X[row, numbers[at]], scaling[0, at])
        missing_count = 0
        for at in range(width):
            value = (z[at] - scaling[1, at]) * scaling[2, at]
            value = MAX_DEVIATIONS if value > MAX_DEVIATIONS else value
            z[at] = -MAX_DEVIATIONS if value < -MAX_DEVIATIONS else value
            terms[at] = (z[at] * z[at] - 1) / 2 if value == value else 0.0
            missing_count += value != value
        if joint:
            count = impute(z, precision, missing, covariance) if missing_count else 0
            for at in range(width):
                product = 0.0
                for other in range(width):
                    product += precision[at, other] * z[other]
                terms[at] = (z[at] * product - 1) / 2
            for at in range(count):
                terms[missing[at]] = 0.0
        total = base
        for at in range(width):
            total += terms[at]
        for at in range(len(categories)):
            term = level_scores[slot_of(X[row, categories[at]], starts[at], starts[at + 1])]
            total += term
            if explained:
                contributions[row, categories[at]] = term
        if explained:
            for at in range(width):
                contributions[row, numbers[at]] = terms[at]
        scores[row] = total
