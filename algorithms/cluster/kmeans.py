"""k-means clustering."""

import math
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress, silent, stage
from algorithms.cluster.assignment import CenterIndex, ClusterStatistics, assign_all, assigner
from algorithms.cluster.assignment_kernels import nearest_directly
from algorithms.cluster.initialization import kmeans_plus_plus, random_rows
from algorithms.errors import DamagedModelError, FitError
from algorithms.estimator import Traits
from algorithms.features import Features
from algorithms.numerics.distances import squared_norms
from algorithms.numerics.moments import ColumnMoments
from algorithms.optimize.objective import StopReason, downsampled
from algorithms.parallel import parallel_map
from algorithms.parameters import param
from algorithms.roles import Clusterer
from algorithms.rows import Block, Rows
from algorithms.stored import learned

# Starts are made and compared on a sample. Only the best goes on to all rows.
_SAMPLE_ROWS = 16_384
_SAMPLE_ROWS_PER_CLUSTER = 64
_ELBOW_ROWS = 4096
_FEW_ROWS = 16
# A row that is learned online counts as at most this many typical distances from its centre.
_MAX_RADII = 3
_MAX_FEATURES_SHOWN = 100


class _KMeansResult(NamedTuple):
    """Where one run of k-means ended, with the inertia after each of its rounds."""

    centers: Floats
    clusters: ClusterStatistics
    costs: list[float]
    stopped: StopReason


class _RowSample(NamedTuple):
    """A sample of the rows, with its mean as `origin` and the mean variance of its features."""

    rows: Rows
    origin: Floats
    variance: float

    @classmethod
    def of(cls, rows: Rows, size: int, seed: int) -> Self:
        block = rows.sample(size, seed)
        columns = ColumnMoments.of(block.X, block.weight)
        if not columns.scatter.sum() < np.finfo(np.float32).max / 1000:
            raise FitError("The features are too large to be squared: scale them.")
        return cls(Rows(block, rows.features), columns.mean[0], float(columns.variance.mean()))


