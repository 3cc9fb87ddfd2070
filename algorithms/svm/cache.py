"""Rows of a kernel matrix that is too large to keep, computed when first needed."""

from functools import partial

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.parallel import chunks, parallel_map
from algorithms.svm.kernels import Kernel
from algorithms.svm.pair_steps import subtract_rows

_BYTES = 2**27
# A tile of this shape stays in the processor's cache between the passes that make it.
_TILE_ROWS, _TILE_COLUMNS = 64, 2048


class KernelCache:
    """Keeps the rows that were used last, in strips of columns that threads fill side by side."""

    def __init__(self, X: Matrix, kernel: Kernel) -> None:
        self._X = X
        count = X.shape[0]
        room = min(_BYTES, memory.budget() / 16) / (count * X.dtype.itemsize)
        size = min(max(int(room), _TILE_ROWS), count)
        self._strips = [
            (part, kernel.against(X[part]), np.empty((size, part.stop - part.start), X.dtype))
            for part in chunks(count, _TILE_COLUMNS)
        ]
        self._owners = np.full(size, -1)
        self._slots = np.full(count, -1)
        self._last_used = np.zeros(size, np.int64)

    def subtract(self, rows: Ints, moves: Floats, residuals: Floats) -> None:
        """residuals −= moves · K[rows]."""
        for batch in chunks(len(rows), len(self._owners)):
            known = self._slots[rows[batch]] >= 0
            slots = self._reserve(rows[batch], known)
            fresh = self._X[rows[batch][~known]]
            update = partial(self._update, fresh, slots, known, moves[batch], residuals)
            parallel_map(update, range(len(self._strips)))

    def _update(
        self, fresh: Matrix, slots: Ints, known: Ints, moves: Floats, residuals: Floats, strip: int
    ) -> None:
        columns, similarity, cache = self._strips[strip]
        subtract_rows(cache, slots[known], moves[known], residuals[columns])
        slots, moves = slots[~known], moves[~known]
        for tile in chunks(len(slots), _TILE_ROWS):
            cache[slots[tile]] = similarity(fresh[tile])
            subtract_rows(cache, slots[tile], moves[tile], residuals[columns])

    def _reserve(self, rows: Ints, known: Ints) -> Ints:
        """The slot of each row; those not `known` take the slots that have been idle longest."""
        now = self._last_used.max() + 1
        self._last_used[self._slots[rows[known]]] = now
        taken = np.argsort(self._last_used, kind="stable")[: np.count_nonzero(~known)]
        evicted = self._owners[taken]
        self._slots[evicted[evicted >= 0]] = -1
        self._owners[taken], self._last_used[taken] = rows[~known], now
        self._slots[rows[~known]] = taken
        return np.asarray(self._slots[rows])
