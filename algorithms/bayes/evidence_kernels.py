"""Loops that add up each feature's evidence for each class."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.bayes.frequencies import slot_of
from algorithms.compiled import kernel

_MAX_SQUARE = 1e30


@kernel
def split_sparse(
    data: Floats,
    indices: Ints,
    indptr: Ints,
    places: Ints,
    token_logs: Floats,
    cells: Floats,
    evidence: Floats,
) -> None:
    """Add the tokens of CSR rows to `evidence`, and copy their other features to `cells`.

    A feature's place is its column in `cells` or, if negative, ~ its row in `token_logs`.
    """
    for row in range(len(cells)):
        for entry in range(indptr[row], indptr[row + 1]):
            place, value = places[indices[entry]], data[entry]
            if place >= 0:
                cells[row, place] = value
            elif value > 0:
                for label in range(evidence.shape[1]):
                    evidence[row, label] += value * token_logs[~place, label]


@kernel(reorder=True)
def posteriors(
    cells: Floats,
    log_priors: Floats,
    numbers: Ints,
    bells: Floats,
    categories: Ints,
    starts: Ints,
    level_logs: Floats,
    parts: Floats,
    evidence: Floats,
) -> None:
    """Add the priors and the cells' log-likelihoods to `evidence`, and turn it into probabilities.

    `bells` holds means, 1/2σ² and −log σ, classes by numbers. `parts` is filled if it has rows.
    """
    classes, explained = len(log_priors), len(parts) > 0
    values, terms = np.empty(len(numbers)), np.empty(len(numbers))
    for row in range(len(cells)):
        for at in range(len(numbers)):
            values[at] = cells[row, numbers[at]]
        for at in range(len(categories)):
            slot = slot_of(cells[row, categories[at]], starts[at], starts[at + 1])
            for label in range(classes):
                evidence[row, label] += level_logs[slot, label]
                if explained:
                    parts[row, categories[at], label] = level_logs[slot, label]
        best = -np.inf
        for label in range(classes):
            total = evidence[row, label] + log_priors[label]
            for at in range(len(numbers)):
                gap = values[at] - bells[0, label, at]
                square = gap * gap * bells[1, label, at]
                square = _MAX_SQUARE if square > _MAX_SQUARE else square
                terms[at] = bells[2, label, at] - square if square == square else 0.0
                total += terms[at]
            if explained:
                for at in range(len(numbers)):
                    parts[row, numbers[at], label] = terms[at]
            evidence[row, label], best = total, max(best, total)
        total = 0.0
        for label in range(classes):
            evidence[row, label] = np.exp(evidence[row, label] - best)
            total += evidence[row, label]
        for label in range(classes):
            evidence[row, label] /= total
