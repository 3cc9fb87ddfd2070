"""Independent component analysis."""

from functools import partial
from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.decomposition.axes import principal_axes
from algorithms.decomposition.projection import LinearProjector, signs
from algorithms.estimator import Traits
from algorithms.features import Features
from algorithms.optimize.objective import StopReason, downsampled
from algorithms.parameters import param
from algorithms.rows import Block, Rows
from algorithms.stored import learned

_MAX_BY_DEFAULT = 50


class ICA(LinearProjector, tag="ica"):
    """Separates columns that are mixtures of independent signals into those signals.

    FastICA: whiten the rows by PCA, then rotate them until each component is as far from Gaussian
    as it can be, by the fixed point W ← E[tanh(Wz) zᵀ] − E[1 − tanh²(Wz)] W. The signals have
    variance 1, the strongest first; their signs cannot be known.
    """

    components: int | None = param(
        None, "How many signals to find. By default, all there are, up to 50.", ge=1, le=10_000
    )
    iterations: int = param(200, "The most rounds of rotation.", ge=1, le=100_000)
    tolerance: float = param(1e-5, "Stop when 1 − cosine of every turn is below this.", ge=0, le=1)

    cost_curve_: list[float] = learned()
    n_iter_: int = learned()
    stopped_: StopReason = learned()

    @property
    def traits(self) -> Traits:
        return Traits(streams=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        count = self.components or min(_MAX_BY_DEFAULT, rows.count, len(rows.features))
        axes = principal_axes(rows, count, 1, self.seed)
        # Whitening would blow up the rounding along an axis without variance.
        varies = axes.variances > 1e-12 * axes.variances[0]
        count = self.components or max(1, int(varies.sum()))
        deviations, directions = np.sqrt(axes.variances[:count, None]), axes.directions[:count]
        whitening = directions / np.where(varies[:count, None], deviations, np.inf)

        white = rows.map_matrix(
            lambda X: ((X - axes.mean) @ whitening.T).astype(np.float32), Features.plain(count)
        )
        rotation = self._rotate(white, progress)
        mixing = rotation @ (directions * deviations)
        order = np.argsort(-np.vecdot(mixing, mixing), kind="stable")
        rotation = (rotation * signs(mixing))[order]
        self.mean_ = axes.mean
        self.components_, self.mixing_ = rotation @ whitening, rotation @ (directions * deviations)

    def _rotate(self, white: Rows, progress: Progress) -> Floats:
        count = len(white.features)
        rotation = _orthogonal(np.random.default_rng(self.seed).normal(size=(count, count)))
        changes, self.stopped_ = [], "reached the iteration limit"
        for step in range(self.iterations):
            before, rotation = rotation, _orthogonal(white.total(partial(_fixed_point, rotation)))
            changes.append(float(np.abs(1 - np.abs(np.vecdot(rotation, before))).max()))
            progress((step + 1) / self.iterations, changes[-1])
            if changes[-1] <= self.tolerance:
                self.stopped_ = "converged"
                break
        self.cost_curve_, self.n_iter_ = downsampled(changes), len(changes)
        return rotation

    def clone_for_refit(self) -> Self:
        return self.clone(components=len(self.components_))

    def summary(self, features: Features) -> dict[str, Any]:
        training = {"cost_curve": self.cost_curve_, "stopped": self.stopped_}
        return super().summary(features) | training


def _fixed_point(rotation: Floats, block: Block) -> Floats:
    weight = block.weight.astype(np.float32)
    squashed = np.tanh(rotation.astype(np.float32) @ block.X.T)
    weighted = squashed * weight
    derivatives = weight.sum() - np.vecdot(weighted, squashed)
    update: Floats = weighted.dot(block.X) - derivatives[:, None] * rotation
    return update


def _orthogonal(matrix: Floats) -> Floats:
    """The nearest orthogonal matrix, (MMᵀ)^(-1/2) M."""
    left, _, right = np.linalg.svd(matrix)
    nearest: Floats = left @ right
    return nearest
