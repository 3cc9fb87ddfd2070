"""The kernels of the anomaly ensemble."""

import math
from typing import NamedTuple

import numpy as np

from algorithms.anomaly.density_kernels import impute
from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.robust import MAX_DEVIATIONS

# The detectors, which are the columns of a matrix of raw scores. The first four are also the
# columns of a matrix of verdicts, where the last two are parts of `DISTANT`.
DISTANT, EXTREME, CONDITIONAL, RARE, MAHALANOBIS, SEVERAL = range(6)
# An explanation has a layer for each of the first three, and then one of predicted deviations.
PREDICTED = 3

# Past the highest known score, the tail is taken to fall as a power law with this exponent.
_TAIL_EXPONENT = 7


class ProfileArrays(NamedTuple):
    """A fitted `Profile`, in the form that `detect` reads. That class describes the fields."""

    limits: Floats
    prototypes: Floats
    shares: Floats
    radius: float
    core_mean: Floats
    core_precision: Floats
    term: int
    groups: Ints
    log_weights: Floats
    means: Floats
    precisions: Floats
    tolerances: Floats


@kernel
def find_cells(X: Floats, positions: Ints, bins: Floats, terms: Ints, starts: Ints) -> Ints:
    """Return each row's cell in each term's table. `Context` describes the arguments."""
    cells = np.empty((len(X), len(terms)), np.int64)
    for row in range(len(X)):
        for term in range(len(terms)):
            cell = 0
            for axis in terms[term]:
                if axis >= 0:
                    low, width, count = bins[axis, 0], bins[axis, 1], int(bins[axis, 2])
                    place = (X[row, positions[axis]] - low) / width
                    cell = cell * (count + 1) + (int(place) if 0 <= place < count else count)
            cells[row, term] = starts[term] + cell
    return cells


