"""The trend of a rating's bias with activity: keen raters are harsher, and hits are better liked.

A user's or an item's bias is shrunk towards this trend instead of towards 0. Where most users have
only a handful of ratings, that improves predictions more than the factors do.
"""

from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints, Sparse
from algorithms.stored import Stored

# A mean of n ratings is shrunk by the factor n / (n + this).
_BIAS_L2 = 2.5
# This penalty on the slope keeps a few users from making a trend by chance.
_SLOPE_L2 = 30.0


class ActivityTrend(Stored, tag="activity_trend"):
    """A bias that is linear in log(1 + count of ratings) between two points, and flat beyond."""

    log_counts: Floats
    """The smallest and the largest log(1 + count) in training."""
    biases: Floats
    """The bias at each of those two points."""

    @classmethod
    def fit(cls, rows: Ints, ratings: Floats) -> Self:
        """Fit the line to `ratings`, where `rows` holds the user or the item of each."""
        counts = np.bincount(rows)
        sums, counts = np.bincount(rows, ratings)[counts > 0], counts[counts > 0]
        weights, logs = counts / (counts + _BIAS_L2), np.log1p(counts)
        centred = logs - np.average(logs, weights=weights)
        slope = (weights * centred) @ (sums / counts) / (weights @ centred**2 + _SLOPE_L2)
        extremes = [logs.argmin(), logs.argmax()]
        return cls(log_counts=logs[extremes], biases=slope * centred[extremes])

    def at(self, counts: Ints | int) -> Floats:
        """Return the expected bias of users or items with these counts of ratings."""
        biases: Floats = np.interp(np.log1p(counts), self.log_counts, self.biases).astype(
            np.float32
        )
        return biases


def activity_trends(ratings: Sparse) -> tuple[ActivityTrend, ActivityTrend]:
    """Fit the users' trend and the items', each after removing a rough bias of the other side."""
    users, items = ratings.tocoo().coords

    def residuals(rows: Ints) -> Floats:
        biases = np.bincount(rows, ratings.data) / (np.bincount(rows) + _BIAS_L2)
        unexplained: Floats = ratings.data - biases[rows]
        return unexplained

    return ActivityTrend.fit(users, residuals(items)), ActivityTrend.fit(items, residuals(users))
