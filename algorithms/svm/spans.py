"""Each row's margin had it been left out of training, estimated without a refit.

Training margins flatter a boundary, which was pulled towards its support vectors. Leaving one out
lowers its margin by β times its squared span (Vapnik and Chapelle, 2000), and one factorisation
gives every span, where refitting on folds would take several times the fit itself.
"""

import math

import numpy as np
from scipy.linalg import lapack

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.svm.dual import Boundary
from algorithms.svm.kernels import Kernel

# The work grows with the cube of this. Beyond it, the margins err on the cautious side.
_MAX_ROWS = 1024
# The estimate supposes that no other row steps in, so with a large c it can run far past the
# boundary. A limit of 1 leaves probabilities too confident, and 1.5 too cautious.
_OVERSHOOT = 1.25


def left_out_margins(
    X: Matrix, signs: Floats, limits: Floats, kernel: Kernel, boundary: Boundary
) -> Floats:
    """y·f(x) of each row, from the boundary of the others."""
    alpha, margins = np.abs(boundary.beta), signs * boundary.margins
    groups = np.flatnonzero((alpha > 0) & (alpha < limits)), np.flatnonzero(alpha >= limits)
    if len(groups[0]) < 2:
        return margins
    # Under a linear kernel, a few rows for each column already span all that more would.
    most = min(_MAX_ROWS, 128 + 4 * X.shape[1]) if kernel.name == "linear" else _MAX_ROWS
    free, bound = (rows[:: math.ceil(len(rows) / most) or 1] for rows in groups)
    drops = np.zeros(len(margins))
    for rows, spans in zip(groups, squared_spans(X, free, bound, kernel), strict=True):
        # Rows that were not measured borrow the span of one that was.
        drops[rows] = alpha[rows] * spans.repeat(math.ceil(len(rows) / most))[: len(rows)]
    return np.asarray(np.maximum(margins - drops, np.minimum(margins, 0) - _OVERSHOOT))


def squared_spans(X: Matrix, free: Ints, bound: Ints, kernel: Kernel) -> tuple[Floats, Floats]:
    """Each support vector's squared distance, in the kernel's space, from the other free ones."""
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
