"""The dual problem of one boundary between two classes, and its solution.

Maximise Σ yᵢβᵢ − ½ βᵀKβ with Σβᵢ = 0 and 0 ≤ yᵢβᵢ ≤ Cᵢ, where yᵢ = ±1 and βᵢ is yᵢ times the usual
multiplier αᵢ. A row's margin is then f(x) = Σ βᵢ K(xᵢ, x) + b. In the code, the yᵢ are `signs` and
the Cᵢ are `max_alphas`.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats


class DualSolution(NamedTuple):
    """The boundary that one of the solvers found."""

    beta: Floats
    intercept: float
    margins: Floats
    """The margin f(x) of each training row."""
    converged: bool
    weights: Floats | None = None
    """For a linear kernel, the weight vector Σ βᵢxᵢ."""


def box_constraints(signs: Floats, max_alphas: Floats) -> tuple[Floats, Floats]:
    """Return the lower and the upper bound of each βᵢ."""
    return np.minimum(signs * max_alphas, 0), np.maximum(signs * max_alphas, 0)
