"""Checking and answering many rows, in blocks on all cores."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.parallel import chunks, parallel_map

_FEW_ROWS = 256
_CELLS_AT_ONCE = 2**17
_CELLS_PER_CHECK = 2**19


def all_finite(X: Matrix) -> bool:
    """Whether `X` holds no NaN or infinity."""
    cells = X.reshape(-1) if isinstance(X, np.ndarray) else X.data
    if len(cells) <= _CELLS_PER_CHECK:
        return bool(np.isfinite(cells).all())
    return all(
        parallel_map(all_finite, (cells[part] for part in chunks(len(cells), _CELLS_PER_CHECK)))
    )


def in_blocks(function: Callable[[Matrix], Floats], X: Matrix, size: int | None = None) -> Floats:
    """`function(X)`, on all cores, in blocks whose temporary arrays stay in the cache.

    Give a block's `size` in rows if those arrays are much wider than `X`.
    """
    count = X.shape[0]
    size = size or max(_FEW_ROWS, _CELLS_AT_ONCE * count // max(X.size, count, 1))
    if count <= size:
        return function(X)
    start = function(X[:1])
    out = np.empty((count, *start.shape[1:]), start.dtype)
    parallel_map(lambda rows: np.copyto(out[rows], function(X[rows])), chunks(count, size))
    return out
