"""Every way to cut a list of scores, from which curves, areas and thresholds all follow."""

from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints


class ThresholdCurve(NamedTuple):
    """For each distinct score, highest first: what is flagged if all down to it are."""

    scores: Floats
    flagged: Ints
    hits: Ints

    @classmethod
    def of(cls, truth: Array, scores: Floats) -> Self:
        """The cuts of at least one row. Sorting values is several times faster than `argsort`."""
        ordered = np.sort(scores)
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        distinct = ordered[starts]
        places = np.searchsorted(distinct, np.sort(scores[np.asarray(truth, bool)]))
        hits = np.bincount(places, minlength=len(distinct))[::-1].cumsum()
        return cls(distinct[::-1], len(scores) - starts[::-1], hits)

    @property
    def positives(self) -> int:
        return int(self.hits[-1])

    @property
    def negatives(self) -> int:
        return int(self.flagged[-1] - self.hits[-1])

    @property
    def precision(self) -> Floats:
        return self.hits / self.flagged

    @property
    def recall(self) -> Floats:
        return self.hits / self.positives

    @property
    def false_positive_rate(self) -> Floats:
        rate: Floats = (self.flagged - self.hits) / self.negatives
        return rate

    def roc_auc(self) -> float | None:
        """The chance that a positive row outscores a negative one; a tie counts half."""
        if not (self.positives and self.negatives):
            return None
        recall, rate = np.append(0, self.recall), np.append(0, self.false_positive_rate)
        return min(float(np.trapezoid(recall, rate)), 1.0)

    def average_precision(self) -> float | None:
        """The mean, over positive rows, of the precision at their score."""
        if not self.positives:
            return None
        return float((np.diff(self.hits, prepend=0) * self.precision).sum() / self.positives)

    def threshold(self, cut: int) -> float:
        """A number that exactly the scores down to `cut` exceed: midway to the next one."""
        last = self.scores[cut]
        below = np.nextafter(last, -np.inf)
        if cut == len(self.scores) - 1:
            return float(below)
        return float(min(last / 2 + self.scores[cut + 1] / 2, below))
