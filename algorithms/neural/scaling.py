"""Scales inputs that share a unit, such as pixels, to the size that a network expects."""

from typing import Self

import numpy as np

from algorithms.arrays import Floats
from algorithms.numerics.moments import ColumnMoments
from algorithms.rows import Rows
from algorithms.stored import Stored

_SAMPLED_VALUES = 2**21
_MIN_SAMPLED_ROWS = 64
# Inputs are clipped here, beyond any real value but before a layer could overflow.
_MAX_DEVIATIONS = 1e12


class SharedScale(Stored, tag="shared_scale"):
    """Computes (x − centre) / unit. All columns share the unit, so their proportions are kept."""

    centre: Floats
    unit: float

    @classmethod
    def fit(cls, rows: Rows, *, centre_each_column: bool) -> Self:
        """Find the scale that gives a sample of the rows a mean of 0 and a mean square of 1."""
        count = max(_MIN_SAMPLED_ROWS, _SAMPLED_VALUES // len(rows.features))
        sample = rows.sample(count, seed=0)
        moments = ColumnMoments.of(sample.X, sample.weight)
        means = moments.mean[0]
        centre = means if centre_each_column else means.mean(keepdims=True)
        mean_square = np.mean(moments.variance[0] + (means - centre) ** 2)
        return cls(centre=centre.astype(np.float32), unit=float(np.sqrt(mean_square)) or 1.0)

    def apply(self, X: Floats) -> Floats:
        scaled: Floats = X - self.centre
        limit = min(_MAX_DEVIATIONS * self.unit, float(np.finfo(np.float32).max))
        scaled.clip(-limit, limit, out=scaled)
        scaled /= self.unit
        return scaled

    def invert(self, scaled: Floats) -> Floats:
        X: Floats = scaled * self.unit + self.centre
        return X
