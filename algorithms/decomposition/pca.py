"""Principal component analysis, as a projection and as a detector of anomalies."""

from typing import Any, Self

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.blockwise import in_blocks
from algorithms.decomposition.axes import principal_axes
from algorithms.decomposition.projection import LinearProjector, loadings
from algorithms.estimator import Estimator, Explanation, Traits
from algorithms.features import Features
from algorithms.parameters import param
from algorithms.roles import Detector
from algorithms.rows import Rows
from algorithms.stored import learned

# The residual variance is at least this share of a feature's mean variance. Without a floor,
# mere rounding in the data would look anomalous.
_MIN_RESIDUAL = 0.05


class _PrincipalComponents(Estimator, tag="principal_components"):
    components: int | None = param(
        None, "How many components to keep. By default, `variance` decides.", ge=1, le=100_000
    )
    variance: float = param(
        0.99,
        "The share of the variance that the components must keep.",
        gt=0,
        le=1,
        search=(0.5, 0.8, 0.95, 0.99),
    )

    explained_variance_: Floats = learned()
    explained_variance_ratio_: Floats = learned()

    @property
    def traits(self) -> Traits:
        return Traits(streams=True)

    def clone_for_refit(self) -> Self:
        return self.clone(components=len(self.explained_variance_))

    def _variance_summary(self) -> dict[str, Any]:
        return {
            "explained_variance": self.explained_variance_ratio_.tolist(),
            "retained_variance": min(float(self.explained_variance_ratio_.sum()), 1.0),
        }


class PCA(_PrincipalComponents, LinearProjector, tag="pca"):
    """Projects rows on the directions in which they vary most.

    Of all projections with as many components, this one reconstructs the rows with the least
    squared error.
    """

    def _fit(self, rows: Rows, progress: Progress) -> None:
        axes = principal_axes(rows, self.components, self.variance, self.seed)
        self.mean_, self.components_, self.mixing_ = axes.mean, axes.directions, axes.directions
        self.explained_variance_, self.explained_variance_ratio_ = axes.variances, axes.shares

    def summary(self, features: Features) -> dict[str, Any]:
        return super().summary(features) | self._variance_summary()


class PCADetector(_PrincipalComponents, Detector, tag="pca_detector"):
    """Flags rows that the principal components cannot reconstruct, or that lie far out along them.

    With x̂ the reconstruction of a centred row x, the score is ‖x − x̂‖²/a + weight · ‖x̂‖²/b, where
    a and b are the mean variances of the dropped and of the kept components. The first term alone
    misses a row that is extreme in the usual directions.
    """

    distance_weight: float = param(
        1.0,
        "How much a row's distance along the components counts beside its reconstruction error; "
        "0 scores the error alone.",
        ge=0,
        le=1000,
    )

    mean_: Floats = learned()
    components_: Floats = learned()
    residual_variance_: float = learned()
    kept_variance_: float = learned()

    def _fit(self, rows: Rows, progress: Progress) -> None:
        axes = principal_axes(rows, self.components, self.variance, self.seed)
        self.mean_, self.components_ = axes.mean, axes.directions
        self.explained_variance_, self.explained_variance_ratio_ = axes.variances, axes.shares
        kept, width = axes.directions.shape
        residual = float(axes.total - axes.variances.sum()) / max(width - kept, 1)
        self.residual_variance_ = max(residual, _MIN_RESIDUAL * axes.total / width) or 1.0
        self.kept_variance_ = float(axes.variances.mean()) or 1.0

    def scores(self, X: Matrix) -> Floats:
        return in_blocks(lambda rows: self._contributions(rows).sum(axis=1), X)

    def explain(self, X: Matrix) -> Explanation:
        return Explanation(np.zeros(1), self._contributions(X)[:, :, None], "score")

    def summary(self, features: Features) -> dict[str, Any]:
        shown = loadings(self.components_, features)
        return {"components": len(self.components_), "loadings": shown} | self._variance_summary()

    def parameter_count(self) -> int:
        return self.mean_.size + self.components_.size

    def _contributions(self, X: Matrix) -> Floats:
        centred = X - self.mean_
        reconstructed = centred @ self.components_.T @ self.components_
        contributions: Floats = np.square(centred - reconstructed) / self.residual_variance_
        contributions += np.square(reconstructed) * (self.distance_weight / self.kept_variance_)
        return contributions
