"""Label spreading on a graph of nearest neighbours."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix, Sparse
from algorithms.base import Progress
from algorithms.estimator import Traits
from algorithms.features import Features
from algorithms.numerics.distances import Centers, squared_norms
from algorithms.numerics.top_k import top_k_rows
from algorithms.optimize.objective import StopReason
from algorithms.parallel import chunks, parallel_map
from algorithms.parameters import param
from algorithms.roles import Classifier
from algorithms.rows import Block, Rows
from algorithms.semisupervised.labels import labelled_rows
from algorithms.stored import learned

_ROWS_PER_CHUNK = 64
# This share of every answer is the classes' frequencies, since a few neighbours prove little.
_PRIOR_WEIGHT = 0.01


class LabelSpreading(Classifier, tag="label_spreading"):
    """Lets labels flow between similar rows, so that rows without one show where classes lie.

    It iterates F ← αSF + (1 − α)Y, where Y holds the labels and S = D^(-1/2) W D^(-1/2) links
    each row to its nearest neighbours. A new row takes the weighted mean of its neighbours' F.
    """

    flexibility: ClassVar[str] = "neighbors"

    neighbors: int = param(
        7,
        "How many of the nearest rows each row is linked to.",
        ge=1,
        le=200,
        search=(30, 15, 7, 3),
    )
    alpha: float | None = param(
        None,
        "How much a row trusts its neighbours over its own label. By default, the more the fewer "
        "rows have labels.",
        gt=0,
        lt=1,
        search=(0.99, 0.9, 0.5, 0.2),
    )
    max_rows: int = param(
        20_000,
        "The most rows in the graph, labelled ones first. Time grows with its square.",
        ge=2,
        le=1_000_000,
    )
    iterations: int = param(500, "The most rounds of spreading.", ge=1, le=100_000)
    tolerance: float = param(1e-4, "Stop when no row's probability changes more.", ge=0, le=1)

    points_: Floats = learned()
    distributions_: Floats = learned()
    labelled_: int = learned()
    n_iter_: int = learned()
    stopped_: StopReason = learned()

    @property
    def traits(self) -> Traits:
        return Traits(unlabelled=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        self.points_, y, weight = self._graph_rows(rows.whole())
        size = 8 * len(y) * (3 * len(rows.features) + 5 * len(self.classes_) + 10 * self.neighbors)
        memory.require(size, f"A graph of {len(y):,} rows", "lower `max_rows`")
        labels = (y[:, None] == np.arange(len(self.classes_))) * (weight / weight.max())[:, None]
        priors, self.labelled_ = labels.sum(axis=0) / labels.sum(), int((y >= 0).sum())
        alpha = self._alpha

        adjacency, scores, distributions = self._normalised_adjacency(), labels, labels
        self.stopped_ = "reached the iteration limit"
        for step in range(1, self.iterations + 1):
            scores = alpha * (adjacency @ scores) + (1 - alpha) * labels
            # A row that no label has reached has the classes' frequencies.
            smoothed = scores + 1e-300 * priors
            previous, distributions = distributions, smoothed / smoothed.sum(axis=1, keepdims=True)
            progress(0.5 + step / self.iterations / 2)
            if np.abs(distributions - previous).max() <= self.tolerance:
                self.stopped_ = "converged"
                break
        self.n_iter_ = step
        self.distributions_ = (1 - _PRIOR_WEIGHT) * distributions + _PRIOR_WEIGHT * priors

    def probabilities(self, X: Matrix) -> Floats:
        nearest, weights = self._neighbors(X, self.neighbors)
        weights /= weights.sum(axis=1, keepdims=True)
        probabilities = np.zeros((len(X), len(self.classes_)))
        for points, weight in zip(nearest.T, weights.T, strict=True):
            probabilities += weight[:, None] * self.distributions_[points]
        return probabilities

    def summary(self, features: Features) -> dict[str, Any]:
        sizes = np.bincount(self.distributions_.argmax(axis=1), minlength=len(self.classes_))
        return {
            "graph_rows": len(self.points_),
            "labelled_rows": self.labelled_,
            "rows_by_class": dict(zip(map(str, self.classes_), sizes.tolist(), strict=True)),
            "iterations": self.n_iter_,
            "stopped": self.stopped_,
        }

    def clone_for_refit(self) -> Self:
        return self.clone(alpha=self._alpha)

    @property
    def _alpha(self) -> float:
        return self.alpha or float(np.clip(1 - self.labelled_ / len(self.points_), 0.2, 0.99))

    def _graph_rows(self, block: Block) -> Block:
        """Sample at most `max_rows` rows for the graph, taking the labelled ones first."""
        rng = np.random.default_rng(self.seed)
        unlabelled = np.flatnonzero((block.y < 0) & (block.weight > 0))
        order = np.append(rng.permutation(labelled_rows(block)), rng.permutation(unlabelled))
        return block.take(np.sort(order[: self.max_rows]))

    def _normalised_adjacency(self) -> Sparse:
        """Return S = D^(-1/2) W D^(-1/2) for the symmetric graph W of nearest neighbours."""
        count = len(self.points_)
        nearest, weights = self._neighbors(self.points_, self.neighbors + 1)
        weights[nearest == np.arange(count)[:, None]] = 0
        starts = np.arange(count + 1) * nearest.shape[1]
        adjacency = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (count, count))
        adjacency = adjacency + adjacency.T
        scaling = sparse.diags_array(np.maximum(adjacency.sum(axis=1), 1e-300) ** -0.5)
        return scaling @ adjacency @ scaling

    def _neighbors(self, X: Matrix, count: int) -> tuple[Ints, Floats]:
        """Find each row's nearest points, with Gaussian weights scaled to the farthest of them."""
        centers, count = self._centers, min(count, len(self.points_))

        def search(part: slice) -> tuple[Ints, Floats]:
            squared_distances = centers.squared_distances(X[part])
            squared_distances /= np.maximum(squared_distances.max(axis=1, keepdims=True), 1e-300)
            nearest = top_k_rows(np.negative(squared_distances, dtype=np.float32), count)
            # Distances are computed again directly, so that copies of a row get exactly equal ones.
            squared_distances = squared_norms(self.points_[nearest] - X[part, None])
            widths = np.maximum(squared_distances.max(axis=1, keepdims=True), 1e-300)
            return nearest, np.exp(-3 * squared_distances / widths)

        parts = parallel_map(search, chunks(len(X) or 1, _ROWS_PER_CHUNK))
        nearest, weights = map(np.concatenate, zip(*parts, strict=True))
        return nearest, weights

    @cached_property
    def _centers(self) -> Centers:
        return Centers(self.points_)
