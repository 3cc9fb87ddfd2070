"""Judges a policy from decisions that another one made."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.linear.logistic import LogisticRegression


def logging_propensities(contexts: Floats, taken: Ints, logged: Floats | None) -> Floats:
    """The chance that each logged action had: as recorded, or else by logistic regression."""
    if logged is not None and not np.isnan(logged).any():
        return logged
    codes = np.unique(taken, return_inverse=True)[1]
    estimated = LogisticRegression().fit(contexts, codes).probabilities(contexts)
    chances = np.maximum(estimated[np.arange(len(codes)), codes], 1 / len(codes))
    return chances if logged is None else np.where(np.isnan(logged), chances, logged)


def doubly_robust(
    values: Floats, chances: Floats, taken: Ints, rewards: Floats, logged: Floats
) -> dict[str, float | None]:
    """A policy's mean reward: what its `values` promise, corrected by their weighted errors.

    It is right if either the values or the `logged` propensities are. `values` and the policy's
    `chances` are rows by actions; an action of -1 is one that the policy never takes.
    """
    rows = np.arange(len(taken))
    weights = chances[rows, taken] * (taken >= 0) / np.maximum(logged, 1e-100)
    if not weights.any():
        return {"value": None, "standard_error": None, "effective_rows": 0.0}
    weights /= weights.mean()
    terms = np.vecdot(values, chances) + weights * (rewards - values[rows, taken])
    return {
        "value": float(terms.mean()),
        "standard_error": float(terms.std(ddof=1) / np.sqrt(len(rows))) if len(rows) > 1 else None,
        "effective_rows": float(len(rows) / np.mean(weights**2)),
    }
