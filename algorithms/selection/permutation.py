"""How much a fitted model leans on each column, whatever kind of model it is."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.numerics.shapley import mixtures
from algorithms.rows import Rows

_PREDICTIONS = 5000
_MIN_ROWS, _MAX_ROWS = 30, 300
# The work grows with the square of the number of columns.
_MAX_COLUMNS = 1000


def permutation_importances(
    output: Callable[[Matrix], Floats], rows: Rows, seed: int
) -> Floats | None:
    """Shuffle each column in turn, and return its share of the squared changes in `output`.

    The features of one column are shuffled together, and the first of them gets the column's share.
    The result is None if there are too many columns.
    """
    sources = rows.features.sources
    columns = np.where(sources >= 0, sources, -1 - np.arange(len(sources)))
    distinct, firsts = np.unique(columns, return_index=True)
    if len(distinct) > _MAX_COLUMNS:
        return None
    X = rows.sample(min(max(_PREDICTIONS // len(distinct), _MIN_ROWS), _MAX_ROWS), seed).X
    shuffled, usual = X[np.random.default_rng(seed).permutation(X.shape[0])], output(X).ravel()
    changes = [
        np.square(output(mixed).reshape(-1, len(usual)) - usual).sum(axis=1)
        for mixed in mixtures(shuffled, X, columns == distinct[:, None])
    ]
    totals = np.bincount(firsts, np.concatenate(changes), len(sources))
    shares: Floats = totals / (totals.sum() or 1)
    return shares
