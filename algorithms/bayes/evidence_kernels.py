"""The kernels of naive Bayes, which add up each feature's log-likelihood for each class."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.bayes.frequencies import slot_of
from algorithms.compiled import kernel
from algorithms.numerics.softmax import softmax

_MAX_SQUARE = 1e30


class Likelihoods(NamedTuple):
    """A fitted naive Bayes model, but for its tokens, in the form that `posteriors` reads."""

    log_priors: Floats
    numbers: Ints
    """The positions of the numeric features among the cells."""
    gaussians: Floats
    """Three matrices of classes by numbers: the means, 1/(2σ²) and −log σ."""
    categories: Ints
    """The positions of the categorical features among the cells."""
    starts: Ints
    """The first slot of each categorical feature, then the number of slots."""
    level_log_likelihoods: Floats
    """Slots by classes."""


@kernel
def split_sparse(
    data: Floats,
    indices: Ints,
    indptr: Ints,
    places: Ints,
    token_log_likelihoods: Floats,
    cells: Floats,
    evidence: Floats,
) -> None:
    """Add the log-likelihood of each row's tokens to `evidence`, and copy the rest to `cells`.

    `data`, `indices` and `indptr` are the arrays of a CSR matrix. A feature's entry in `places` is
    its column in `cells` or, if negative, the bitwise complement of its row in
    `token_log_likelihoods`.
    """
    for row in range(len(cells)):
        for entry in range(indptr[row], indptr[row + 1]):
            place, value = places[indices[entry]], data[entry]
            if place >= 0:
                cells[row, place] = value
            elif value > 0:
                for label in range(evidence.shape[1]):
                    evidence[row, label] += value * token_log_likelihoods[~place, label]


@kernel(reorder=True)
def posteriors(cells: Floats, model: Likelihoods, contributions: Floats, evidence: Floats) -> None:
    """Add the priors and the cells' log-likelihoods to `evidence`, and turn it into probabilities.

    `cells` holds the features that are not tokens, and `evidence` is rows by classes. Unless
    `contributions` is empty, it gets each cell's log-likelihood, as rows by cells by classes.
    """
    log_priors, numbers, gaussians, categories, starts, level_log_likelihoods = model
    classes, explained = len(log_priors), len(contributions) > 0
    values, terms = np.empty(len(numbers)), np.empty(len(numbers))
    for row in range(len(cells)):
        for at in range(len(numbers)):
            values[at] = cells[row, numbers[at]]
        for at in range(len(categories)):
            slot = slot_of(cells[row, categories[at]], starts[at], starts[at + 1])
            for label in range(classes):
                evidence[row, label] += level_log_likelihoods[slot, label]
                if explained:
                    contributions[row, categories[at], label] = level_log_likelihoods[slot, label]
        for label in range(classes):
            total = evidence[row, label] + log_priors[label]
            for at in range(len(numbers)):
                gap = values[at] - gaussians[0, label, at]
                square = gap * gap * gaussians[1, label, at]
                square = _MAX_SQUARE if square > _MAX_SQUARE else square
                terms[at] = gaussians[2, label, at] - square if square == square else 0.0
                total += terms[at]
            if explained:
                for at in range(len(numbers)):
                    contributions[row, numbers[at], label] = terms[at]
            evidence[row, label] = total
        softmax(evidence[row], evidence[row], np.inf)
