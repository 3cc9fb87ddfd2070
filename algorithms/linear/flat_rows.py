"""One form for dense and sparse rows, so that one kernel can loop over either."""

from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix

FlatRows = tuple[Floats, Ints, Ints]
"""The values, column indices and row starts of a CSR matrix. Dense rows have no indices."""


def flat_rows(X: Matrix) -> FlatRows:
    if not isinstance(X, np.ndarray):
        return X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64)
    return X.reshape(-1), np.empty(0, np.int32), np.arange(len(X) + 1) * X.shape[1]


class FlatBlock(NamedTuple):
    """The three arrays of `FlatRows`, with the rows' float64 targets and their weights."""

    data: Floats
    indices: Ints
    indptr: Ints
    y: Floats
    weight: Floats

    @classmethod
    def of(cls, X: Matrix, y: Array, weight: Floats) -> Self:
        return cls(*flat_rows(X), y.astype(np.float64), weight)
