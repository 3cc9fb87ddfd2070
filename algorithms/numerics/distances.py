"""Euclidean distances from many rows to a fixed set of points, by one matrix product."""

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix, dense
from algorithms.compiled import kernel
from algorithms.numerics.exponential import exp_negative
from algorithms.parallel import chunks, parallel_map

_CELLS_PER_BLOCK = 2**17


def squared_norms(X: Matrix) -> Floats:
    """Compute ‖x‖² for each row."""
    norms: Floats = np.vecdot(X, X) if isinstance(X, np.ndarray) else X.multiply(X).sum(axis=1)
    return norms


class Centers:
    """Fixed points to which squared distances are computed, as ‖x‖² − 2 x·c + ‖c‖².

    The points and the rows may each be dense or CSR. Dense points are first centred on their mean,
    because far from the origin those terms would cancel and lose precision.
    """

    def __init__(self, points: Matrix) -> None:
        self._origin: Floats | None = None
        if isinstance(points, np.ndarray):
            self._origin = points.mean(axis=0)
            points = points - self._origin
            self._minus_twice_points = np.ascontiguousarray(-2 * points.T)
        else:
            self._minus_twice_points = (-2 * points.T).tocsr()
        self._norms = squared_norms(points)

    def squared_distances(self, X: Matrix) -> Floats:
        """Compute the squared distances, as rows by points."""
        norms, squares, constants = self._terms(X)
        squares += constants
        squares += norms[:, None]
        np.maximum(squares, 0, out=squares)
        return squares

    def gaussian_kernel(self, X: Matrix, gamma: float | Floats) -> Floats:
        """Compute exp(−γ‖x − c‖²), as rows by points. `gamma` may hold a value for each point."""
        norms, values, constants = self._terms(X)
        _to_gaussians(norms, values, constants, np.full(len(constants), gamma, float))
        return values

    def nearest(self, X: Matrix) -> tuple[Ints, Floats]:
        """Find each row's nearest point and squared distance, on all cores in bounded memory."""

        def search(part: Matrix) -> tuple[Ints, Floats]:
            norms, rest, constants = self._terms(part)
            rest += constants
            best = rest.argmin(axis=1)
            return best.astype(np.int32), np.maximum(norms + rest[np.arange(len(best)), best], 0)

        size = max(64, _CELLS_PER_BLOCK // len(self._norms))
        if X.shape[0] <= size:
            return search(X)
        parts = parallel_map(lambda rows: search(X[rows]), chunks(X.shape[0], size))
        labels, squares = map(np.concatenate, zip(*parts, strict=True))
        return labels, squares

    def _terms(self, X: Matrix) -> tuple[Floats, Floats, Floats]:
        """Compute a squared distance's three terms: by row, by row and point, and by point."""
        origin, points = self._origin, self._minus_twice_points
        if origin is not None and sparse.issparse(X):
            norms = squared_norms(X) - 2 * (X @ origin) + origin @ origin
            return norms, X @ points, self._norms - origin @ points
        if origin is not None:
            X = X - origin
        return squared_norms(X), dense(X @ points), self._norms


@kernel(reorder=True)
def _to_gaussians(norms: Floats, values: Floats, constants: Floats, gammas: Floats) -> None:
    """Overwrite `values` with the Gaussian kernel, given the three terms of `Centers._terms`."""
    for row in range(len(values)):
        norm = norms[row]
        for point in range(len(constants)):
            exponent = gammas[point] * (values[row, point] + constants[point] + norm)
            values[row, point] = exp_negative(0.0 if exponent < 0 else exponent)
