"""The counts at every possible threshold, from which curves, areas and thresholds follow."""

from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats


class ThresholdCurve(NamedTuple):
    """The confusion counts at each threshold that a list of scores allows."""

    scores: Floats
    """The distinct scores, highest first."""
    flagged: Array
    """For each score, how many rows have at least that score, or their total weight."""
    true_positives: Array
    """How many of those rows are positive."""

    @classmethod
    def of(cls, truth: Array, scores: Floats, weight: Floats | None = None) -> Self:
        """Count at least one row. It sorts values, which is several times faster than `argsort`."""
        if weight is not None and (weight != 1).any():
            distinct, places = np.unique(scores, return_inverse=True)
            sums = (np.bincount(places, part)[::-1].cumsum() for part in (weight, weight * truth))
            return cls(distinct[::-1], *sums)
        ordered = np.sort(scores)
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        distinct = ordered[starts]
        places = np.searchsorted(distinct, np.sort(scores[np.asarray(truth, bool)]))
        true_positives = np.bincount(places, minlength=len(distinct))[::-1].cumsum()
        return cls(distinct[::-1], len(scores) - starts[::-1], true_positives)

    @property
    def positives(self) -> float:
        return float(self.true_positives[-1])

    @property
    def negatives(self) -> float:
        return float(self.flagged[-1] - self.true_positives[-1])

    @property
    def precision(self) -> Floats:
        return np.asarray(self.true_positives / self.flagged)

    @property
    def recall(self) -> Floats:
        return self.true_positives / self.positives

    @property
    def false_positive_rate(self) -> Floats:
        rate: Floats = (self.flagged - self.true_positives) / self.negatives
        return rate

    def roc_auc(self) -> float | None:
        """Compute the probability that a positive row outscores a negative. A tie counts half."""
        if not (self.positives and self.negatives):
            return None
        recall, rate = np.append(0, self.recall), np.append(0, self.false_positive_rate)
        return min(float(np.trapezoid(recall, rate)), 1.0)

    def average_precision(self) -> float | None:
        """Compute the mean, over positive rows, of the precision at their score."""
        if not self.positives:
            return None
        new_positives = np.diff(self.true_positives, prepend=0)
        return float((new_positives * self.precision).sum() / self.positives)

    def threshold(self, index: int) -> float:
        """Return a threshold midway between the score at `index` and the next lower one."""
        last = self.scores[index]
        below = np.nextafter(last, -np.inf)
        if index == len(self.scores) - 1:
            return float(below)
        return float(min(last / 2 + self.scores[index + 1] / 2, below))
