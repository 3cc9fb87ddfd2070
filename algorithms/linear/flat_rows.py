"""One form for dense and sparse rows, so that a kernel that visits a row at a time takes both."""

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix

FlatRows = tuple[Floats, Ints, Ints]
"""A CSR matrix's values, columns and row starts. Dense rows have no columns."""


def flat_rows(X: Matrix) -> FlatRows:
    if sparse.issparse(X):
        return X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64)
    return X.reshape(-1), np.empty(0, np.int32), np.arange(len(X) + 1) * X.shape[1]
