"""Shapley values of any function, estimated over a few fixed orders of its inputs.

Starting from a reference row, the inputs take a row's values one at a time, and each is credited
with the change that it brings. Whatever the order, the changes add up to the output less the
reference's. Each order is also walked backwards, which is exact where inputs interact in pairs
(Mitchell, Cooper, Frank and Holmes, 2022).
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from algorithms.arrays import Array, Floats, Ints, Matrix, as_matrix
from algorithms.parallel import chunks

_MAX_PAIRS = 8
_TARGET_PREDICTIONS = 256
_STACKED_CELLS = 2**17


def orders(inputs: int) -> Ints:
    """Draw the permutations of the inputs, one in each row.

    More inputs get fewer permutations, since each step costs one prediction.
    """
    pairs = min(max(_TARGET_PREDICTIONS // (2 * inputs), 1), _MAX_PAIRS) if inputs > 2 else 1
    drawn = np.random.default_rng(0).random((pairs, inputs)).argsort(axis=1)
    return np.concatenate([drawn, drawn[:, ::-1]])


def sampled_shapley(
    output: Callable[[Matrix], Floats], X: Matrix, reference: Matrix, sources: Ints, inputs: int
) -> tuple[Floats, Floats]:
    """Estimate each row's base value, and its Shapley values as rows by inputs.

    Args:
        output: The function to explain, which gives one number for each row. It may be given
            several versions of all the rows, one after another.
        X: The rows to explain.
        reference: A matrix of one row, whose values stand in for the inputs not yet given.
        sources: For each feature of `X`, the input that it belongs to.
        inputs: The number of inputs.
    """
    count, permutations = X.shape[0], orders(inputs)
    references = reference[np.zeros(count, int)]
    base = output(references).astype(float)
    contributions = np.zeros((count, inputs))
    for order in permutations:
        steps = np.argsort(order)
        # Row i of `given` marks the features that have the row's own values after step i.
        given = steps[sources] <= np.arange(inputs)[:, None]
        parts = [output(mixed) for mixed in mixtures(X, references, given)]
        outputs = np.concatenate(parts).reshape(inputs, count)
        contributions += np.diff(outputs, axis=0, prepend=base[None])[steps].T
    return base, contributions / len(permutations)


def mixtures(X: Matrix, others: Matrix, masks: Array) -> Iterator[Matrix]:
    """For each mask, take the features that it marks from `X`, and the rest from `others`.

    The results are stacked, as many as fit in a small matrix, since one call of a model for many
    rows costs less than many calls.
    """
    if sparse.issparse(X):
        both, width = sparse.hstack([others, X], "csr"), X.shape[1]
        for mask in masks:
            yield as_matrix(both[:, np.arange(width) + width * mask], X.dtype, keep_sparse=True)
    else:
        for part in chunks(len(masks), max(1, _STACKED_CELLS // X.size)):
            mixed = np.where(masks[part, None], np.asarray(X), np.asarray(others))
            yield mixed.reshape(-1, X.shape[1])
