"""Exact searches for a threshold. A row is flagged when its score is above it."""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.metrics.threshold_curve import ThresholdCurve


def best_f1(truth: Array, scores: Floats, weight: Floats | None = None) -> float | None:
    """Find the threshold with the highest F1, or None if no row is positive."""
    if not np.any(truth):
        return None
    curve = ThresholdCurve.of(truth, scores, weight)
    return curve.threshold(int(np.argmax(curve.true_positives / (curve.flagged + curve.positives))))


def for_precision(
    truth: Array, scores: Floats, precision: float, weight: Floats | None = None
) -> float | None:
    """Find the threshold with the best recall at this precision or more, if there is one."""
    if not np.any(truth):
        return None
    curve = ThresholdCurve.of(truth, scores, weight)
    true_positives = np.where(curve.precision >= precision, curve.true_positives, 0)
    return curve.threshold(int(true_positives.argmax())) if true_positives.any() else None


def for_recall(
    truth: Array, scores: Floats, recall: float, weight: Floats | None = None
) -> float | None:
    """Find the most precise threshold with this recall or more, or None if no row is positive."""
    if not np.any(truth):
        return None
    curve = ThresholdCurve.of(truth, scores, weight)
    return curve.threshold(int(np.where(curve.recall >= recall, curve.precision, -1).argmax()))


def for_share(scores: Floats, share: float) -> float:
    """Find the threshold that flags this share of the rows, or fewer if that would split a tie."""
    curve = ThresholdCurve.of(np.zeros(len(scores), bool), scores)
    taken = int(np.searchsorted(curve.flagged, round(share * len(scores)), side="right"))
    return curve.threshold(taken - 1) if taken else float(curve.scores[0])
