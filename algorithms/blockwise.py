"""Answering many rows with a function that was written for a few."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.parallel import chunks, spread

_FEW_ROWS = 256
_CELLS_AT_ONCE = 2**16


def in_blocks(function: Callable[[Matrix], Floats], X: Matrix) -> Floats:
    """`function(X)`, on all cores, in blocks whose temporary arrays stay in the cache."""
    if (count := X.shape[0]) <= _FEW_ROWS:
        return function(X)
    start = function(X[:1])
    out = np.empty((count, *start.shape[1:]), start.dtype)
    size = max(_FEW_ROWS, _CELLS_AT_ONCE * count // max(X.size, count))
    spread(lambda rows: np.copyto(out[rows], function(X[rows])), chunks(count, size))
    return out
