"""The sums that metrics are computed from. Two accumulators add up to that of all their rows.

Class codes are positions in the model's classes. A code of -1 is a class that the model does not
know. Its rows count as wrong answers, but averages over classes leave it out, since one mistyped
label would otherwise weigh as much as a whole class.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.metrics.curve_sketch import CurveSketch
from algorithms.metrics.regression import RegressionLoss
from algorithms.metrics.threshold_curve import ThresholdCurve
from algorithms.parallel import parallel_map
from algorithms.rows import merge

Metrics = dict[str, float | None]

MIN_PROBABILITY = float(np.finfo(float).eps)
"""The log loss raises a probability to this, as scikit-learn's does, to stay finite."""
_CURVE_POINTS = 200
_MAX_CONFUSION_CLASSES = 100


@dataclass(frozen=True)
class Accumulator:
    """The sums over some rows from which their metrics follow."""

    rows: float
    """The number of rows. If they have weights, this and every other count is a total weight."""

    def metrics(self) -> Metrics:
        raise NotImplementedError

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return replace(self, **{n: merge(getattr(self, n), getattr(other, n)) for n in names})


@dataclass(frozen=True)
class BinaryAccumulator(Accumulator):
    """Accumulates yes-or-no decisions, and the scores that rank the rows."""

    counts: Floats
    """The numbers of true positives, of positive rows and of flagged rows."""
    sketch: CurveSketch

    @classmethod
    def of(
        cls,
        truth: Array,
        scores: Floats,
        flagged: Array,
        shared_by: int = 1,
        weight: Floats | None = None,
    ) -> Self:
        """Accumulate one block. `shared_by` accumulators divide the memory for curves."""
        sketch, weight = CurveSketch.of(truth, scores, shared_by, weight), _or_ones(weight, truth)
        return cls(weight.sum(), _counts(truth, flagged, weight), sketch)

    def metrics(self) -> Metrics:
        curve = self.sketch.curve() if self.counts[1] else None
        return {
            **_rates(self.counts),
            "roc_auc": curve.roc_auc() if curve else None,
            "average_precision": curve.average_precision() if curve else None,
        }


@dataclass(frozen=True)
class ClassAccumulator(Accumulator):
    """Accumulates a classifier's metrics: those of the positive class, or their macro average."""

    correct: Floats
    """For each true class, the rows that were predicted right. An unknown class comes first."""
    support: Floats
    """For each true class, all its rows."""
    log_loss_sum: float
    confusion: Ints
    """Unweighted rows by true and predicted class. It is empty if there are too many classes."""
    classes: tuple[BinaryAccumulator, ...]
    """One against the rest for each class, or for the positive class alone."""
    averaged: bool

    @classmethod
    def of(
        cls,
        codes: Ints,
        probabilities: Floats,
        predicted: Ints,
        positive: int | None,
        weight: Floats | None = None,
    ) -> Self:
        weight = _or_ones(weight, codes)
        count, known = probabilities.shape[1], codes >= 0
        scored_classes = range(count) if positive is None else [positive]

        def against_rest(at: int) -> BinaryAccumulator:
            return BinaryAccumulator.of(
                codes == at, probabilities[:, at], predicted == at, len(scored_classes), weight
            )

        confusion: Ints = np.zeros(0, int)
        if count <= _MAX_CONFUSION_CLASSES:
            cells = np.bincount(codes[known] * count + predicted[known], minlength=count**2)
            confusion = cells.reshape(count, count)
        return cls(
            rows=weight.sum(),
            correct=np.bincount(codes + 1, weight * (codes == predicted), count + 1),
            support=np.bincount(codes + 1, weight, count + 1),
            log_loss_sum=_total(class_log_losses(codes, probabilities), weight),
            confusion=confusion,
            classes=tuple(parallel_map(against_rest, scored_classes)),
            averaged=positive is None,
        )

    def metrics(self) -> Metrics:
        if self.averaged:
            present = [one for one in self.classes if one.counts.any()]
            metrics = _macro(parallel_map(BinaryAccumulator.metrics, present))
        else:
            metrics = self.classes[0].metrics()
        return {
            "accuracy": _ratio(self.correct.sum(), self.rows),
            **metrics,
            "log_loss": _ratio(self.log_loss_sum, self.rows),
            "balanced_accuracy": _mean(map(_ratio, self.correct[1:], self.support[1:])),
        }

    def curves(self) -> dict[str, Any]:
        """Return the confusion matrix, and the ROC and precision-recall curves of two classes."""
        curve = None if self.averaged or not self.rows else self.classes[0].sketch.curve()
        return {"confusion_matrix": self.confusion.tolist() or None, **curves(curve)}


@dataclass(frozen=True)
class MultiLabelAccumulator(Accumulator):
    """Accumulates micro-averaged metrics. `accuracy` needs every label of a row to be right."""

    correct: float
    log_loss_sum: float
    cells: BinaryAccumulator
    labels: Floats
    """Each label's true positives, positive rows and flagged rows, in a column of its own."""

    @classmethod
    def of(
        cls, y: Array, probabilities: Floats, predicted: Array, weight: Floats | None = None
    ) -> Self:
        truth, flagged = np.asarray(y, bool), np.asarray(predicted, bool)
        weight = _or_ones(weight, truth)
        cells = truth.ravel(), probabilities.ravel(), flagged.ravel()
        return cls(
            rows=weight.sum(),
            correct=_total((truth == flagged).all(axis=1), weight),
            log_loss_sum=_total(label_log_losses(truth, probabilities).sum(axis=1), weight),
            cells=BinaryAccumulator.of(*cells, weight=weight.repeat(truth.shape[1])),
            labels=_counts(truth, flagged, weight),
        )

    def metrics(self) -> Metrics:
        true_positives, positives, flagged = self.cells.counts
        return {
            "accuracy": _ratio(self.correct, self.rows),
            **self.cells.metrics(),
            "macro_f1": _mean(_rates(label)["f1"] for label in self.labels.T),
            "hamming_loss": _ratio(positives + flagged - 2 * true_positives, self.cells.rows),
            "log_loss": _ratio(self.log_loss_sum, self.cells.rows),
        }


