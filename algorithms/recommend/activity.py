"""What a count of ratings says about their level: keen raters are harsher, and hits are liked.

A bias is shrunk towards this trend rather than towards 0. Where most users have a handful of
ratings, that gains more than the factors do.
"""

from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.stored import Stored

# A mean of n ratings is trusted by n / (n + this).
_DOUBT = 2.5
# Keeps a few users from making a trend out of chance.
_SLOPE_L2 = 30.0


class ActivityTrend(Stored, tag="activity_trend"):
    """A line in log(1 + count) between two points, and level beyond them."""

    ends: Floats
    levels: Floats

    @classmethod
    def fit(cls, rows: Ints, ratings: Floats) -> Self:
        """From each rating and its user or item."""
        counts = np.bincount(rows)
        sums, counts = np.bincount(rows, ratings)[counts > 0], counts[counts > 0]
        weights, logs = counts / (counts + _DOUBT), np.log1p(counts)
        spread = logs - np.average(logs, weights=weights)
        slope = (weights * spread) @ (sums / counts) / (weights @ spread**2 + _SLOPE_L2)
        extremes = [logs.argmin(), logs.argmax()]
        return cls(ends=logs[extremes], levels=slope * spread[extremes])

    def at(self, counts: Ints | int) -> Floats:
        levels: Floats = np.interp(np.log1p(counts), self.ends, self.levels).astype(np.float32)
        return levels


def activity_trends(ratings: Matrix) -> tuple[ActivityTrend, ActivityTrend]:
    """The users' trend and the items', each net of a rough bias for the other side."""
    users, items = ratings.tocoo().coords

    def less_bias(rows: Ints) -> Floats:
        biases = np.bincount(rows, ratings.data) / (np.bincount(rows) + _DOUBT)
        rest: Floats = ratings.data - biases[rows]
        return rest

    return ActivityTrend.fit(users, less_bias(items)), ActivityTrend.fit(items, less_bias(users))
