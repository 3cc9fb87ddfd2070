"""A linear boundary by dual coordinate ascent, which needs no kernel matrix."""

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Matrix
from algorithms.numerics.distances import squared_norms
from algorithms.svm.coordinate_steps import ascend_coordinates
from algorithms.svm.dual import Boundary, box


def solve_by_coordinates(
    X: Matrix, signs: Floats, limits: Floats, tolerance: float, most_steps: int, seed: int
) -> Boundary:
    """The boundary at which no row of the float32 `X` violates optimality beyond `tolerance`."""
    if sparse.issparse(X):
        storage = (X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64))
    else:
        storage = (X.reshape(-1), np.empty(0, np.int32), np.arange(len(X) + 1) * X.shape[1])
    norms = squared_norms(X).astype(np.float64)
    # Stiffer would shorten every step; softer would take longer to find the intercept.
    stiffness = max(float(norms.mean()) / 10, 1 / float(limits.sum()))
    beta, weights = np.zeros(len(signs)), np.zeros(X.shape[1])
    problem = (signs, norms, *box(signs, limits))
    intercept, converged = ascend_coordinates(
        storage, problem, stiffness, tolerance, most_steps, seed, beta, weights
    )
    margins = (X @ weights.astype(np.float32)).astype(np.float64) + intercept
    return Boundary(beta, intercept, margins, converged, weights)