@dataclass(frozen=True)
class RegressionAccumulator(Accumulator):
    """Accumulates the errors of predicted numbers. A constant target leaves `r2` undefined."""

    absolute: float
    squared: float
    mean: float
    scatter: float
    """The sum of the target's squared deviations from its `mean`."""

    @classmethod
    def of(cls, y: Floats, predicted: Floats | float, weight: Floats | None = None) -> Self:
        errors, shifted = np.abs(np.subtract(y, predicted, dtype=float)), y - y[0]
        weight = _or_ones(weight, y)
        rows = float(weight.sum())
        mean = _total(shifted, weight) / rows
        absolute, squared = _total(errors, weight), _total(errors**2, weight)
        return cls(rows, absolute, squared, y[0] + mean, _total((shifted - mean) ** 2, weight))

    def metrics(self) -> Metrics:
        return {
            "rmse": (self.squared / self.rows) ** 0.5,
            "mae": self.absolute / self.rows,
            "r2": 1 - self.squared / self.scatter if self.scatter else None,
        }

    def __add__(self, other: Self) -> Self:
        both, gap = super().__add__(other), other.mean - self.mean
        share = other.rows / both.rows
        scatter = both.scatter + gap * gap * self.rows * share
        return replace(both, mean=self.mean + gap * share, scatter=scatter)


@dataclass(frozen=True)
class LossAccumulator(Accumulator):
    """Accumulates one `RegressionLoss` beside the usual errors."""

    errors: RegressionAccumulator
    loss: RegressionLoss
    loss_sum: float
    covered: float
    """The number of targets that are at or below their prediction."""

    @classmethod
    def of(cls, loss: RegressionLoss, y: Floats, predicted: Floats | float, weight: Floats) -> Self:
        errors = RegressionAccumulator.of(y, predicted, weight)
        total = _total(np.where(loss.refuses(y), np.inf, loss.row_losses(y, predicted)), weight)
        return cls(errors.rows, errors, loss, total, _total(y <= predicted, weight))

    def metrics(self) -> Metrics:
        own = {self.loss.name: self.loss.metric(self.loss_sum / self.rows)}
        if self.loss.name == "pinball_loss":
            own["coverage"] = self.covered / self.rows
        return self.errors.metrics() | own

    def __add__(self, other: Self) -> Self:
        return replace(super().__add__(other), loss=self.loss)


def class_log_losses(codes: Ints, probabilities: Floats) -> Floats:
    """Compute −log p of each row's true class."""
    return _log_losses(np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0))


def label_log_losses(y: Array, probabilities: Floats) -> Floats:
    """Compute −log p of the true value of each label of each row."""
    return _log_losses(np.where(y, probabilities, 1 - probabilities))


def curves(curve: ThresholdCurve | None) -> dict[str, Any]:
    """Return the ROC and precision-recall curves, thinned to about 200 points each."""
    if not (curve and curve.positives and curve.negatives):
        return {"roc_curve": None, "precision_recall_curve": None}
    recall, rate = curve.recall, curve.false_positive_rate
    # Even steps along the curve, not along the scores, keep the corner that matters.
    kept = np.unique(np.searchsorted(recall + rate, np.linspace(0, 2, _CURVE_POINTS)))
    return {
        "roc_curve": {
            "false_positive_rate": [0.0, *rate[kept].tolist()],
            "true_positive_rate": [0.0, *recall[kept].tolist()],
        },
        "precision_recall_curve": {
            "recall": recall[kept].tolist(),
            "precision": curve.precision[kept].tolist(),
        },
    }


def _or_ones(weight: Floats | None, rows: Array) -> Floats:
    return np.ones(len(rows)) if weight is None else weight


def _total(values: Array, weight: Floats) -> float:
    return float((values * weight).sum())


def _counts(truth: Array, flagged: Array, weight: Floats) -> Floats:
    return np.array([(rows.T * weight).sum(-1) for rows in (truth & flagged, truth, flagged)])


def _rates(counts: Floats) -> Metrics:
    true_positives, positives, flagged = counts
    return {
        "precision": _ratio(true_positives, flagged),
        "recall": _ratio(true_positives, positives),
        "f1": _ratio(2 * true_positives, positives + flagged),
    }


def _macro(classes: list[Metrics]) -> Metrics:
    """Average over classes. A class that is never predicted, or never true, counts as 0."""
    counted = {n: _mean(one[n] or 0.0 for one in classes) for n in ("precision", "recall", "f1")}
    return counted | {n: _mean(one[n] for one in classes) for n in ("roc_auc", "average_precision")}


def _log_losses(probabilities: Floats) -> Floats:
    losses: Floats = -np.log(np.maximum(probabilities, MIN_PROBABILITY, dtype=float))
    return losses


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
