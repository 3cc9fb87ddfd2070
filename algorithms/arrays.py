"""Array types, and the one place where a caller's arrays take the form that kernels expect."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""Rows by features: a C-ordered array, or a `scipy.sparse.csr_array` with 32-bit indices."""


def as_matrix(X: Any, dtype: DTypeLike = np.float64, *, keep_sparse: bool = False) -> Matrix:
    """Give `X` one dtype and one layout, since Numba compiles again for every other."""
    if sparse.issparse(X):
        if not keep_sparse:
            return np.ascontiguousarray(X.toarray(), dtype=dtype)
        X = sparse.csr_array(X, dtype=dtype)
        X.indices = X.indices.astype(np.int32, copy=False)
        X.indptr = X.indptr.astype(np.int32, copy=False)
        return X
    X = np.asarray(X)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if X.ndim != 2:
        raise ValueError(
            f"Expected rows by features, got shape {X.shape}. Reshape your data to two dimensions."
        )
    return np.ascontiguousarray(X, dtype=dtype)


def dense(X: Matrix) -> Floats:
    """`X` as an ordinary array."""
    array: Floats = X.toarray() if sparse.issparse(X) else X
    return array


def stack(parts: list[Matrix]) -> Matrix:
    """The rows of `parts`, one below the other."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
