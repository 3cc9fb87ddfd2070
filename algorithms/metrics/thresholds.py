"""Exact searches for a threshold. A row is flagged when its score is above it."""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.metrics.threshold_curve import ThresholdCurve


def best_f1(truth: Array, scores: Floats) -> float | None:
    """The threshold with the highest F1; `None` without a positive row."""
    if not np.any(truth):
        return None
    cuts = ThresholdCurve.of(truth, scores)
    return cuts.threshold(int(np.argmax(cuts.hits / (cuts.flagged + cuts.positives))))


def for_precision(truth: Array, scores: Floats, precision: float) -> float | None:
    """The threshold with the most recall at this precision or more; `None` if none reaches it."""
    if not np.any(truth):
        return None
    cuts = ThresholdCurve.of(truth, scores)
    hits = np.where(cuts.precision >= precision, cuts.hits, 0)
    return cuts.threshold(int(hits.argmax())) if hits.any() else None


def for_recall(truth: Array, scores: Floats, recall: float) -> float | None:
    """The most precise threshold with this recall or more; `None` without a positive row."""
    if not np.any(truth):
        return None
    cuts = ThresholdCurve.of(truth, scores)
    return cuts.threshold(int(np.where(cuts.recall >= recall, cuts.precision, -1).argmax()))


def for_share(scores: Floats, share: float) -> float:
    """The threshold that flags this share of the rows, or fewer where a tie straddles it."""
    cuts = ThresholdCurve.of(np.zeros(len(scores), bool), scores)
    taken = int(np.searchsorted(cuts.flagged, round(share * len(scores)), side="right"))
    return cuts.threshold(taken - 1) if taken else float(cuts.scores[0])
