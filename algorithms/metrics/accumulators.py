"""What metrics are computed from, as sums: the tallies of two sets of rows add up to that of both.

Codes are positions in the classes. A code of -1 is a class that the model does not know, which it
can only get wrong.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.metrics.rankings import Ranking
from algorithms.metrics.threshold_curve import ThresholdCurve
from algorithms.parallel import parallel_map
from algorithms.rows import merge

Metrics = dict[str, float | None]

_MIN_PROBABILITY = 1e-15
_CURVE_POINTS = 200
_MAX_CONFUSED_CLASSES = 100


@dataclass(frozen=True)
class Accumulator:
    rows: int

    def metrics(self) -> Metrics:
        raise NotImplementedError

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return replace(self, **{n: merge(getattr(self, n), getattr(other, n)) for n in names})


@dataclass(frozen=True)
class BinaryAccumulator(Accumulator):
    """Rows that should be flagged or not, with the scores that rank them."""

    counts: Ints
    """Hits, positives and alarms."""
    ranking: Ranking

    @classmethod
    def of(cls, truth: Array, scores: Floats, flagged: Array, rivals: int = 1) -> Self:
        """`rivals` tallies share the memory that rankings may take."""
        return cls(len(truth), _counts(truth, flagged), Ranking.of(truth, scores, rivals))

    def metrics(self) -> Metrics:
        cuts = self.ranking.cuts() if self.counts[1] else None
        return {
            **_rates(self.counts),
            "roc_auc": cuts.roc_auc() if cuts else None,
            "average_precision": cuts.average_precision() if cuts else None,
        }


@dataclass(frozen=True)
class ClassAccumulator(Accumulator):
    """Its metrics are those of the positive class against the rest, or their mean over classes."""

    right: int
    surprise: float
    confusion: Ints
    """True by predicted classes; empty if there are too many."""
    classes: tuple[BinaryAccumulator, ...]
    """Of each class, or of the positive one alone."""
    averaged: bool

    @classmethod
    def of(cls, codes: Ints, probabilities: Floats, predicted: Ints, positive: int | None) -> Self:
        count, known = probabilities.shape[1], codes >= 0
        judged = range(count) if positive is None else [positive]

        def against_rest(at: int) -> BinaryAccumulator:
            return BinaryAccumulator.of(
                codes == at, probabilities[:, at], predicted == at, len(judged)
            )

        confusion: Ints = np.zeros(0, int)
        if count <= _MAX_CONFUSED_CLASSES:
            cells = np.bincount(codes[known] * count + predicted[known], minlength=count**2)
            confusion = cells.reshape(count, count)
        return cls(
            rows=len(codes),
            right=int(np.count_nonzero(codes == predicted)),
            surprise=class_log_losses(codes, probabilities).sum(),
            confusion=confusion,
            classes=tuple(parallel_map(against_rest, judged)),
            averaged=positive is None,
        )

    def metrics(self) -> Metrics:
        if self.averaged:
            present = [one for one in self.classes if one.counts.any()]
            metrics = _macro(parallel_map(BinaryAccumulator.metrics, present))
        else:
            metrics = self.classes[0].metrics()
        accuracy, log_loss = _ratio(self.right, self.rows), _ratio(self.surprise, self.rows)
        return {"accuracy": accuracy, **metrics, "log_loss": log_loss}

    def curves(self) -> dict[str, Any]:
        """The confusion matrix, and the positive class's curves."""
        cuts = None if self.averaged or not self.rows else self.classes[0].ranking.cuts()
        return {"confusion_matrix": self.confusion.tolist() or None, **curves(cuts)}


@dataclass(frozen=True)
class MultiLabelAccumulator(Accumulator):
    """Its metrics are over all cells, but `accuracy` needs a row's every label right."""

    right: int
    surprise: float
    cells: BinaryAccumulator
    labels: Ints
    """Hits, positives and alarms, by labels."""

    @classmethod
    def of(cls, y: Array, probabilities: Floats, predicted: Array) -> Self:
        truth, flagged = np.asarray(y, bool), np.asarray(predicted, bool)
        return cls(
            rows=len(truth),
            right=int(np.count_nonzero((truth == flagged).all(axis=1))),
            surprise=label_log_losses(truth, probabilities).sum(),
            cells=BinaryAccumulator.of(truth.ravel(), probabilities.ravel(), flagged.ravel()),
            labels=_counts(truth, flagged, axis=0),
        )

    def metrics(self) -> Metrics:
        hits, positives, alarms = self.cells.counts
        return {
            "accuracy": _ratio(self.right, self.rows),
            **self.cells.metrics(),
            "macro_f1": _mean(_rates(label)["f1"] for label in self.labels.T),
            "hamming_loss": _ratio(positives + alarms - 2 * hits, self.cells.rows),
            "log_loss": _ratio(self.surprise, self.cells.rows),
        }


@dataclass(frozen=True)
class RegressionAccumulator(Accumulator):
    """Of predicted numbers. A target that never varies leaves `r2` undefined."""

    absolute: float
    squared: float
    mean: float
    scatter: float
    """Of the target about its `mean`."""

    @classmethod
    def of(cls, y: Floats, predicted: Floats | float) -> Self:
        errors, apart = np.abs(np.subtract(y, predicted, dtype=float)), y - y[0]
        sums = errors.sum(), np.square(errors).sum(), y[0] + apart.mean(), apart.var() * len(y)
        return cls(len(y), *map(float, sums))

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


def class_log_losses(codes: Ints, probabilities: Floats) -> Floats:
    """−log p of each row's true class."""
    return _surprise(np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0))


def label_log_losses(y: Array, probabilities: Floats) -> Floats:
    """−log p of the truth of each row's each label."""
    return _surprise(np.where(y, probabilities, 1 - probabilities))


def curves(cuts: ThresholdCurve | None) -> dict[str, Any]:
    """The ROC and precision-recall curves, thinned to about 200 points each."""
    if not (cuts and cuts.positives and cuts.negatives):
        return {"roc_curve": None, "precision_recall_curve": None}
    recall, rate = cuts.recall, cuts.false_positive_rate
    # Even steps along the curve, not along the scores, keep the corner that matters.
    kept = np.unique(np.searchsorted(recall + rate, np.linspace(0, 2, _CURVE_POINTS)))
    return {
        "roc_curve": {
            "false_positive_rate": [0.0, *rate[kept].tolist()],
            "true_positive_rate": [0.0, *recall[kept].tolist()],
        },
        "precision_recall_curve": {
            "recall": recall[kept].tolist(),
            "precision": cuts.precision[kept].tolist(),
        },
    }


def _counts(truth: Array, flagged: Array, axis: int | None = None) -> Ints:
    return np.array([np.count_nonzero(rows, axis) for rows in (truth & flagged, truth, flagged)])


def _rates(counts: Ints) -> Metrics:
    hits, positives, alarms = counts
    return {
        "precision": _ratio(hits, alarms),
        "recall": _ratio(hits, positives),
        "f1": _ratio(2 * hits, positives + alarms),
    }


def _macro(classes: list[Metrics]) -> Metrics:
    """Means over classes. One that is never predicted, or never true, counts as 0."""
    counted = {n: _mean(one[n] or 0.0 for one in classes) for n in ("precision", "recall", "f1")}
    return counted | {n: _mean(one[n] for one in classes) for n in ("roc_auc", "average_precision")}


def _surprise(chances: Floats) -> Floats:
    surprise: Floats = -np.log(np.maximum(chances, _MIN_PROBABILITY, dtype=float))
    return surprise


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
