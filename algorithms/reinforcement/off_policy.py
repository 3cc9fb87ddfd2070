"""Off-policy evaluation, which measures a policy on decisions that another policy made."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.linear.logistic import LogisticRegression


def logging_propensities(contexts: Floats, taken: Ints, propensities: Floats | None) -> Floats:
    """Return the propensity of each action taken. Logistic regression estimates missing ones."""
    if propensities is not None and not np.isnan(propensities).any():
        return propensities
    codes = np.unique(taken, return_inverse=True)[1]
    estimated = LogisticRegression().fit(contexts, codes).probabilities(contexts)
    probabilities = np.maximum(estimated[np.arange(len(codes)), codes], 1 / len(codes))
    if propensities is None:
        return probabilities
    return np.where(np.isnan(propensities), probabilities, propensities)


def doubly_robust(
    values: Floats, probabilities: Floats, taken: Ints, rewards: Floats, propensities: Floats
) -> dict[str, float | None]:
    """Estimate a policy's mean reward from its `values`, corrected by their weighted errors.

    The estimate is consistent if either the values or the propensities are right.

    Args:
        values: The reward that the policy expects, as rows by actions.
        probabilities: The policy's probability of each action, in the same shape.
        taken: The logged action of each row, or -1 for one that the policy does not know.
        rewards: The logged reward of each row.
        propensities: The probability that the logging policy had of taking that action.
    """
    rows = np.arange(len(taken))
    weights = probabilities[rows, taken] * (taken >= 0) / np.maximum(propensities, 1e-100)
    if not weights.any():
        return {"value": None, "standard_error": None, "effective_rows": 0.0}
    weights /= weights.mean()
    terms = np.vecdot(values, probabilities) + weights * (rewards - values[rows, taken])
    return {
        "value": float(terms.mean()),
        "standard_error": float(terms.std(ddof=1) / np.sqrt(len(rows))) if len(rows) > 1 else None,
        "effective_rows": float(len(rows) / np.mean(weights**2)),
    }
