"""Finds target leakage: features that reveal the target all by themselves."""

import numpy as np

from algorithms.arrays import Array, Floats, Ints

_MIN_ROWS = 30


def leaky_features(X: Floats, y: Array, *, classes: bool) -> Ints:
    """Find the columns which, when sorted, put rows with nearly the same target side by side.

    The rows must come shuffled, because their own order shows what chance would give. `classes`
    says whether `y` holds class codes.
    """

    def roughness(targets: Array) -> float:
        steps = np.diff(targets)
        # In a perfect order, the class still changes once for each class but the first.
        return float(np.count_nonzero(steps) - changes if classes else steps @ steps)

    changes = len(np.unique(y)) - 1
    if len(y) < _MIN_ROWS or roughness(y) < (10 if classes else np.finfo(float).tiny):
        return np.empty(0, int)
    limit = roughness(y) * (0.01 if classes else 0.001)
    return np.flatnonzero([roughness(y[np.argsort(x, kind="stable")]) <= limit for x in X.T])
