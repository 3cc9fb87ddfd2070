"""Metrics of classifiers, labellers and detectors.

`codes` and `predicted` are positions in the classes. A code of -1 is a class that the model does
not know, which it can only get wrong.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.metrics.cuts import Cuts
from algorithms.parallel import spread

Metrics = dict[str, float | None]

_LEAST_PROBABILITY = 1e-15
_CURVE_POINTS = 200
_MOST_CONFUSED_CLASSES = 100


def classification_metrics(
    codes: Ints, probabilities: Floats, predicted: Ints, positive: int | None
) -> Metrics:
    """The metrics of the `positive` class against the rest, or their mean over the classes."""
    if positive is None:
        present = np.union1d(codes[codes >= 0], predicted).tolist()
        metrics = _macro(
            spread(lambda at: _binary(codes == at, probabilities[:, at], predicted == at), present)
        )
    else:
        metrics = _binary(codes == positive, probabilities[:, positive], predicted == positive)
    accuracy = _ratio(np.count_nonzero(codes == predicted), len(codes))
    return {"accuracy": accuracy, **metrics, "log_loss": log_loss(codes, probabilities)}


def log_loss(codes: Ints, probabilities: Floats) -> float | None:
    """The mean of −log p of each row's true class."""
    return _surprise(np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0))


def detection_metrics(is_anomaly: Array, scores: Floats, threshold: float) -> Metrics:
    """How well the rows that score above `threshold` match the labels."""
    return _binary(np.asarray(is_anomaly, bool), scores, scores > np.float64(threshold))


def multilabel_metrics(y: Array, probabilities: Floats, predicted: Array) -> Metrics:
    """Metrics over all cells (micro averages), but `accuracy` needs a row's every label right."""
    truth, flagged = np.asarray(y, bool), np.asarray(predicted, bool)
    labels = map(_counted, truth.T, flagged.T)
    return {
        "accuracy": _ratio(np.count_nonzero((truth == flagged).all(axis=1)), len(truth)),
        **_binary(truth.ravel(), probabilities.ravel(), flagged.ravel()),
        "macro_f1": _mean(label["f1"] for label in labels),
        "hamming_loss": _ratio(np.count_nonzero(truth != flagged), truth.size),
        "log_loss": _surprise(np.where(truth, probabilities, 1 - probabilities)),
    }


def classification_curves(
    codes: Ints, probabilities: Floats, predicted: Ints, positive: int | None
) -> dict[str, Any]:
    """The confusion matrix (true by predicted, up to 100 classes), and `positive`'s curves."""
    count, known, matrix = probabilities.shape[1], codes >= 0, None
    if count <= _MOST_CONFUSED_CLASSES:
        cells = np.bincount(codes[known] * count + predicted[known], minlength=count**2)
        matrix = cells.reshape(count, count).tolist()
    truth = np.zeros(len(codes), bool) if positive is None else codes == positive
    return {"confusion_matrix": matrix, **score_curves(truth, probabilities[:, positive or 0])}


def score_curves(truth: Array, scores: Floats) -> dict[str, Any]:
    """The ROC and precision-recall curves, thinned to about 200 points each."""
    if np.all(truth) or not np.any(truth):
        return {"roc_curve": None, "precision_recall_curve": None}
    cuts = Cuts.of(truth, scores)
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


def _binary(truth: Array, scores: Floats, flagged: Array) -> Metrics:
    cuts = Cuts.of(truth, scores) if truth.any() else None
    return {
        **_counted(truth, flagged),
        "roc_auc": cuts.roc_auc() if cuts else None,
        "average_precision": cuts.average_precision() if cuts else None,
    }


def _counted(truth: Array, flagged: Array) -> Metrics:
    hits, positives, alarms = map(np.count_nonzero, (truth & flagged, truth, flagged))
    return {
        "precision": _ratio(hits, alarms),
        "recall": _ratio(hits, positives),
        "f1": _ratio(2 * hits, positives + alarms),
    }


def _macro(classes: list[Metrics]) -> Metrics:
    """Means over classes. One that is never predicted, or never true, counts as 0."""
    counted = {n: _mean(one[n] or 0.0 for one in classes) for n in ("precision", "recall", "f1")}
    return counted | {n: _mean(one[n] for one in classes) for n in ("roc_auc", "average_precision")}


def _surprise(chances: Floats) -> float | None:
    return _ratio(-np.log(np.maximum(chances, _LEAST_PROBABILITY, dtype=float)).sum(), chances.size)


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
