"""The dual problem of one boundary between two classes, and its solution.

Maximise Σ yᵢβᵢ − ½ βᵀKβ with Σβᵢ = 0 and 0 ≤ yᵢβᵢ ≤ Cᵢ, where yᵢ = ±1 and βᵢ is yᵢ times the
usual multiplier αᵢ. A row's margin is then f(x) = Σ βᵢ K(xᵢ, x) + b.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats


class Boundary(NamedTuple):
    """A solution."""

    beta: Floats
    intercept: float
    margins: Floats
    """f(x) of each training row."""
    converged: bool
    weights: Floats | None = None
    """Σ βᵢxᵢ, for a linear kernel."""


def box(signs: Floats, limits: Floats) -> tuple[Floats, Floats]:
    """The least and the most that each βᵢ may be."""
    return np.minimum(signs * limits, 0), np.maximum(signs * limits, 0)
