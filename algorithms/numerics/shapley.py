"""Shapley values of any function, estimated over a few fixed orders of its inputs.

Starting from a reference row, the inputs take a row's values one at a time, and each is credited
with the change that it brings. Whatever the order, the changes add up to the output less the
reference's. Each order is also walked backwards, which is exact where inputs interact in pairs
(Mitchell, Cooper, Frank and Holmes, 2022).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix, as_matrix

_MAX_PAIRS = 8
_TARGET_PREDICTIONS = 256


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
        output: The function to explain, which gives one number for each row.
        X: The rows to explain.
        reference: A matrix of one row, whose values stand in for the inputs not yet given.
        sources: For each feature of `X`, the input that it belongs to.
        inputs: The number of inputs.
    """
    count, width = X.shape
    sides = [reference[np.zeros(count, int)], X]
    both = sparse.hstack(sides, "csr") if sparse.issparse(X) else np.hstack(sides)

    def mixed(given: Floats) -> Floats:
        columns = np.arange(width) + width * given[sources]
        return output(as_matrix(both[:, columns], X.dtype, keep_sparse=True)).astype(float)

    permutations, contributions = orders(inputs), np.zeros((count, inputs))
    base = mixed(np.zeros(inputs, bool))
    for order in permutations:
        before, given = base, np.zeros(inputs, bool)
        for input in order:
            given[input] = True
            after = mixed(given)
            contributions[:, input] += after - before
            before = after
    return base, contributions / len(permutations)
