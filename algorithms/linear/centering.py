"""The coordinates in which a linear model is fitted, and the way back to the caller's."""

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix, Sparse, as_matrix, dense
from algorithms.errors import FitError
from algorithms.features import Features
from algorithms.numerics.moments import ColumnMoments
from algorithms.rows import Block, Rows

_MANY_COLUMNS = 256


class FitCoordinates:
    """Centres columns that lie far from zero, and leaves out sparse columns that no row uses.

    Neither moves the optimum. Centring keeps the digits of a column such as a timestamp, which
    squaring would lose. Leaving out columns makes hashed text much cheaper to fit.

    Args:
        sample: Some of `rows`, from which `center` and `scatter` are estimated.
        centre: Whether columns may be centred.
    """

    def __init__(self, rows: Rows, sample: Block, *, centre: bool) -> None:
        self._width = width = len(rows.features)
        self.center, self.scatter = center_and_scatter(sample)
        if not np.isfinite(self.scatter).all():
            raise FitError("The features are too large to be squared: scale them.")
        # Centring copies the rows, so it is done only when some column needs it.
        far = _far_from_zero(self.center, self.scatter, sample.weight.sum())
        self._shift = self.center if centre and far.any() else None
        self._used: Ints | None = None
        if sparse.issparse(sample.X) and width > _MANY_COLUMNS:
            uses = rows.total(lambda block: _entries_by_column(block.X), 2**18)
            self._used = np.union1d(np.flatnonzero(uses), [0])

    def block(self, block: Block) -> Block:
        X = block.X if self._shift is None else centered(block.X, self._shift)
        return block._replace(X=X if self._used is None else X[:, self._used])

    def rows(self, rows: Rows) -> Rows:
        features = rows.features if self._used is None else Features.plain(len(self._used))
        return rows.map(self.block, features)

    def coefficients(self, theta: Floats, outputs: int) -> tuple[Floats, Floats]:
        """Convert a solver's `theta` to coefficients and intercepts for the caller's columns."""
        fitted, coef = theta.reshape(outputs, -1), np.zeros((outputs, self._width))
        coef[:, slice(None) if self._used is None else self._used] = fitted[:, 1:]
        return coef, fitted[:, 0] - (0 if self._shift is None else coef @ self._shift)


def center_and_scatter(block: Block) -> tuple[Floats, Floats]:
    """Return a typical row, and each column's weighted sum of squares about it.

    For dense rows that row is the mean. For sparse rows it is zero, which keeps them sparse, except
    in columns that lie far from zero.
    """
    X, _, weight = block
    with np.errstate(all="ignore"):
        if not sparse.issparse(X):
            columns = ColumnMoments.over(Rows(block, Features.plain(X.shape[1])))
            return columns.mean[0], columns.scatter[0]
        center, scatter = np.zeros(X.shape[1]), weight @ (X * X)
        steady = np.flatnonzero((weight @ X) ** 2 > 0.99 * weight.sum() * scatter)
        columns = ColumnMoments.of(dense(X[:, steady]), weight)
        far = _far_from_zero(columns.mean[0], columns.scatter[0], weight.sum())
    center[steady[far]], scatter[steady[far]] = columns.mean[0, far], columns.scatter[0, far]
    return center, scatter


def centered(X: Matrix, center: Floats) -> Matrix:
    """Subtract `center` from each row. Sparse rows stay sparse wherever it is zero."""
    if not sparse.issparse(X):
        return X - center
    if not center.any():
        return X
    repeated = sparse.csr_array(center[None])[np.zeros(X.shape[0], np.intp)]
    return as_matrix(X - repeated, keep_sparse=True)


def _entries_by_column(X: Sparse) -> Ints:
    return np.bincount(X.indices, minlength=X.shape[1])


def _far_from_zero(mean: Floats, scatter: Floats, weight: float) -> Floats:
    # A column that looks constant may be a rare indicator, so it must also be large to count.
    deviations = np.sqrt(scatter / (weight or 1))
    far: Floats = np.abs(mean) > np.where(deviations > 0, 300 * deviations, 100)
    return far