class KMeans(Clusterer, tag="kmeans"):
    """Groups rows around centres, so that each row is near the centre of its group.

    Lloyd's algorithm lowers the inertia, Σ w‖x − nearest centre‖², by turns: it assigns each row
    to its nearest centre, then moves each centre to the mean of its rows. Cluster 0 is the largest.
    """

    clusters: int | None = param(
        None,
        "How many groups to find. By default, the elbow of the inertia curve.",
        ge=1,
        le=10_000,
    )
    max_clusters: int = param(12, "The most groups that the elbow may choose.", ge=2, le=200)
    start: Literal["kmeans++", "random"] = param(
        "kmeans++", "Start from rows that lie far apart, or from any."
    )
    restarts: int = param(4, "How many starts to try; the best is kept.", ge=1, le=1000)
    iterations: int = param(300, "The most rounds, or the number of batches.", ge=1, le=1_000_000)
    tolerance: float = param(
        1e-4, "Stop when the centres' squared movement is this share of the variance.", ge=0, le=1
    )
    batch_size: int | None = param(
        None, "Move the centres after each random batch of this many rows, not all.", ge=1, le=2**20
    )

    centers_: Floats = learned()
    sizes_: Floats = learned()
    inertia_: float = learned()
    elbow_: list[float] | None = learned()
    """The inertia for 1, 2, … clusters, if the fit chose their number."""
    cost_curve_: list[float] = learned()
    n_iter_: int = learned()
    stopped_: StopReason = learned()

    @property
    def traits(self) -> Traits:
        return Traits(streams=True, online=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        self.elbow_ = None if self.clusters else self._elbow_curve(rows)
        count = self.clusters or elbow(self.elbow_ or [])
        if count > rows.count:
            raise FitError(f"{rows.count:,} rows cannot fill {count:,} clusters: lower `clusters`.")
        memory.require(400 * count * len(rows.features), "k-means", "lower `clusters`")

        sample = _RowSample.of(rows, max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * count), self.seed)
        result = self._best_start(sample, count)
        progress(0.3)
        progress = stage(progress, 0.3, 1)
        if self.batch_size and self.batch_size < rows.count:
            result = self._mini_batches(rows, sample, result, self.batch_size, progress)
        elif sample.rows.count < rows.count:
            result = self._lloyd(rows, sample, result.centers, progress)

        order = np.argsort(-result.clusters.weights, kind="stable")
        self.centers_, self.sizes_ = result.centers[order], result.clusters.weights[order]
        self.inertia_, self.stopped_ = result.clusters.inertia, result.stopped
        self.cost_curve_, self.n_iter_ = downsampled(result.costs), len(result.costs) - 1

    def _elbow_curve(self, rows: Rows) -> list[float]:
        """Return the inertia for each number of clusters, scaled up from a sample.

        It goes one past `max_clusters`, since an elbow only shows against the next number.
        """
        sample = _RowSample.of(rows, _ELBOW_ROWS, self.seed)
        counts = range(1, min(self.max_clusters + 1, max(rows.count // 2, min(rows.count, 3))) + 1)
        results = parallel_map(partial(self._best_start, sample), counts)
        return [result.clusters.inertia * rows.count / sample.rows.count for result in results]

    def _best_start(self, sample: _RowSample, count: int) -> _KMeansResult:
        """Run k-means on the sample from each start, and return the best result."""
        choose = kmeans_plus_plus if self.start == "kmeans++" else random_rows

        def attempt(number: int) -> _KMeansResult:
            centers = choose(sample.rows.whole(), count, np.random.default_rng([self.seed, number]))
            return self._lloyd(sample.rows, sample, centers, silent)

        results = parallel_map(attempt, range(self.restarts))
        return min(results, key=lambda result: result.clusters.inertia)

    def _lloyd(
        self, rows: Rows, sample: _RowSample, centers: Floats, progress: Progress
    ) -> _KMeansResult:
        assign = assigner(rows, sample.origin)
        clusters = assign(centers)
        costs = [clusters.inertia]
        for step in range(self.iterations):
            before, centers = centers, _next_centers(clusters, sample)
            clusters = assign(centers)
            costs.append(clusters.inertia)
            progress((step + 1) / self.iterations, clusters.inertia)
            if np.square(centers - before).sum() <= self.tolerance * sample.variance:
                return _KMeansResult(centers, clusters, costs, "converged")
        return _KMeansResult(centers, clusters, costs, "reached the iteration limit")

    def _mini_batches(
        self, rows: Rows, sample: _RowSample, start: _KMeansResult, size: int, progress: Progress
    ) -> _KMeansResult:
        """Run mini-batch k-means, in which a centre is the running mean of the rows it has won."""
        rng, done = np.random.default_rng(self.seed), 0
        costs: list[float] = []
        centers, seen = start.centers, start.clusters.weights
        for block in rows.blocks(rng):
            done += len(block.X)
            while len(costs) < math.ceil(self.iterations * done / rows.count):
                index = CenterIndex(centers, sample.origin)
                batch = block.take(rng.integers(len(block.X), size=size))
                clusters = index.statistics(*index.sums(batch))
                seen = seen + clusters.weights
                rates = _ratio_column(clusters.weights, seen)
                centers = centers + rates * (clusters.means - centers)
                costs.append(clusters.inertia * rows.count / size)
                progress(len(costs) / self.iterations, costs[-1])
        clusters = assign_all(rows, sample.origin, centers)
        costs.append(clusters.inertia)
        return _KMeansResult(centers, clusters, costs, "reached the iteration limit")

    def assign(self, X: Matrix) -> tuple[Ints, Floats]:
        if len(X) > _FEW_ROWS:
            return self._index.nearest(X)
        labels, distances = np.empty(len(X), np.int32), np.empty(len(X))
        nearest_directly(X, self.centers_, labels, distances)
        return labels, distances

    def partial_fit_rows(self, block: Block) -> None:
        labels = self.assign(block.X)[0]
        gaps = block.X - self.centers_[labels]
        distances = np.sqrt(squared_norms(gaps))
        clipped = np.minimum(distances, _MAX_RADII * math.sqrt(self.inertia_ / self.sizes_.sum()))
        moves = np.zeros(self.centers_.shape)
        np.add.at(moves, labels, gaps * _ratio_column(block.weight * clipped, distances))
        self.sizes_ = self.sizes_ + np.bincount(labels, block.weight, len(self.sizes_))
        self.centers_ = self.centers_ + moves * _ratio_column(np.ones(len(moves)), self.sizes_)
        self.inertia_ += float(block.weight @ clipped**2)
        self._forget_cached()

    def clone_for_refit(self) -> Self:
        return self.clone(clusters=len(self.centers_))

    def summary(self, features: Features) -> dict[str, Any]:
        centers = self.centers_ * features.scales + features.offsets
        # If there are very many features, show those on which the centres differ most.
        shown = np.sort(np.argsort(-self.centers_.var(axis=0), kind="stable")[:_MAX_FEATURES_SHOWN])
        summary = {
            "clusters": len(centers),
            "centers": list(map(features.take(shown).by_name, centers[:, shown])),
            "sizes": self.sizes_.tolist(),
            "inertia": self.inertia_,
            "cost_curve": self.cost_curve_,
            "stopped": self.stopped_,
        }
        if self.elbow_:
            counts = list(range(1, len(self.elbow_) + 1))
            summary["elbow"] = {"clusters": counts, "inertia": self.elbow_}
        return summary

    def parameter_count(self) -> int:
        return self.centers_.size

    def verify(self) -> None:
        if not len(self.sizes_) or self.centers_.shape != (len(self.sizes_), self.n_features_in_):
            raise DamagedModelError("Its centres do not match its features.")

    @cached_property
    def _index(self) -> CenterIndex:
        return CenterIndex(self.centers_, self.sizes_ @ self.centers_ / self.sizes_.sum())


def elbow(inertias: list[float]) -> int:
    """Choose the number of clusters at the elbow of `inertias`, which are for 1, 2, … clusters.

    The elbow is the number whose relative fall in inertia is largest compared with any later fall.
    """
    if len(inertias) < 3 or not inertias[0]:
        return 1
    gains = -np.diff(np.log(np.array(inertias) + 1e-6 * inertias[0]))
    later = np.maximum.accumulate(gains[::-1])[::-1][1:]
    return int(np.argmax(gains[:-1] / (np.maximum(later, 0) + 0.02))) + 2


def _next_centers(clusters: ClusterStatistics, sample: _RowSample) -> Floats:
    """Return the clusters' means, but move each empty cluster to a row far from its centre."""
    centers, (X, _, weight) = clusters.means.copy(), sample.rows.whole()
    if (empty := np.flatnonzero(clusters.weights == 0)).size:
        errors = weight * CenterIndex(centers, sample.origin).nearest(X)[1] ** 2
        worst = np.argsort(-errors, kind="stable")[: len(empty)]
        # A row that differs from its centre only by rounding needs no centre of its own.
        worst = worst[errors[worst] > 1e-26 * (squared_norms(X[worst]) + sample.variance)]
        centers[empty[: len(worst)]] = X[worst]
    return centers


def _ratio_column(parts: Floats, wholes: Floats) -> Floats:
    """Return `parts / wholes` as a column, with 0 where the whole is 0."""
    ratios: Floats = np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
    return ratios[:, None]
