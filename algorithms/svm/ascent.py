"""A linear boundary by dual coordinate ascent, which needs no kernel matrix."""

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.linear.flat_rows import flat_rows
from algorithms.numerics.distances import squared_norms
from algorithms.svm.coordinate_steps import ascend_coordinates
from algorithms.svm.dual import Boundary, box


def solve_by_coordinates(
    X: Matrix, signs: Floats, limits: Floats, tolerance: float, most_steps: int, seed: int
) -> Boundary:
    """The boundary at which no row of the float32 `X` violates optimality beyond `tolerance`."""
    norms = squared_norms(X).astype(np.float64)
    # Stiffer would shorten every step; softer would take longer to find the intercept.
    stiffness = max(float(norms.mean()) / 10, 1 / float(limits.sum()))
    beta, weights = np.zeros(len(signs)), np.zeros(X.shape[1])
    problem = (signs, norms, *box(signs, limits))
    intercept, converged = ascend_coordinates(
        flat_rows(X), problem, stiffness, tolerance, most_steps, seed, beta, weights
    )
    margins = (X @ weights.astype(np.float32)).astype(np.float64) + intercept
    return Boundary(beta, intercept, margins, converged, weights)
