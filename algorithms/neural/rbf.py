"""The radial basis function network: a linear model of the units exp(−γ‖x − centre‖²)."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Matrix
from algorithms.base import Progress, stage
from algorithms.blockwise import in_blocks
from algorithms.class_weights import ClassWeight, class_weight_param
from algorithms.cluster.kmeans import KMeans
from algorithms.errors import DamagedModelError
from algorithms.estimator import Estimator, Traits
from algorithms.features import Features
from algorithms.linear.logistic import LogisticRegression
from algorithms.linear.regression import LinearRegression
from algorithms.numerics.distances import Centers
from algorithms.parameters import param
from algorithms.roles import Classifier, Regressor
from algorithms.rows import Rows, StreamedRows
from algorithms.stored import learned

_CLUSTERING_ROUNDS = 20
_MAX_GAMMA = 1e12
# Centres need only cover the rows, and a sample shows well enough where those lie.
_ROWS_PER_CENTRE = 50
_MIN_CLUSTERED_ROWS = 10_000
# A unit reaches about this many of its neighbours, so that the units overlap smoothly.
_NEIGHBOURS = 8
# The activations of this many rows fit in the cache.
_ROWS_PER_CHUNK = 512


class _BaseRBFNetwork(Estimator, tag="radial_basis"):
    flexibility: ClassVar[str | None] = "l2"

    clusters: int | None = param(
        None,
        "How many units, each at a k-means centre; by default 4 √rows, up to 400.",
        search=(10, 50, 400),
        ge=1,
        le=5000,
    )
    gamma: float | None = param(
        None,
        "How narrow the units are; by default each spans its neighbouring centres.",
        gt=0,
        le=_MAX_GAMMA,
    )
    l2: float = param(
        0.01,
        "The penalty on the output layer: larger values give a smoother model.",
        search=(1.0, 0.1, 0.01, 0.001),
        ge=0,
        le=1e15,
    )

    centers_: Floats = learned()
    gamma_: float = learned()
    output_: LinearRegression | LogisticRegression = learned()

    @property
    def traits(self) -> Traits:
        return Traits(streams=True)

    def clone_for_refit(self) -> Self:
        # Tiny unscaled inputs can give a γ that is too large to pass as a parameter.
        gamma = self.gamma_ if self.gamma_ <= _MAX_GAMMA else None
        return self.clone(clusters=len(self.centers_), gamma=gamma)

    def parameter_count(self) -> int:
        return self.centers_.size + self.output_.parameter_count()

    def summary(self, features: Features) -> dict[str, Any]:
        training = {"cost_curve": self.output_.cost_curve_, "stopped": self.output_.stopped_}
        return {"units": len(self.centers_), "gamma": self.gamma_, **training}

    def verify(self) -> None:
        if len(self.centers_) != self.output_.n_features_in_:
            raise DamagedModelError("Its output layer does not match its units.")

    def _fit_layers(self, rows: Rows, classes: Array | None, progress: Progress) -> None:
        """Place the units, and fit `output_` on their activations."""
        count = min(self.clusters or min(round(4 * math.sqrt(rows.count)), 400), rows.count)
        if not isinstance(rows, StreamedRows):
            purpose = f"A layer of {count:,} units on {rows.count:,} rows"
            memory.require(10 * count * rows.count, purpose, "lower `clusters`")
        sample = rows.sample(max(_ROWS_PER_CENTRE * count, _MIN_CLUSTERED_ROWS), self.seed)
        clustering = KMeans(
            clusters=count, restarts=1, iterations=_CLUSTERING_ROUNDS, seed=self.seed
        )
        self.centers_ = np.unique(clustering.fit_rows(Rows(sample, rows.features)).centers_, axis=0)
        self.gamma_ = self.gamma or self._default_gamma()
        progress(0.3)
        units, whitening = Features.plain(len(self.centers_)), self._whitening()
        whitened = rows.map_matrix(partial(self._apply, lambda part: part @ whitening), units)
        self.output_.fit_rows(whitened, classes, stage(progress, 0.3, 1))
        self.output_.coef_ = self.output_.coef_ @ whitening

    def _whitening(self) -> Floats:
        """Return K^(−1/2), where K holds the units' activations at the centres.

        Neighbouring units are highly correlated, which stalls a solver. In this basis they are not,
        and the L2 penalty becomes wᵀKw, which measures the roughness of the function.
        """
        values, vectors = np.linalg.eigh(self._activations(self.centers_))
        whitening: Floats = vectors / np.sqrt(np.maximum(values, 1e-8)) @ vectors.T
        return whitening

    def _default_gamma(self) -> float:
        squared_distances = np.sort(self._centers.squared_distances(self.centers_), axis=1)
        squared_radius = squared_distances[:, min(_NEIGHBOURS, len(squared_distances) - 1)].mean()
        return float(1 / (2 * squared_radius)) if squared_radius > 1e-300 else 1.0

    @cached_property
    def _centers(self) -> Centers:
        return Centers(self.centers_)

    def _activations(self, X: Floats) -> Floats:
        return self._centers.gaussian_kernel(X, self.gamma_)

    def _apply(self, layer: Callable[[Floats], Floats], X: Floats) -> Floats:
        """Apply `layer` to the units' activations, computing those for a few rows at a time."""
        return in_blocks(lambda part: layer(self._activations(part)), X, _ROWS_PER_CHUNK)


class RBFNetworkRegressor(_BaseRBFNetwork, Regressor, tag="rbf_network_regressor"):
    """Adds up Gaussian bumps around k-means centres, their heights solved by least squares."""

    output_: LinearRegression = learned()

    def values(self, X: Matrix) -> Floats:
        return self._apply(self.output_.values, X)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        self.output_ = LinearRegression(l2=self.l2, seed=self.seed)
        self._fit_layers(rows, None, progress)


class RBFNetworkClassifier(_BaseRBFNetwork, Classifier, tag="rbf_network_classifier"):
    """Scores each class by Gaussian bumps around k-means centres, in a logistic regression."""

    class_weight: ClassWeight = class_weight_param()

    output_: LogisticRegression = learned()

    def probabilities(self, X: Matrix) -> Floats:
        return self._apply(self.output_.probabilities, X)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        self.output_ = LogisticRegression(
            l2=self.l2, class_weight=self.class_weight, seed=self.seed
        )
        self._fit_layers(rows, self.classes_, progress)
