"""The roles an estimator can play. Each has one output method for a subclass to implement."""

from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.errors import FitError
from algorithms.estimator import Estimator
from algorithms.stored import learned


def _column(y: Any) -> Array:
    """Check a caller's target, and return it as a vector."""
    if y is None:
        raise FitError("This estimator requires y to be passed, but the target y is None.")
    column = np.asarray(y)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise FitError(f"y should be a 1d array, not one of shape {column.shape}.")
    if column.dtype.kind == "f" and not np.isfinite(column).all():
        raise FitError("y holds NaN or infinity.")
    if column.dtype == object and any(value is None or value != value for value in column):
        raise FitError("y holds NaN or None: leave those rows out.")
    return column


class Regressor(Estimator, tag="regressor"):
    """Predicts a number. Its blocks' `y` is float64."""

    role: ClassVar[str] = "regressor"

    def values(self, X: Matrix) -> Floats:
        """Predict one number for each row."""
        raise NotImplementedError

    def predict(self, X: Any) -> Floats:
        return self.values(self._checked(X))

    def score(self, X: Any, y: Any) -> float:
        """Return R², the share of the variance of `y` that the predictions explain."""
        y = _column(y)
        return float(1 - np.mean((y - self.predict(X)) ** 2) / (np.var(y) or 1))

    def _encode_target(self, y: Any, count: int) -> tuple[Array, None]:
        return np.ascontiguousarray(_column(y), np.float64), None


class Classifier(Estimator, tag="classifier"):
    """Predicts a class. Its blocks' `y` holds int32 positions in `classes_`."""

    role: ClassVar[str] = "classifier"

    classes_: Array = learned()

    def probabilities(self, X: Matrix) -> Floats:
        """Predict class probabilities, as rows by classes. Each row sums to 1."""
        raise NotImplementedError

    def predict_proba(self, X: Any) -> Floats:
        return self.probabilities(self._checked(X))

    def predict(self, X: Any) -> Array:
        codes = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[codes]
        return labels

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy on these rows."""
        return float(np.mean(self.predict(X) == _column(y)))

    def _encode_target(self, y: Any, count: int) -> tuple[Array, Array]:
        y = _column(y)
        if y.dtype.kind == "f" and (y != np.round(y)).any():
            raise FitError("Unknown label type: y is continuous, but a classifier needs classes.")
        if y.dtype.kind == "i" and len(y) and y.min() >= 0 and y.max() < len(y):
            # Counting is several times quicker than sorting and searching.
            present = np.bincount(y) > 0
            codes = present.cumsum(dtype=np.int32) - 1
            return codes[y], np.flatnonzero(present).astype(y.dtype)
        classes = np.unique(y)
        if self.traits.unlabelled and y.dtype.kind in "if":
            classes = classes[classes != -1]
            return np.where(y == -1, -1, np.searchsorted(classes, y)).astype(np.int32), classes
        return np.searchsorted(classes, y).astype(np.int32), classes


class Labeller(Estimator, tag="labeller"):
    """A multi-label classifier. Its blocks' `y` is an int32 matrix of 0 and 1, rows by labels."""

    classes_: Array = learned()

    def probabilities(self, X: Matrix) -> Floats:
        """Predict the probability that each label applies, as rows by labels."""
        raise NotImplementedError

    def predict_proba(self, X: Any) -> Floats:
        return self.probabilities(self._checked(X))

    def predict(self, X: Any) -> Ints:
        return (self.predict_proba(X) >= 0.5).astype(np.int32)

    def _encode_target(self, y: Any, count: int) -> tuple[Array, Array]:
        if np.ndim(y) != 2 or not np.isin(y, (0, 1)).all():
            raise FitError("y needs one column of 0 and 1 for each label.")
        return np.ascontiguousarray(y, np.int32), np.arange(np.shape(y)[1])


class Clusterer(Estimator, tag="clusterer"):
    """Puts each row in a cluster."""

    role: ClassVar[str] = "clusterer"

    def assign(self, X: Matrix) -> tuple[Ints, Floats]:
        """Return each row's cluster, and its distance to that cluster's centre."""
        raise NotImplementedError

    def predict(self, X: Any) -> Ints:
        return self.assign(self._checked(X))[0]

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        return self.fit(X, y).predict(X)


class Projector(Estimator, tag="projector"):
    """Maps each row to a vector."""

    def project(self, X: Matrix) -> Floats:
        """Map each row to its components."""
        raise NotImplementedError

    def reconstruct(self, codes: Floats) -> Floats:
        """Map rows of components back to rows of features."""
        raise NotImplementedError

    def transform(self, X: Any) -> Floats:
        return self.project(self._checked(X))

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        return self.fit(X, y).transform(X)

    def inverse_transform(self, codes: Any) -> Floats:
        self._require_fitted()
        return self.reconstruct(np.ascontiguousarray(codes, self.traits.dtype))


class Detector(Estimator, tag="detector"):
    """An anomaly detector. `algorithms.metrics.thresholds` chooses a threshold on its scores."""

    def scores(self, X: Matrix) -> Floats:
        """Return a finite anomaly score for each row. Higher is more anomalous."""
        raise NotImplementedError

    def threshold_for(self, share: float) -> float | None:
        """Return the score that this share of new rows exceeds, if the fit has found that out."""
        return None

    def expected(self, X: Matrix) -> Floats | None:
        """Return the value that was expected of each feature of each row, if the model can tell."""
        return None

    def score_samples(self, X: Any) -> Floats:
        """Return the negated `scores`, since in scikit-learn lower is more anomalous."""
        return -self.scores(self._checked(X))