@kernel
def standardise(
    X: Floats,
    measured: Ints,
    knees: Floats,
    cells: Ints,
    shifts: Floats,
    stretches: Floats,
    variances: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Return the measurements' deviations from their centres, those centres, and their scales."""
    shape = len(X), len(measured)
    deviations, centres, scales = np.empty(shape), np.zeros(shape), np.ones(shape)
    uncertainty = np.empty(len(measured))
    for row in range(len(X)):
        uncertainty[:] = 0
        for cell in cells[row]:
            for at in range(len(measured)):
                centres[row, at] += shifts[cell, at]
                uncertainty[at] += variances[cell, at]
                scales[row, at] *= stretches[cell, at] if cell < len(stretches) else 1.0
        for at in range(len(measured)):
            if uncertainty[at]:
                scales[row, at] = math.hypot(scales[row, at], math.sqrt(uncertainty[at]))
            value = X[row, measured[at]]
            value = math.asinh(value / knees[at]) if knees[at] else value
            value = (value - centres[row, at]) / scales[row, at]
            too_far = abs(value) > MAX_DEVIATIONS
            deviations[row, at] = math.copysign(MAX_DEVIATIONS, value) if too_far else value
    return deviations, centres, scales


@kernel
def compress(deviations: Floats) -> Floats:
    """Leave small deviations as they are and take about the logarithm of large ones."""
    return 2 * np.arcsinh(deviations / 2)


@kernel(reorder=True)
def _distance(values: Floats, profile: ProfileArrays) -> tuple[float, int]:
    """Return a power mean of the distances to the prototypes, and which of them is nearest.

    The nearest few rule that mean, so it stands in for the distance to a row's nearest neighbours.
    """
    prototypes = profile.prototypes
    total, nearest, least = 0.0, 0, np.inf
    for prototype in range(len(prototypes)):
        squared = profile.radius**2
        for at in range(len(values)):
            gap = values[at] - prototypes[prototype, at]
            squared += gap * gap if gap == gap else 0.0
        total += profile.shares[prototype] / squared**4
        if squared < least:
            nearest, least = prototype, squared
    return total ** (-1 / 8), nearest


@kernel(reorder=True)
def _mahalanobis(values: Floats, profile: ProfileArrays) -> float:
    """Return the distance from the middle of the core, with missing values at their likeliest."""
    precision, width = profile.core_precision, len(profile.core_mean)
    gaps, squared = values[:width] - profile.core_mean, 0.0
    impute(gaps, precision, np.empty(width, np.int64), np.empty((width, width + 1)))
    for at in range(width):
        for other in range(width):
            squared += gaps[at] * precision[at, other] * gaps[other]
    return math.sqrt(max(squared, 0.0))


@kernel(reorder=True)
def _predict_each(
    values: Floats, log_weights: Floats, profile: ProfileArrays, errors: Floats, predicted: Floats
) -> None:
    """Predict each value from the others under the mixture, and write its error in deviations.

    In a component with precision P, the error of value j is (P(x − μ))ⱼ / √Pⱼⱼ. A component's
    weight is its probability given the other values. The errors are joined through their densities.
    """
    count, width = profile.means.shape
    steps, squares, logs = np.empty((3, width, count))
    gaps, missing = np.empty(width), np.empty(width, np.int64)
    covariance = np.empty((width, width + 1))
    for component in range(count):
        precision, log_density = profile.precisions[component], log_weights[component]
        for at in range(width):
            gaps[at] = values[at] - profile.means[component, at]
        impute(gaps, precision, missing, covariance)
        for at in range(width):
            product = 0.0
            for other in range(width):
                product += precision[at, other] * gaps[other]
            log_density -= gaps[at] * product / 2
            steps[at, component] = product / precision[at, at]
            squares[at, component] = product * steps[at, component]
        for at in range(width):
            left_out = squares[at, component] - math.log(precision[at, at])
            logs[at, component] = log_density + left_out / 2
    for at in range(width):
        top, joint_top = -np.inf, -np.inf
        for component in range(count):
            top = max(top, logs[at, component])
            joint_top = max(joint_top, logs[at, component] - squares[at, component] / 2)
        total, joint, step = 0.0, 0.0, 0.0
        for component in range(count):
            weight = math.exp(logs[at, component] - top)
            total, step = total + weight, step + weight * steps[at, component]
            joint += math.exp(logs[at, component] - squares[at, component] / 2 - joint_top)
        squared = 2 * (top - joint_top + math.log(total / joint))
        errors[at] = math.sqrt(max(squared, 0.0)) / profile.tolerances[at]
        predicted[at] = 2 * math.sinh((values[at] - step / total) / 2)


@kernel
def detect(deviations: Floats, cells: Ints, profile: ProfileArrays, explanation: Floats) -> Floats:
    """Return the raw scores of all detectors but `RARE`, as rows by detectors.

    `explanation` is filled too, as rows by layers by measurements, unless it is empty.
    """
    scores, compressed = np.zeros((len(deviations), 6)), compress(deviations)
    unused = np.zeros((4, deviations.shape[1]))
    for row in range(len(deviations)):
        layers, values = explanation[row] if len(explanation) else unused, compressed[row]
        scores[row, DISTANT], nearest = _distance(values, profile)
        scores[row, MAHALANOBIS] = _mahalanobis(values, profile)
        cell = cells[row, profile.term]
        group = profile.groups[cell] if cell < len(profile.groups) else 0
        _predict_each(
            values, profile.log_weights[group], profile, layers[CONDITIONAL], layers[PREDICTED]
        )
        for at, deviation in enumerate(deviations[row]):
            if deviation == deviation:
                layers[DISTANT, at] = abs(values[at] - profile.prototypes[nearest, at])
                layers[EXTREME, at] = abs(deviation) * profile.limits[int(deviation > 0), at]
                scores[row, SEVERAL] += math.log1p(deviation * deviation)
                for detector in (EXTREME, CONDITIONAL):
                    scores[row, detector] = max(scores[row, detector], layers[detector, at])
    return scores


@kernel
def calibrate(verdicts: Floats, knots: Floats, levels: Floats) -> Floats:
    """Map each row's highest verdict to a score, by interpolating `levels` between `knots`."""
    scores = np.empty(len(verdicts))
    for row in range(len(verdicts)):
        verdict, above = verdicts[row].max(), 0
        while above < len(knots) and knots[above] < verdict:
            above += 1
        if above == len(knots):
            ratio = 1 + (verdict - knots[-1]) / max(knots[-1], 1.0)
            scores[row] = levels[-1] + _TAIL_EXPONENT * math.log10(ratio)
        elif above:
            share = (verdict - knots[above - 1]) / (knots[above] - knots[above - 1])
            scores[row] = levels[above - 1] + share * (levels[above] - levels[above - 1])
        else:
            scores[row] = levels[0]
    return scores
