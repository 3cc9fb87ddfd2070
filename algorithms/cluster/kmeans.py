"""k-means clustering."""

import math
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress, silent, stage
from algorithms.cluster.assignment import Frame, Tally, assigner, tally_afresh
from algorithms.cluster.assignment_kernels import nearest_directly
from algorithms.cluster.starts import kmeans_plus_plus, random_rows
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

# Starts are made and compared on a sample; only the best goes on to all rows.
_SAMPLE_ROWS = 16_384
_SAMPLE_ROWS_PER_CLUSTER = 64
_ELBOW_ROWS = 4096
_FEW_ROWS = 16
# A row that is learned online counts as at most this many typical distances from its centre.
_MAX_RADII = 3
_MAX_SHOWN = 100


class _Run(NamedTuple):
    centers: Floats
    tally: Tally
    costs: list[float]
    stopped: StopReason


class _Sample(NamedTuple):
    """Some of the rows, their mean, and the mean variance of their features."""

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
    """The inertia for 1, 2, … clusters, if the fit chose how many."""
    cost_curve_: list[float] = learned()
    n_iter_: int = learned()
    stopped_: StopReason = learned()

    @property
    def traits(self) -> Traits:
        return Traits(dtype=np.float32, streams=True, online=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        self.elbow_ = None if self.clusters else self._elbow_curve(rows)
        count = self.clusters or elbow(self.elbow_ or [])
        if count > rows.count:
            raise FitError(f"{rows.count:,} rows cannot fill {count:,} clusters: lower `clusters`.")
        memory.require(
            count * (16 * count + 400 * len(rows.features)), "k-means", "lower `clusters`"
        )

        sample = _Sample.of(rows, max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * count), self.seed)
        run = self._best_start(sample, count)
        progress(0.3)
        if self.batch_size and self.batch_size < rows.count:
            run = self._mini_batches(rows, sample, run, self.batch_size, stage(progress, 0.3, 1))
        elif sample.rows.count < rows.count:
            run = self._lloyd(rows, sample, run.centers, stage(progress, 0.3, 1))

        order = np.argsort(-run.tally.weights, kind="stable")
        self.centers_, self.sizes_ = run.centers[order], run.tally.weights[order]
        self.inertia_, self.stopped_ = run.tally.inertia, run.stopped
        self.cost_curve_, self.n_iter_ = downsampled(run.costs), len(run.costs) - 1

    def _elbow_curve(self, rows: Rows) -> list[float]:
        """Measured on a sample and scaled up. It runs one past the most, to see that one's bend."""
        sample = _Sample.of(rows, _ELBOW_ROWS, self.seed)
        counts = range(1, min(self.max_clusters + 1, max(rows.count // 2, min(rows.count, 3))) + 1)
        runs = parallel_map(partial(self._best_start, sample), counts)
        return [run.tally.inertia * rows.count / sample.rows.count for run in runs]

    def _best_start(self, sample: _Sample, count: int) -> _Run:
        choose = kmeans_plus_plus if self.start == "kmeans++" else random_rows

        def attempt(number: int) -> _Run:
            centers = choose(sample.rows.whole(), count, np.random.default_rng([self.seed, number]))
            return self._lloyd(sample.rows, sample, centers, silent)

        return min(parallel_map(attempt, range(self.restarts)), key=lambda run: run.tally.inertia)

    def _lloyd(self, rows: Rows, sample: _Sample, centers: Floats, progress: Progress) -> _Run:
        assign = assigner(rows, sample.origin)
        tally = assign(centers)
        costs = [tally.inertia]
        for step in range(self.iterations):
            before, centers = centers, _refilled(tally, sample)
            tally = assign(centers)
            costs.append(tally.inertia)
            progress((step + 1) / self.iterations, tally.inertia)
            if np.square(centers - before).sum() <= self.tolerance * sample.variance:
                return _Run(centers, tally, costs, "converged")
        return _Run(centers, tally, costs, "reached the iteration limit")

    def _mini_batches(
        self, rows: Rows, sample: _Sample, start: _Run, size: int, progress: Progress
    ) -> _Run:
        """Each centre is the running mean of the rows that were nearest to it when drawn."""
        rng, done = np.random.default_rng(self.seed), 0
        costs: list[float] = []
        centers, seen = start.centers, start.tally.weights
        for block in rows.blocks(rng):
            done += len(block.X)
            while len(costs) < math.ceil(self.iterations * done / rows.count):
                frame = Frame(centers, sample.origin)
                tally = frame.tally(frame.sums(block.take(rng.integers(len(block.X), size=size))))
                seen = seen + tally.weights
                centers = centers + _shares(tally.weights, seen) * (tally.means - centers)
                costs.append(tally.inertia * rows.count / size)
                progress(len(costs) / self.iterations, costs[-1])
        tally = tally_afresh(rows, sample.origin, centers)
        return _Run(centers, tally, [*costs, tally.inertia], "reached the iteration limit")

    def assign(self, X: Matrix) -> tuple[Ints, Floats]:
        if len(X) > _FEW_ROWS:
            return self._frame.nearest(X)
        labels, distances = np.empty(len(X), np.int32), np.empty(len(X))
        nearest_directly(X, self.centers_, labels, distances)
        return labels, distances

    def partial_fit_rows(self, block: Block) -> None:
        labels = self.assign(block.X)[0]
        gaps = block.X - self.centers_[labels]
        distances = np.sqrt(squared_norms(gaps))
        reach = np.minimum(distances, _MAX_RADII * math.sqrt(self.inertia_ / self.sizes_.sum()))
        pulls = np.zeros(self.centers_.shape)
        np.add.at(pulls, labels, gaps * _shares(block.weight * reach, distances))
        self.sizes_ = self.sizes_ + np.bincount(labels, block.weight, len(self.sizes_))
        self.centers_ = self.centers_ + pulls * _shares(np.ones(len(pulls)), self.sizes_)
        self.inertia_ += float(block.weight @ reach**2)
        vars(self).pop("_frame", None)

    def clone_for_refit(self) -> Self:
        return self.clone(clusters=len(self.centers_))

    def summary(self, features: Features) -> dict[str, Any]:
        centers = self.centers_ * features.scales + features.offsets
        # Of very many features, those on which the centres differ most.
        shown = np.sort(np.argsort(-self.centers_.var(axis=0), kind="stable")[:_MAX_SHOWN])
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
    def _frame(self) -> Frame:
        return Frame(self.centers_, self.sizes_ @ self.centers_ / self.sizes_.sum())


def elbow(inertias: list[float]) -> int:
    """The count of clusters whose relative gain most exceeds that of every later count."""
    if len(inertias) < 3 or not inertias[0]:
        return 1
    gains = -np.diff(np.log(np.array(inertias) + 1e-6 * inertias[0]))
    later = np.maximum.accumulate(gains[::-1])[::-1][1:]
    return int(np.argmax(gains[:-1] / (np.maximum(later, 0) + 0.02))) + 2


def _refilled(tally: Tally, sample: _Sample) -> Floats:
    """The means, but each empty cluster moves to one of the rows that are served worst."""
    centers, (X, _, weight) = tally.means.copy(), sample.rows.whole()
    if (empty := np.flatnonzero(tally.weights == 0)).size:
        errors = weight * Frame(centers, sample.origin).nearest(X)[1] ** 2
        worst = np.argsort(-errors, kind="stable")[: len(empty)]
        worst = worst[errors[worst] > 1e-10 * sample.variance]
        centers[empty[: len(worst)]] = X[worst]
    return centers


def _shares(parts: Floats, wholes: Floats) -> Floats:
    """A column of ratios, 0 where there is no whole."""
    ratios: Floats = np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
    return ratios[:, None]
