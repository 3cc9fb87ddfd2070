"""Small operations on tables of probabilities."""

from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.errors import ParameterError


def logarithm(values: Floats) -> Floats:
    """Return the natural logarithm, giving -inf for 0 without a warning."""
    with np.errstate(divide="ignore"):
        logs: Floats = np.log(values)
    return logs


def normalised(counts: Array, axis: int = -1) -> Floats:
    """Scale `counts` to sum to 1 along `axis`. Counts that are all zero become uniform."""
    counts = counts + ~counts.any(axis=axis, keepdims=True)
    shares: Floats = counts / counts.sum(axis=axis, keepdims=True)
    return shares


def as_table(name: str, nested: Any) -> Floats:
    """Convert a parameter's nested lists to an array of finite numbers, or raise with its name."""
    try:
        table = np.array(nested, float)
    except (TypeError, ValueError, OverflowError):
        raise ParameterError(f"{name} must be numbers, in lists of equal length.") from None
    if not table.size or not np.isfinite(table).all():
        raise ParameterError(f"{name} must hold finite numbers, with no empty list.")
    return table
