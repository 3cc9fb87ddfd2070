"""Array types, and the conversion of a caller's arrays to the form that kernels expect."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sparse.csr_array
"""A CSR matrix with 32-bit indices. SciPy has no type hints, so mypy cannot check its use."""
Matrix: TypeAlias = Array | Sparse
"""Rows by features, dense in C order or sparse. `isinstance(X, np.ndarray)` tells mypy which."""


def as_matrix(X: Any, dtype: DTypeLike = np.float64, *, keep_sparse: bool = False) -> Matrix:
    """Convert `X` to one dtype and layout, since Numba would compile again for any other.

    A sparse matrix becomes CSR if `keep_sparse` is set, and dense otherwise.
    """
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
    """Return `X` as a dense array."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def stack(parts: list[Matrix]) -> Matrix:
    """Stack dense or sparse matrices vertically."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
