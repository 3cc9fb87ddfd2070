"""Functions that work through many rows in blocks, on all cores."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.parallel import chunks, parallel_map

_MIN_BLOCK_ROWS = 256
_CELLS_PER_BLOCK = 2**17
_CELLS_PER_CHECK = 2**19


def all_finite(X: Matrix) -> bool:
    """Return whether `X` holds no NaN or infinity."""
    cells = X.reshape(-1) if isinstance(X, np.ndarray) else X.data
    if len(cells) <= _CELLS_PER_CHECK:
        return bool(np.isfinite(cells).all())
    parts = (cells[part] for part in chunks(len(cells), _CELLS_PER_CHECK))
    return all(parallel_map(all_finite, parts))


def in_blocks(function: Callable[[Matrix], Floats], X: Matrix, size: int | None = None) -> Floats:
    """Compute `function(X)` on all cores, in blocks small enough to stay in the CPU's cache.

    Give a block's `size` in rows if the function's temporary arrays are much wider than `X`.
    """
    count = X.shape[0]
    size = size or max(_MIN_BLOCK_ROWS, _CELLS_PER_BLOCK * count // max(X.size, count, 1))
    if count <= size:
        return function(X)
    first = function(X[:1])
    out = np.empty((count, *first.shape[1:]), first.dtype)
    parallel_map(lambda rows: np.copyto(out[rows], function(X[rows])), chunks(count, size))
    return out
