import numpy as np
import pytest
from scipy import sparse

from algorithms.numerics.moments import ColumnMoments, Moments

PARTS = slice(0, 10), slice(10, 11), slice(11, 300)


def weighted_rows():
    rng = np.random.default_rng(0)
    weight = rng.random(300)
    weight[:10] = 0
    return rng.integers(-9, 9, (300, 4)).astype(float), weight


@pytest.mark.parametrize(("offset", "form"), [(0, sparse.csr_array), (1e9, np.asarray)])
def test_merged_blocks_give_the_covariance_of_all_rows(offset, form):
    X, weight = weighted_rows()
    first, second, third = (Moments.of(form(X[part] + offset), weight[part]) for part in PARTS)
    merged = first + second + third
    assert np.allclose(merged.mean - offset, np.average(X, axis=0, weights=weight), atol=1e-6)
    assert np.allclose(merged.covariance, np.cov(X.T, aweights=weight, ddof=0), atol=1e-6)


def test_column_moments_skip_missing_cells_within_each_group():
    X, weight = weighted_rows()
    X[X == 3] = np.nan
    groups = np.arange(300, dtype=np.int32) % 2
    first, second, third = (ColumnMoments.of(X[p] + 1e9, weight[p], groups[p], 3) for p in PARTS)
    merged = first + second + third
    for variance, rows in (merged.variance[1], groups == 1), (merged.pooled().variance[0], True):
        for column, values in enumerate(X.T):
            known = rows & ~np.isnan(values)
            expected = np.cov(values[known], aweights=weight[known], ddof=0)
            assert variance[column] == pytest.approx(expected)
    assert not merged.variance[2].any()


def test_a_constant_column_has_no_scatter_at_all():
    X, weight = np.full((300, 1), 0.1), weighted_rows()[1]
    assert not (Moments.of(X, weight) + Moments.of(X[:7], np.ones(7))).scatter.any()
    groups = np.arange(300, dtype=np.int32) % 3
    assert not ColumnMoments.of(X, weight, groups, 4).pooled().scatter.any()
