"""Estimating, without a refit, the margin that each row would have if it were left out.

Training margins are too optimistic, because the boundary was pulled towards its support vectors.
Leaving one out lowers its margin by β times its squared span (Vapnik and Chapelle, 2000). One
factorisation gives every span, whereas refitting on folds would take several times as long as the
fit itself.
"""

import math

import numpy as np
from scipy.linalg import lapack

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.svm.dual import DualSolution
from algorithms.svm.kernels import Kernel

# The work grows with the cube of this. Beyond it, the margins err on the cautious side.
_MAX_ROWS = 1024
# The estimate supposes that no other row steps in, so with a large c it can run far past the
# boundary. A limit of 1 leaves probabilities too confident, and 1.5 too cautious.
_OVERSHOOT = 1.25


def leave_one_out_margins(
    X: Matrix, signs: Floats, max_alphas: Floats, kernel: Kernel, solution: DualSolution
) -> Floats:
    """Estimate y·f(x) for each row, where f is the boundary fitted to the other rows."""
    alpha, margins = np.abs(solution.beta), signs * solution.margins
    groups = np.flatnonzero((alpha > 0) & (alpha < max_alphas)), np.flatnonzero(alpha >= max_alphas)
    if len(groups[0]) < 2:
        return margins
    # Under a linear kernel, a few rows for each column already span all that more would.
    max_rows = min(_MAX_ROWS, 128 + 4 * X.shape[1]) if kernel.name == "linear" else _MAX_ROWS
    free, bound = (rows[:: math.ceil(len(rows) / max_rows) or 1] for rows in groups)
    drops = np.zeros(len(margins))
    for rows, spans in zip(groups, squared_spans(X, free, bound, kernel), strict=True):
        # Rows that were not measured borrow the span of one that was.
        drops[rows] = alpha[rows] * spans.repeat(math.ceil(len(rows) / max_rows))[: len(rows)]
    return np.asarray(np.maximum(margins - drops, np.minimum(margins, 0) - _OVERSHOOT))


def squared_spans(X: Matrix, free: Ints, bound: Ints, kernel: Kernel) -> tuple[Floats, Floats]:
    """Return the squared spans of the `free` support vectors and of the `bound` ones.

    A span is the distance, in the kernel's space, from the affine hull of the other free vectors.
    """
    points, others = X[free].astype(np.float64), X[bound].astype(np.float64)
    similarity = kernel.against(points)
    gram = similarity(points)
    # A large constant feature stands for the unpenalised intercept.
    constant = 100 * (gram.trace() / len(gram) or 1.0)
    gram += constant
    gram.flat[:: len(gram) + 1] += 1e-9 * constant
    factor, failed = lapack.dpotrf(gram.T, overwrite_a=True)
    if failed:
        return np.zeros(len(free)), np.zeros(len(bound))
    root = lapack.dtrtri(factor, overwrite_c=True)[0]
    explained = (similarity(others) + constant) @ root
    left = kernel.diagonal(others) + constant - np.vecdot(explained, explained)
    return 1 / np.square(root).sum(axis=1), np.maximum(left, 0)
