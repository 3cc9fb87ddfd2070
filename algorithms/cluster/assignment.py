"""The assignment step of k-means: which rows are nearest to each centre, and what they sum to."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.cluster.assignment_kernels import find_doubtful, reassign
from algorithms.numerics.distances import Centers, squared_norms
from algorithms.parallel import chunks, parallel_map
from algorithms.rows import Block, Rows, StreamedRows, merge

_CHUNK = 16_384

Sums = tuple[Floats, Floats, float]


class Tally(NamedTuple):
    """The rows nearest to each centre: their mean (the centre, if none), weight and error."""

    means: Floats
    weights: Floats
    inertia: float


class Frame:
    """Centres in float32, about an origin among the rows so that their products keep precision."""

    def __init__(self, centers: Floats, origin: Floats) -> None:
        self._origin = origin.astype(np.float32)
        self._centers = centers - self._origin
        self._rounded = self._centers.astype(np.float32)
        self._half_norms = squared_norms(self._rounded) / np.float32(2)

    def search(self, X: Matrix, weight: Floats, rows: Ints, labels: Ints, bounds: Floats) -> Sums:
        """Reassign `rows`, and return what that adds to the sums."""
        sums, totals = np.zeros(self._centers.shape), np.zeros(len(self._centers))
        points = self._origin, self._rounded, self._half_norms
        return sums, totals, reassign(X, weight, rows, *points, labels, bounds, sums, totals)

    def sums(self, block: Block) -> Sums:
        """Of rows that have no centre yet."""
        return self.search(block.X, block.weight, *_unassigned(len(block.X)))

    def nearest(self, X: Matrix) -> tuple[Ints, Floats]:
        """Each row's centre, and its distance."""
        rows, labels, bounds = _unassigned(len(X))
        weightless = np.zeros(len(X))
        parallel_map(
            lambda part: self.search(X, weightless, rows[part], labels, bounds),
            chunks(len(X), _CHUNK // 4),
        )
        return labels, bounds[:, 0].astype(float)

    def tally(self, found: Sums) -> Tally:
        sums, weights, scatter = found
        # What remains of a cluster that all rows have left is rounding.
        weights = np.where(weights > 1e-12 * weights.sum(), weights, 0)
        means = np.divide(sums.T, weights, out=self._centers.T.copy(), where=weights > 0).T
        explained = np.vdot(self._centers, 2 * sums - weights[:, None] * self._centers)
        return Tally(means + self._origin, weights, max(float(scatter - explained), 0.0))


def assigner(rows: Rows, origin: Floats) -> Callable[[Floats], Tally]:
    """A function from centres to their tally over `rows`, to be called as the centres move."""
    if isinstance(rows, StreamedRows):
        return partial(tally_afresh, rows, origin)
    return _BoundedAssigner(rows.whole(), origin)


def tally_afresh(rows: Rows, origin: Floats, centers: Floats) -> Tally:
    """Measure every row against every centre."""
    frame = Frame(centers, origin)
    return frame.tally(rows.total(frame.sums, _CHUNK))


class _BoundedAssigner:
    """Hamerly's method: two bounds a row show, by the triangle inequality, that most rows stay."""

    def __init__(self, block: Block, origin: Floats) -> None:
        self._block, self._origin = block, origin
        self._rows, self._labels, self._bounds = _unassigned(len(block.X))
        self._last: Floats | None = None

    def __call__(self, centers: Floats) -> Tally:
        frame, (X, _, weight) = Frame(centers, self._origin), self._block
        motion = None if self._last is None else _motion(self._last, centers)

        def update(part: slice) -> Sums:
            rows, labels, bounds = self._rows[part], self._labels[part], self._bounds[part]
            if motion is None:
                rows = rows - np.int32(part.start)
            else:
                rows = rows[: find_doubtful(labels, bounds, *motion, rows)]
            return frame.search(X[part], weight[part], rows, labels, bounds)

        changes = parallel_map(update, chunks(len(X), min(_CHUNK, max(2048, len(X) // 8))))
        self._sums: Sums = reduce(merge, changes if motion is None else [self._sums, *changes])
        self._last = centers
        return frame.tally(self._sums)


def _unassigned(count: int) -> tuple[Ints, Ints, Floats]:
    rows = np.arange(count, dtype=np.int32)
    return rows, np.full(count, -1, np.int32), np.empty((count, 2), np.float32)


def _motion(before: Floats, after: Floats) -> tuple[Floats, Floats, Floats]:
    """For each centre: its drift, the largest drift of any other, and half the way to the next."""
    drifts = np.sqrt(squared_norms(after - before)).astype(np.float32)
    rival_drifts = np.full_like(drifts, drifts.max())
    rival_drifts[drifts.argmax()] = np.sort(drifts)[-2:][0]
    squares = Centers(after).squared_distances(after)
    np.fill_diagonal(squares, np.inf)
    return drifts, rival_drifts, (np.sqrt(squares.min(axis=1)) / 2).astype(np.float32)
