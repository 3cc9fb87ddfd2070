"""The coordinates in which a linear model is fitted, and the way back to the caller's."""

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints
from algorithms.errors import FitError
from algorithms.features import Features
from algorithms.numerics.moments import ColumnMoments
from algorithms.rows import Block, Rows

_MANY_COLUMNS = 256


class Frame:
    """Leaves out sparse columns that no row uses, and centres dense ones that lie far from zero.

    Neither moves the optimum. The first spares hashed text its empty columns; the second keeps
    the digits of a column such as a timestamp, which squaring would lose.
    """

    def __init__(self, rows: Rows, sample: Block, *, centre: bool) -> None:
        self._width = width = len(rows.features)
        self._used: Ints | None = None
        self._shift: Floats | None = None
        with np.errstate(all="ignore"):
            # A typical row, zero for sparse ones, and the sample's weighted squares about it.
            self.center, self.scatter = _center_and_scatter(sample, rows.features)
        if not np.isfinite(self.scatter).all():
            raise FitError("The features are too large to be squared: scale them.")
        if not sparse.issparse(sample.X):
            # Centring copies the rows, and a rare indicator that only looks constant is no reason.
            deviations = np.sqrt(self.scatter / (sample.weight.sum() or 1))
            far = np.abs(self.center) > np.where(deviations > 0, 300 * deviations, 100)
            if centre and far.any():
                self._shift = self.center
        elif width > _MANY_COLUMNS:
            uses = rows.total(lambda block: np.bincount(block.X.indices, minlength=width), 2**18)
            self._used = np.union1d(np.flatnonzero(uses), [0])

    def block(self, block: Block) -> Block:
        if self._used is not None:
            return block._replace(X=block.X[:, self._used])
        return block if self._shift is None else block._replace(X=block.X - self._shift)

    def rows(self, rows: Rows) -> Rows:
        features = rows.features if self._used is None else Features.plain(len(self._used))
        return rows.map(self.block, features)

    def weights(self, theta: Floats, outputs: int) -> tuple[Floats, Floats]:
        """The coefficients and intercepts that `theta` stands for."""
        fitted, coef = theta.reshape(outputs, -1), np.zeros((outputs, self._width))
        coef[:, slice(None) if self._used is None else self._used] = fitted[:, 1:]
        return coef, fitted[:, 0] - (0 if self._shift is None else coef @ self._shift)


def _center_and_scatter(sample: Block, features: Features) -> tuple[Floats, Floats]:
    if sparse.issparse(sample.X):
        return np.zeros(len(features)), sample.weight @ (sample.X * sample.X)
    columns = Rows(sample, features).total(lambda block: ColumnMoments.of(block.X, block.weight))
    return columns.mean[0], columns.scatter[0]
