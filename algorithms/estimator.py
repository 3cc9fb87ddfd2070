"""Algorithms that learn from a matrix of features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Matrix, as_matrix
from algorithms.base import Algorithm, Progress, silent
from algorithms.blockwise import all_finite
from algorithms.errors import FitError, ParameterError
from algorithms.features import Features
from algorithms.parallel import single_threaded_blas
from algorithms.rows import Block, Rows
from algorithms.stored import learned

Scale = Literal["standard", "range", "robust", "none"]


@dataclass(frozen=True)
class Traits:
    """What an estimator accepts and can do. A `Pipeline` prepares its input to suit."""

    raw: bool = False
    """It handles category codes and NaN itself, and needs no one-hot columns or imputation."""
    sparse: bool = False
    """It accepts a CSR matrix."""
    scale: Scale = "standard"
    """How its numbers are scaled, unless the request says otherwise."""
    tf_idf: bool = True
    """It prefers TF-IDF weights to token counts."""
    dtype: type = np.float64
    streams: bool = False
    """Its fit never calls `Rows.whole`, so it can learn from more rows than fit in memory."""
    online: bool = False
    """It implements `partial_fit_rows`."""
    unlabelled: bool = False
    """It also learns from rows whose class code is -1."""
    needs_classes: bool = False
    """It learns from class codes although it is not a classifier."""
    image_size: tuple[int, int] | None = None
    """The height and width that image files should be resized to, if it needs a size."""


class Explanation(NamedTuple):
    """Feature attributions: `base` plus a row's `contributions` is its output, on `scale`."""

    base: Floats
    """One value for each output, or a matrix of rows by outputs."""
    contributions: Floats
    """Rows by features by outputs. Each class or label is an output; otherwise there is one."""
    scale: Literal["prediction", "probability", "log_odds", "score"]


class Estimator(Algorithm, tag="estimator"):
    """An algorithm that learns from a matrix of features.

    A subclass implements `_fit` and the output method of its role (see `algorithms.roles`). Methods
    with scikit-learn's names check and convert their input. The others skip the checks, because the
    service calls them for every request, and must be given a matrix that suits `traits`.
    """

    role: ClassVar[str | None] = None

    n_features_in_: int = learned()

    @property
    def traits(self) -> Traits:
        return Traits()

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        features: Features | None = None,
        progress: Progress = silent,
    ) -> Self:
        """Learn from arrays, and return this estimator.

        Args:
            X: Rows by features, as an array or a SciPy sparse matrix.
            y: The target of each row, if the algorithm is supervised.
            sample_weight: How much each row counts. By default, each counts 1.
            features: Which columns hold category codes or token counts. By default, none does.
            progress: Called with the share of the fit that is done, and the current cost.
        """
        self._begin_fit()
        X = self._convert(X)
        if 0 in X.shape:
            what = "feature(s)" if X.shape[0] else "sample(s)"
            raise FitError(f"Found 0 {what} (shape={X.shape}) while a minimum of 1 is required.")
        weight = np.ones(X.shape[0]) if sample_weight is None else np.asarray(sample_weight, float)
        if weight.shape != X.shape[:1] or weight.min() < 0 or not 0 < weight.max() < np.inf:
            raise FitError(
                "sample_weight needs one finite weight a row: none negative, not all zero."
            )
        if features is not None and len(features) != X.shape[1]:
            raise FitError(f"X has {X.shape[1]} columns, but `features` describes {len(features)}.")
        target, classes = self._encode_target(y, X.shape[0])
        if len(target) != X.shape[0]:
            raise FitError(f"X has {X.shape[0]} rows, but y has {len(target)}.")
        block = Block(X, target, np.ascontiguousarray(weight))
        return self.fit_rows(Rows(block, features or Features.plain(X.shape[1])), classes, progress)

    def fit_rows(
        self, rows: Rows, classes: Array | None = None, progress: Progress = silent
    ) -> Self:
        """Learn from rows that already suit `traits`, without checking them.

        Their class codes are positions in `classes`. A class may have no rows.
        """
        self._begin_fit()
        self.n_features_in_ = len(rows.features)
        if classes is not None:
            vars(self)["classes_"] = classes
        with single_threaded_blas:
            self._fit(rows, progress)
        return self

    def partial_fit_rows(self, block: Block) -> None:
        """Update a fitted model from new rows. Its arrays may be read-only, so replace them."""
        raise NotImplementedError

    def with_monotone(self, directions: Mapping[str, int]) -> Self:
        """Return an unfitted copy whose output only rises (1) or falls (-1) with these inputs."""
        raise ParameterError(
            "This algorithm cannot obey `monotone`: use gradient_boosting or auto."
        )

    def with_loss(self, loss: str) -> Self:
        """Return a copy that fits one of boosting's losses in place of squared error, if it can."""
        return self

    def explain(self, X: Matrix) -> Explanation | None:
        """Attribute each row's output to its features, or return None if this algorithm cannot."""
        return None

    def summary(self, features: Features) -> dict[str, Any]:
        """Describe what was learned, as JSON values in the user's names and units."""
        raise NotImplementedError

    def _fit(self, rows: Rows, progress: Progress) -> None:
        raise NotImplementedError

    def _encode_target(self, y: Any, count: int) -> tuple[Array, Array | None]:
        """Convert a caller's `y` to the `y` of a `Block`, and the classes that it refers to."""
        return np.zeros(count), None

    def _convert(self, X: Any) -> Matrix:
        traits = self.traits
        X = as_matrix(X, traits.dtype, keep_sparse=traits.sparse)
        if not traits.raw and not all_finite(X):
            raise FitError("X holds NaN or infinity: impute them, as a Pipeline does.")
        return X

    def _checked(self, X: Any) -> Matrix:
        """Check and convert a caller's `X` for a fitted estimator."""
        self._require_fitted()
        X = self._convert(X)
        if X.shape[1] != self.n_features_in_:
            raise FitError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def __sklearn_tags__(self) -> Any:
        """Describe this estimator to scikit-learn, which is imported only when it calls this."""
        from sklearn import utils

        supervised = self.role in ("classifier", "regressor")
        return utils.Tags(
            estimator_type=self.role,
            target_tags=utils.TargetTags(required=supervised),
            input_tags=utils.InputTags(sparse=True, allow_nan=self.traits.raw),
            classifier_tags=utils.ClassifierTags() if self.role == "classifier" else None,
            regressor_tags=utils.RegressorTags() if self.role == "regressor" else None,
            transformer_tags=utils.TransformerTags([]) if hasattr(self, "transform") else None,
        )
