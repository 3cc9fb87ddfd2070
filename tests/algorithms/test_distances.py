import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from algorithms.numerics.distances import Centers


@pytest.mark.parametrize("rows_as", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("points_as", [np.asarray, sparse.csr_array])
def test_distances_match_scipy(rows_as, points_as):
    rng = np.random.default_rng(0)
    X, points = rng.normal(size=(3000, 5)), rng.normal(size=(70, 5))
    expected, centers = cdist(X, points, "sqeuclidean"), Centers(points_as(points))
    assert np.allclose(centers.squared_distances(rows_as(X)), expected)
    assert np.allclose(centers.gaussian_kernel(rows_as(X), 0.3), np.exp(-0.3 * expected))
    labels, squares = centers.nearest(rows_as(X))
    assert np.array_equal(labels, expected.argmin(axis=1))
    assert np.allclose(squares, expected.min(axis=1))


def test_distances_stay_accurate_far_from_the_origin():
    X = np.random.default_rng(0).normal(1e12, size=(20, 3))
    assert np.allclose(Centers(X[:5]).squared_distances(X), cdist(X, X[:5], "sqeuclidean"))
