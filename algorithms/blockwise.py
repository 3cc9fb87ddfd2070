"""Checking and answering many rows, in blocks on all cores."""

import math
from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Matrix, all_finite
from algorithms.parallel import chunks, single_threaded_blas, spread

_FEW_ROWS = 256
_CELLS_AT_ONCE = 2**17
_CELLS_A_CHECK = 2**19
# Beyond this BLAS wakes its own threads, which then spin on the cores that ours need.
_FEW_CELLS = 10_000


def is_finite(X: Matrix) -> bool:
    """`all_finite`, quickly: a finite sum of squares settles it."""
    cells = X.reshape(-1) if isinstance(X, np.ndarray) else X.data

    def squares(part: slice) -> float:
        return float(np.vdot(cells[part], cells[part]))

    if len(cells) <= _FEW_CELLS:
        return math.isfinite(np.vdot(cells, cells)) or all_finite(X)
    if len(cells) <= _CELLS_A_CHECK:  # Pinning BLAS would cost more than it saves.
        return bool(np.isfinite(cells).all())
    with single_threaded_blas:
        total = sum(spread(squares, chunks(len(cells), _CELLS_A_CHECK)))
    return math.isfinite(total) or all_finite(X)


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
    spread(lambda rows: np.copyto(out[rows], function(X[rows])), chunks(count, size))
    return out
