"""Explanations of classifiers whose probabilities are the softmax of a sum."""

from algorithms.arrays import Floats
from algorithms.estimator import Explanation


def as_log_odds(base: Floats, parts: Floats) -> Explanation:
    """Express each class's score relative to the other class or, with more, to their mean."""
    factor = 2 if len(base) == 2 else 1
    parts = factor * (parts - parts.mean(axis=2, keepdims=True))
    return Explanation(factor * (base - base.mean()), parts, "log_odds")
