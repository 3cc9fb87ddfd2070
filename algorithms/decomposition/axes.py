"""The principal axes of some rows: the eigenvectors of their covariance."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from algorithms import memory
from algorithms.arrays import Floats
from algorithms.decomposition.projection import signs
from algorithms.errors import FitError
from algorithms.numerics.moments import ColumnMoments, Moments, require_finite
from algorithms.rows import Block, Rows

# Up to this size, a whole eigendecomposition is quicker than iterating towards a few axes.
_MAX_FULL_EIGH_SIZE = 1000
_OVERSAMPLING = 20
_POWER_ITERATIONS = 6
_ADVICE = "ask for a few `components`, or use fewer `features`"


class Axes(NamedTuple):
    """Principal axes: unit vectors as rows, the variance along each, and the total variance."""

    mean: Floats
    directions: Floats
    variances: Floats
    total: float

    @property
    def shares(self) -> Floats:
        """The explained variance ratio of each axis."""
        return self.variances / (self.total or 1)


def principal_axes(rows: Rows, count: int | None, share: float, seed: int) -> Axes:
    """Find the first `count` axes or, without a count, the fewest with `share` of the variance."""
    size = min(rows.count, len(rows.features))
    if count and count > size:
        raise FitError(
            f"{rows.count:,} rows of {len(rows.features):,} features have at most {size:,} "
            f"components, not {count:,}: lower `components`."
        )
    if count and size > max(_MAX_FULL_EIGH_SIZE, 10 * count):
        axes = _by_subspace_iteration(rows, count, seed)
    elif rows.count < len(rows.features):
        axes = _by_gram_matrix(rows, count, share)
    else:
        axes = _by_covariance(rows, count, share)
    return axes._replace(directions=np.ascontiguousarray(axes.directions * signs(axes.directions)))


def _leading(matrix: Floats, count: int | None, share: float) -> tuple[Floats, Floats]:
    """Find a positive semi-definite matrix's largest eigenvalues, and their column vectors."""
    values, vectors = linalg.eigh(require_finite(matrix), driver="evd")
    values = np.maximum(values[::-1], 0)
    cumulative = values.cumsum()
    count = count or int(np.searchsorted(cumulative, (share - 1e-12) * cumulative[-1])) + 1
    return values[:count], np.ascontiguousarray(vectors[:, ::-1][:, :count])


def _by_covariance(rows: Rows, count: int | None, share: float) -> Axes:
    width = len(rows.features)
    memory.require(48 * width**2, f"The covariance of {width:,} features", _ADVICE)
    moments = Moments.over(rows)
    covariance = moments.covariance
    variances, vectors = _leading(covariance, count, share)
    return Axes(moments.mean, vectors.T, variances, float(covariance.trace()))


def _by_gram_matrix(rows: Rows, count: int | None, share: float) -> Axes:
    """Decompose XXᵀ, which has the eigenvalues of XᵀX and is smaller when rows are few."""
    memory.require(40 * rows.count * len(rows.features), "Finding all components", _ADVICE)
    X, _, weight = rows.sample(rows.count, seed=0)
    mean = ColumnMoments.of(X, weight).mean[0]
    centred = X - mean
    centred *= np.sqrt(weight / weight.sum())[:, None]
    gram = centred @ centred.T
    variances, vectors = _leading(gram, count, share)
    directions = linalg.qr(centred.T @ vectors, mode="economic")[0].T
    return Axes(mean, directions, variances, float(gram.trace()))


def _by_subspace_iteration(rows: Rows, count: int, seed: int) -> Axes:
    """Find the leading axes by randomised subspace iteration, never forming the covariance."""
    columns = ColumnMoments.over(rows)
    mean, total = columns.mean[0], require_finite(columns.variance).sum()

    def covariance_times(vectors: Floats) -> Floats:
        def product(block: Block) -> Floats:
            centred = block.X - mean
            part: Floats = centred.T @ (centred @ vectors * block.weight[:, None])
            return part

        image: Floats = rows.total(product, 512) / columns.weight[0, 0]
        return image

    image = np.random.default_rng(seed).normal(size=(len(mean), 2 * count + _OVERSAMPLING))
    for _ in range(_POWER_ITERATIONS):
        basis = linalg.qr(image, mode="economic")[0]
        image = covariance_times(basis)
    variances, vectors = _leading(basis.T @ image, count, 1)
    return Axes(mean, (basis @ vectors).T, variances, float(total))
