"""Fisher's linear discriminant, as a classifier and as a projection."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import linalg

from algorithms import memory
from algorithms.arrays import Array, Floats, Matrix
from algorithms.base import Progress
from algorithms.bayes.odds import as_log_odds
from algorithms.decomposition.projection import LinearProjector, signs
from algorithms.errors import FitError
from algorithms.estimator import Estimator, Explanation, Traits
from algorithms.features import Features
from algorithms.linear.links import SOFTMAX
from algorithms.linear.outputs import contributions, in_user_units, outputs, require_shapes
from algorithms.numerics.moments import ColumnMoments, Moments, require_finite, scatter_block_size
from algorithms.parameters import param
from algorithms.roles import Classifier
from algorithms.rows import Block, Rows
from algorithms.stored import learned

# This share of a feature's variance over all classes is added to its variance within them.
_MIN_VARIANCE = 1e-9
# Many rare indicators make a matrix look uncorrelated, which would hide its few correlations.
_MAX_SHRINKAGE = 0.5


class _ClassStatistics(NamedTuple):
    """The priors, centred means and within-class covariance, in units of `deviations`."""

    priors: Floats
    centred_means: Floats
    within: Floats
    overall: Moments
    deviations: Floats


class _Discriminant(Estimator, tag="discriminant"):
    flexibility: ClassVar[str] = "shrinkage"

    shrinkage: float | None = param(
        None,
        "How far to discount the correlations between columns, from 0 to 1. By default, as far "
        "as the number of rows leaves them uncertain, up to 0.5.",
        ge=0,
        le=1,
        search=(0.9, 0.5, 0.1, 0.01, 0.0),
    )

    classes_: Array = learned()
    shrinkage_: float = learned()

    @property
    def traits(self) -> Traits:
        return Traits(streams=True)

    def clone_for_refit(self) -> Self:
        return self.clone(shrinkage=self.shrinkage_)

    def _class_statistics(self, rows: Rows) -> _ClassStatistics:
        count, width = len(self.classes_), len(rows.features)
        memory.require(64 * width**2, f"The covariance of {width:,} features", "use fewer")

        def statistics(block: Block) -> tuple[Moments, ColumnMoments]:
            X, y, weight = block
            return Moments.of(X, weight), ColumnMoments.of(X, weight, y, count)

        overall, by_class = rows.total(statistics, scatter_block_size(rows))
        variances = require_finite(overall.covariance).diagonal()
        deviations = np.sqrt(np.where(variances > 0, variances, np.inf))
        priors = by_class.weight[:, 0] / overall.weight
        centred_means = (priors > 0)[:, None] * (by_class.mean - overall.mean) / deviations
        between = centred_means.T * priors @ centred_means
        within = overall.covariance / deviations / deviations[:, None] - between

        given = self.shrinkage
        self.shrinkage_ = _oracle_shrinkage(within, rows.count) if given is None else given
        diagonal = np.maximum(within.diagonal(), 0) + _MIN_VARIANCE
        # Beside a huge mean, rounding can leave the matrix just short of positive definite.
        ridge = width * np.finfo(float).eps * np.abs(overall.mean / deviations)
        within *= 1 - self.shrinkage_
        np.fill_diagonal(within, diagonal + 8 * ridge)
        return _ClassStatistics(priors, centred_means, within, overall, deviations)


class LDAClassifier(_Discriminant, Classifier, tag="lda_classifier"):
    """Separates classes by straight boundaries, taking them to be Gaussians of one shape.

    Class c scores xᵀS⁻¹μ_c − ½ μ_cᵀS⁻¹μ_c + log p(c), where S is the covariance within classes.
    """

    rule: Literal["bayes", "threshold"] = param(
        "bayes",
        "Decide by Bayes' rule or, for two classes, by a threshold at the weighted mean of the "
        "projected classes.",
    )

    coef_: Floats = learned()
    intercept_: Floats = learned()
    mean_: Floats = learned()

    def _fit(self, rows: Rows, progress: Progress) -> None:
        priors, centred_means, within, overall, deviations = self._class_statistics(rows)
        if self.rule == "threshold" and np.count_nonzero(priors) > 2:
            raise FitError('The rule "threshold" separates two classes: use "bayes" for more.')
        weights = linalg.cho_solve(linalg.cho_factor(within), centred_means.T).T
        at_mean = np.where(priors > 0, 0.0, np.log(np.finfo(float).tiny))
        if self.rule == "bayes":
            log_priors = np.log(np.where(priors > 0, priors, 1))
            at_mean += log_priors - np.vecdot(weights, centred_means) / 2
        self.coef_, self.mean_ = np.ascontiguousarray(weights / deviations), overall.mean
        self.intercept_ = at_mean - self.coef_ @ overall.mean

    def probabilities(self, X: Matrix) -> Floats:
        return outputs(X, self.coef_, self.intercept_, SOFTMAX, len(self.coef_))

    def explain(self, X: Matrix) -> Explanation:
        return as_log_odds(*contributions(X, self.coef_, self.intercept_, self.mean_))

    def summary(self, features: Features) -> dict[str, Any]:
        coef, intercept, labels = self.coef_, self.intercept_, self.classes_.tolist()
        summary: dict[str, Any] = {"shrinkage": self.shrinkage_}
        if len(labels) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
            summary["in_favour_of"] = labels[1]
        return in_user_units(coef, intercept, features, labels) | summary

    def parameter_count(self) -> int:
        return (len(self.classes_) - 1) * (self.n_features_in_ + 1)

    def vc_dimension(self) -> int | None:
        return self.n_features_in_ + 1 if len(self.classes_) == 2 else None

    def verify(self) -> None:
        count, width = len(self.classes_), self.n_features_in_
        require_shapes((self.coef_, (count, width)), (self.intercept_, (count,)))


class LDAProjector(_Discriminant, LinearProjector, tag="lda_projector"):
    """Projects rows on the directions that best separate their classes.

    Each direction w maximises wᵀBw / wᵀSw, the variance between classes over that within them.
    """

    components: int | None = param(
        None,
        "How many directions to keep. By default all: one fewer than classes.",
        ge=1,
        le=10_000,
    )

    explained_variance_ratio_: Floats = learned()

    @property
    def traits(self) -> Traits:
        return Traits(streams=True, needs_classes=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        priors, centred_means, within, overall, deviations = self._class_statistics(rows)
        limit = max(1, min(int(np.count_nonzero(priors)) - 1, len(within)))
        if (count := self.components or limit) > limit:
            raise FitError(
                f"These classes and features have {limit} directions: lower `components`."
            )
        # With S = LLᵀ, the directions are the principal axes of the class means whitened by L.
        root = linalg.cholesky(within, lower=True)
        whitened = linalg.solve_triangular(root, centred_means.T * np.sqrt(priors), lower=True)
        axes, singular_values, _ = linalg.svd(whitened, full_matrices=False)
        directions = linalg.solve_triangular(root, axes[:, :count], lower=True, trans="T").T
        self.components_ = np.ascontiguousarray(directions * signs(directions) / deviations)
        variances = singular_values**2
        self.explained_variance_ratio_ = variances[:count] / (variances.sum() or 1)
        # The inverse map is the least-squares regression of the features on the components.
        cross_covariance = self.components_ @ overall.covariance
        self.mixing_ = linalg.pinvh(cross_covariance @ self.components_.T) @ cross_covariance
        self.mean_ = overall.mean

    def clone_for_refit(self) -> Self:
        return super().clone_for_refit().clone(components=len(self.components_))

    def summary(self, features: Features) -> dict[str, Any]:
        shares = self.explained_variance_ratio_.tolist()
        return super().summary(features) | {"explained_variance": shares}

    def _encode_target(self, y: Any, count: int) -> tuple[Array, Array]:
        return LDAClassifier()._encode_target(y, count)


def _oracle_shrinkage(covariance: Floats, count: int) -> float:
    """Compute the oracle approximating shrinkage of the correlations (Chen and others, 2010)."""
    varied = covariance.diagonal() > _MIN_VARIANCE
    deviations, width = np.sqrt(covariance.diagonal()[varied]), int(varied.sum())
    squares = np.square(covariance[np.ix_(varied, varied)] / deviations / deviations[:, None]).sum()
    excess = (count + 1) * (squares - width)
    share = (squares + width**2) / excess if excess > 0 else 1
    return float(min(share, _MAX_SHRINKAGE))
