"""Weighted means and scatter matrices that add up over blocks and stay accurate for huge means.

Two parts merge by Chan's rule: S = S₁ + S₂ + δδᵀ w₁w₂/(w₁ + w₂), where δ = μ₂ − μ₁.
"""

from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.compiled import kernel
from algorithms.errors import FitError
from algorithms.rows import BLOCK_ROWS, Rows
from algorithms.stored import Stored

# Online learning clips values to this many standard deviations, so one row cannot wreck a model.
MAX_ONLINE_DEVIATIONS = 5
_TINY = np.finfo(float).tiny


def require_finite(squares: Floats) -> Floats:
    """Return `squares`, or raise `FitError` if they overflowed."""
    if not np.isfinite(squares).all():
        raise FitError("Some values are too large to be squared: use a larger unit for them.")
    return squares


def scatter_block_size(rows: Rows) -> int:
    """Choose the rows per block. Wide rows get few blocks, as each has a large scatter matrix."""
    return max(BLOCK_ROWS, rows.count // 8 if len(rows.features) > 500 else 0)


class Moments(Stored, tag="moments"):
    """The total weight of some rows, their mean, and their scatter Σ w (x − mean)(x − mean)ᵀ."""

    weight: float
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, X: Matrix, weight: Floats) -> Self:
        """Compute the moments of one block of finite rows, dense or CSR."""
        total, width = float(weight.sum()), X.shape[1]
        if not total:
            return cls(weight=0.0, mean=np.zeros(width), scatter=np.zeros((width, width)))
        if not isinstance(X, np.ndarray):
            origin, shift = 0.0, weight @ X / total
            scatter = (X.T @ X.multiply(weight[:, None])).toarray()
        else:
            # Taking one of the rows as the origin keeps the squares from losing precision.
            origin = X[weight.argmax()].astype(float)
            centred, shift = np.empty(X.shape), np.zeros(width)
            _centre_and_weight(
                np.ascontiguousarray(X, float), np.ascontiguousarray(weight), origin, centred, shift
            )
            shift /= total
            # Unlike `@`, `np.dot` releases the GIL however small its result is.
            scatter = np.dot(centred.T, centred)
        scatter -= np.outer(total * shift, shift)
        return cls(weight=total, mean=origin + shift, scatter=scatter)

    @classmethod
    def over(cls, rows: Rows) -> Self:
        """Compute the moments of all `rows`."""
        return rows.total(lambda block: cls.of(block.X, block.weight), scatter_block_size(rows))

    def __add__(self, other: Self) -> Self:
        total, delta = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (total or 1)
        scatter = np.outer(self.weight * share * delta, delta)
        scatter += self.scatter
        scatter += other.scatter
        return type(self)(weight=total, mean=self.mean + share * delta, scatter=scatter)

    @property
    def covariance(self) -> Floats:
        """The maximum-likelihood estimate, which divides by the weight."""
        return self.scatter / (self.weight or 1)


class ColumnMoments(Stored, tag="column_moments"):
    """The moments of each column alone, ignoring NaN. Each array is groups by columns."""

    weight: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, X: Floats, weight: Floats, groups: Ints | None = None, count: int = 1) -> Self:
        """Compute the moments of a dense block. `groups` puts each row in one of `count` groups."""
        if groups is None:
            groups = np.zeros(len(X), np.int32)
        totals, origins, sums, squares = out = _ColumnSums(*np.zeros((4, count, X.shape[1])))
        _sum_columns(np.ascontiguousarray(X, float), weight, groups, out)
        shift = sums / np.maximum(totals, _TINY)
        scatter = np.maximum(squares - sums * shift, 0)
        return cls(weight=totals, mean=origins + shift, scatter=scatter)

    @classmethod
    def over(cls, rows: Rows) -> Self:
        """Compute the moments of all `rows`, which must be dense, as one group."""
        return rows.total(lambda block: cls.of(block.X, block.weight))

    def __add__(self, other: Self) -> Self:
        total, delta = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.maximum(total, _TINY)
        scatter = self.scatter + other.scatter + self.weight * share * delta * delta
        return type(self)(weight=total, mean=self.mean + share * delta, scatter=scatter)

    def pooled(self) -> Self:
        """Merge all groups into one."""
        total = self.weight.sum(axis=0, keepdims=True)
        origin = np.take_along_axis(self.mean, self.weight.argmax(axis=0)[None], axis=0)
        shift = (self.weight * (self.mean - origin)).sum(axis=0) / np.maximum(total, _TINY)
        between = self.weight * (self.mean - origin - shift) ** 2
        scatter = (self.scatter + between).sum(axis=0, keepdims=True)
        return type(self)(weight=total, mean=origin + shift, scatter=scatter)

    @property
    def variance(self) -> Floats:
        """The maximum-likelihood estimate, which is 0 where there were no values."""
        variance: Floats = self.scatter / np.maximum(self.weight, _TINY)
        return variance


@kernel
def _centre_and_weight(
    X: Floats, weight: Floats, origin: Floats, centred: Floats, sums: Floats
) -> None:
    """Set `centred` to √w (x − origin), and add w (x − origin) to `sums`."""
    for row in range(len(X)):
        share, root = weight[row], np.sqrt(weight[row])
        for column in range(len(origin)):
            delta = X[row, column] - origin[column]
            centred[row, column] = root * delta
            sums[column] += share * delta


class _ColumnSums(NamedTuple):
    """Weighted sums of 1, d and d², as groups by columns, where d is a cell minus its origin.

    The origin is the first value seen in that group and column.
    """

    totals: Floats
    origins: Floats
    sums: Floats
    squares: Floats


@kernel
def _sum_columns(X: Floats, weight: Floats, groups: Ints, out: _ColumnSums) -> None:
    """Add the cells of `X` that are not NaN to `out`, each row under its entry in `groups`."""
    totals, origins, sums, squares = out
    unset = np.full(len(totals), X.shape[1])
    for row in range(len(X)):
        group, share, x = groups[row], weight[row], X[row]
        if share == 0:
            continue
        total, origin, first, second = totals[group], origins[group], sums[group], squares[group]
        if unset[group]:
            for column in range(len(x)):
                if total[column] == 0 and x[column] == x[column]:
                    origin[column] = x[column]
                    unset[group] -= 1
        for column in range(len(x)):
            known = x[column] == x[column]
            delta = x[column] - origin[column] if known else 0.0
            total[column] += share if known else 0.0
            first[column] += share * delta
            second[column] += share * delta * delta
