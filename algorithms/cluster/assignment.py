"""The assignment step of k-means: which rows are nearest to each centre, and what their mean is."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.cluster.assignment_kernels import (
    Assignment,
    CenterArrays,
    measure_movement,
    reassign,
    update_bounds,
)
from algorithms.numerics.distances import squared_norms
from algorithms.parallel import chunks, parallel_map
from algorithms.rows import Block, Rows, StreamedRows, merge

_ROWS_PER_TASK = 16_384
# An inertia below this share of the rows' scatter is too small to be found by subtraction.
_MIN_INERTIA_SHARE = 1e-8

Sums = tuple[Floats, Floats, float]
"""Each cluster's sum of rows less the origin, each cluster's weight, and the inertia."""


class ClusterStatistics(NamedTuple):
    """The mean and weight of each cluster's rows. An empty cluster's mean is its centre."""

    means: Floats
    weights: Floats
    inertia: float


class CenterIndex:
    """Finds the nearest of some `centers`. `origin` should be near the middle of the rows."""

    def __init__(self, centers: Floats, origin: Floats) -> None:
        self._shifted = centers - origin
        rounded = self._shifted.astype(np.float32)
        half_norms = squared_norms(rounded) / np.float32(2)
        self._arrays = CenterArrays(np.array(centers, order="C"), origin, rounded, half_norms)

    def reassign(self, X: Matrix, weight: Floats, rows: Ints, assignment: Assignment) -> Sums:
        """Search again for `rows`. Return the change in the sums, with these rows' inertia."""
        sums, totals = np.zeros(self._shifted.shape), np.zeros(len(self._shifted))
        return sums, totals, reassign(X, weight, rows, self._arrays, assignment, sums, totals)

    def sums(self, block: Block) -> Sums:
        """Assign every row of `block`, and return their sums."""
        return self.reassign(block.X, block.weight, *_unassigned(len(block.X)))

    def nearest(self, X: Matrix) -> tuple[Ints, Floats]:
        """Return each row's nearest centre, and its distance to that centre."""
        rows, assignment = _unassigned(len(X))
        no_weight = np.zeros(len(X))
        parallel_map(
            lambda part: self.reassign(X, no_weight, rows[part], assignment),
            chunks(len(X), _ROWS_PER_TASK // 4),
        )
        return assignment.labels, assignment.bounds[:, 0].astype(float)

    def statistics(self, sums: Floats, weights: Floats, inertia: float) -> ClusterStatistics:
        # A cluster that all rows have left may keep a tiny weight from rounding.
        weights = np.where(weights > 1e-12 * weights.sum(), weights, 0)
        means = np.divide(sums.T, weights, out=self._shifted.T.copy(), where=weights > 0).T
        return ClusterStatistics(means + self._arrays.origin, weights, inertia)

    def explained_scatter(self, sums: Floats, weights: Floats) -> float:
        """Return the rows' scatter about the origin less their inertia."""
        return float(np.vdot(self._shifted, 2 * sums - weights[:, None] * self._shifted))


def assigner(rows: Rows, origin: Floats) -> Callable[[Floats], ClusterStatistics]:
    """Return a function that assigns `rows` to centres, to be called each time that those move."""
    if isinstance(rows, StreamedRows):
        return partial(assign_all, rows, origin)
    return _HamerlyAssigner(rows.whole(), origin)


def assign_all(rows: Rows, origin: Floats, centers: Floats) -> ClusterStatistics:
    """Measure every row against every centre."""
    index = CenterIndex(centers, origin)
    return index.statistics(*rows.total(index.sums, _ROWS_PER_TASK))


class _HamerlyAssigner:
    """Keeps two bounds for each row, which by the triangle inequality show that most rows stay."""

    _sums: Sums
    _scatter: float
    """The rows' weighted sum of squared distances from the origin."""

    def __init__(self, block: Block, origin: Floats) -> None:
        self._block, self._origin = block, origin
        self._previous: Floats | None = None

    def __call__(self, centers: Floats) -> ClusterStatistics:
        index, previous = CenterIndex(centers, self._origin), self._previous
        self._previous = centers
        if previous is not None:
            self._sums = merge(self._sums, self._search(index, measure_movement(previous, centers)))
            sums, weights, _ = self._sums
            inertia = self._scatter - index.explained_scatter(sums, weights)
            if inertia > _MIN_INERTIA_SHARE * self._scatter:
                return index.statistics(sums, weights, inertia)
        self._rows, self._assignment = _unassigned(len(self._block.X))
        self._sums = self._search(index, None)
        sums, weights, inertia = self._sums
        self._scatter = inertia + index.explained_scatter(sums, weights)
        return index.statistics(sums, weights, inertia)

    def _search(self, index: CenterIndex, movement: Floats | None) -> Sums:
        """Reassign the rows that `movement` may have affected, or all rows if it is None."""
        (X, _, weight), (labels, bounds) = self._block, self._assignment

        def search(part: slice) -> Sums:
            rows, assignment = self._rows[part], Assignment(labels[part], bounds[part])
            if movement is None:
                rows = rows - np.int32(part.start)
            else:
                rows = rows[: update_bounds(assignment, movement, rows)]
            return index.reassign(X[part], weight[part], rows, assignment)

        size = min(_ROWS_PER_TASK, max(2048, len(X) // 8))
        return reduce(merge, parallel_map(search, chunks(len(X), size)))


def _unassigned(count: int) -> tuple[Ints, Assignment]:
    """Return the numbers of `count` rows, and an assignment in which none has a centre."""
    rows = np.arange(count, dtype=np.int32)
    return rows, Assignment(np.full(count, -1, np.int32), np.empty((count, 2), np.float32))
