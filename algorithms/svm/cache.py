"""A cache of rows of a kernel matrix that is too large to keep whole."""

from functools import partial

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.parallel import chunks, parallel_map
from algorithms.svm.kernels import Kernel
from algorithms.svm.smo_steps import subtract_rows

_MAX_BYTES = 2**27
# A tile of this shape stays in the processor's cache between the passes that make it.
_TILE_ROWS, _TILE_COLUMNS = 64, 2048


class KernelCache:
    """Keeps the most recently used rows, in strips of columns that threads fill in parallel."""

    def __init__(self, X: Matrix, kernel: Kernel) -> None:
        self._X = X
        count = X.shape[0]
        room = min(_MAX_BYTES, memory.budget() / 16) / (count * X.dtype.itemsize)
        size = min(max(int(room), _TILE_ROWS), count)
        self._strips = [
            (part, kernel.against(X[part]), np.empty((size, part.stop - part.start), X.dtype))
            for part in chunks(count, _TILE_COLUMNS)
        ]
        self._row_in_slot = np.full(size, -1)
        self._slot_of_row = np.full(count, -1)
        self._last_used = np.zeros(size, np.int64)

    def subtract(self, rows: Ints, moves: Floats, residuals: Floats) -> None:
        """Subtract moves · K[rows] from `residuals`, computing any rows that are not cached."""
        for batch in chunks(len(rows), len(self._row_in_slot)):
            cached = self._slot_of_row[rows[batch]] >= 0
            slots = self._reserve(rows[batch], cached)
            new_rows = self._X[rows[batch][~cached]]
            update = partial(self._update, new_rows, slots, cached, moves[batch], residuals)
            parallel_map(update, range(len(self._strips)))

    def _update(
        self,
        new_rows: Matrix,
        slots: Ints,
        cached: Ints,
        moves: Floats,
        residuals: Floats,
        strip: int,
    ) -> None:
        columns, similarity, cache = self._strips[strip]
        subtract_rows(cache, slots[cached], moves[cached], residuals[columns])
        slots, moves = slots[~cached], moves[~cached]
        for tile in chunks(len(slots), _TILE_ROWS):
            cache[slots[tile]] = similarity(new_rows[tile])
            subtract_rows(cache, slots[tile], moves[tile], residuals[columns])

    def _reserve(self, rows: Ints, cached: Ints) -> Ints:
        """Return a slot for each row. Rows that are not `cached` evict the least recently used."""
        now = self._last_used.max() + 1
        self._last_used[self._slot_of_row[rows[cached]]] = now
        taken = np.argsort(self._last_used, kind="stable")[: np.count_nonzero(~cached)]
        evicted = self._row_in_slot[taken]
        self._slot_of_row[evicted[evicted >= 0]] = -1
        self._row_in_slot[taken], self._last_used[taken] = rows[~cached], now
        self._slot_of_row[rows[~cached]] = taken
        return np.asarray(self._slot_of_row[rows])
