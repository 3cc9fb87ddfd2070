"""Weighted means and scatters that add up over blocks, and stay accurate for huge means.

Two parts merge by Chan's rule: S = S₁ + S₂ + δδᵀ w₁w₂/(w₁ + w₂), where δ = μ₂ − μ₁.
"""

from typing import Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.compiled import kernel
from algorithms.errors import FitError
from algorithms.rows import BLOCK_ROWS, Rows
from algorithms.stored import Stored

# A row that is learned online counts as at most this far out, so that one cannot wreck a model.
MAX_ONLINE_DEVIATIONS = 5
_TINY = np.finfo(float).tiny


def require_finite(squares: Floats) -> Floats:
    """`squares`, unless they overflowed."""
    if not np.isfinite(squares).all():
        raise FitError("Some values are too large to be squared: use a larger unit for them.")
    return squares


def scatter_block_size(rows: Rows) -> int:
    """How many rows to sum at once: wide rows go in few blocks, as each keeps a large scatter."""
    return max(BLOCK_ROWS, rows.count // 8 if len(rows.features) > 500 else 0)


class Moments(Stored, tag="moments"):
    """The total weight of some rows, their mean, and Σ w (x − mean)(x − mean)ᵀ."""

    weight: float
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, X: Matrix, weight: Floats) -> Self:
        """The moments of one block of finite rows, dense or CSR."""
        total, width = float(weight.sum()), X.shape[1]
        if not total:
            return cls(weight=0.0, mean=np.zeros(width), scatter=np.zeros((width, width)))
        if sparse.issparse(X):
            origin, shift = 0.0, weight @ X / total
            scatter = (X.T @ X.multiply(weight[:, None])).toarray()
        else:
            # Measured from one of its own rows, a block's squares do not cancel.
            origin = X[weight.argmax()].astype(float)
            moved, shift = np.empty(X.shape), np.zeros(width)
            _move(
                np.ascontiguousarray(X, float), np.ascontiguousarray(weight), origin, moved, shift
            )
            shift /= total
            # Unlike `@`, this lets other threads run however small its result.
            scatter = np.dot(moved.T, moved)
        scatter -= np.outer(total * shift, shift)
        return cls(weight=total, mean=origin + shift, scatter=scatter)

    @classmethod
    def over(cls, rows: Rows) -> Self:
        """The moments of all `rows`."""
        return rows.total(lambda block: cls.of(block.X, block.weight), scatter_block_size(rows))

    def __add__(self, other: Self) -> Self:
        total, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (total or 1)
        scatter = np.outer(self.weight * share * gap, gap)
        scatter += self.scatter
        scatter += other.scatter
        return type(self)(weight=total, mean=self.mean + share * gap, scatter=scatter)

    @property
    def covariance(self) -> Floats:
        """The maximum-likelihood estimate, which divides by the weight."""
        return self.scatter / (self.weight or 1)


class ColumnMoments(Stored, tag="column_moments"):
    """The moments of each column alone, over the cells that are not NaN: groups by columns."""

    weight: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, X: Floats, weight: Floats, groups: Ints | None = None, count: int = 1) -> Self:
        """The moments of one dense block, whose rows lie in `count` groups; by default in one."""
        if groups is None:
            groups = np.zeros(len(X), np.int32)
        totals, origins, sums, squares = np.zeros((4, count, X.shape[1]))
        X = np.ascontiguousarray(X, float)
        _sum_columns(X, weight, groups, totals, origins, sums, squares)
        shift = sums / np.maximum(totals, _TINY)
        scatter = np.maximum(squares - sums * shift, 0)
        return cls(weight=totals, mean=origins + shift, scatter=scatter)

    def __add__(self, other: Self) -> Self:
        total, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.maximum(total, _TINY)
        scatter = self.scatter + other.scatter + self.weight * share * gap * gap
        return type(self)(weight=total, mean=self.mean + share * gap, scatter=scatter)

    def pooled(self) -> Self:
        """All groups as one."""
        total = self.weight.sum(axis=0, keepdims=True)
        origin = np.take_along_axis(self.mean, self.weight.argmax(axis=0)[None], axis=0)
        shift = (self.weight * (self.mean - origin)).sum(axis=0) / np.maximum(total, _TINY)
        between = self.weight * (self.mean - origin - shift) ** 2
        scatter = (self.scatter + between).sum(axis=0, keepdims=True)
        return type(self)(weight=total, mean=origin + shift, scatter=scatter)

    @property
    def variance(self) -> Floats:
        """The maximum-likelihood estimate; 0 where there were no values."""
        variance: Floats = self.scatter / np.maximum(self.weight, _TINY)
        return variance


@kernel
def _move(X: Floats, weight: Floats, origin: Floats, moved: Floats, sums: Floats) -> None:
    """Set `moved` to √w (x − origin), and add w (x − origin) to `sums`."""
    for row in range(len(X)):
        share, root = weight[row], np.sqrt(weight[row])
        for column in range(len(origin)):
            gap = X[row, column] - origin[column]
            moved[row, column] = root * gap
            sums[column] += share * gap


@kernel
def _sum_columns(
    X: Floats,
    weight: Floats,
    groups: Ints,
    totals: Floats,
    origins: Floats,
    sums: Floats,
    squares: Floats,
) -> None:
    """Sums of 1, d and d², where d is a cell less the first value of its group and column."""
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
            gap = x[column] - origin[column] if known else 0.0
            total[column] += share if known else 0.0
            first[column] += share * gap
            second[column] += share * gap * gap
