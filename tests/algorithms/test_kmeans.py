import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from algorithms import parallel
from algorithms.cluster.assignment import assigner
from algorithms.cluster.kmeans import KMeans
from algorithms.errors import FitError
from algorithms.features import Features
from tests.algorithms.sample_rows import blobs, block_of, public_numbers, rows_of, streamed


def test_bounds_never_change_an_assignment():
    X = blobs(5000, 4, 3)[0]
    assign, centers = assigner(rows_of(X), X.mean(axis=0)), X[:12].astype(float)
    for _ in range(25):
        clusters, squares = assign(centers), cdist(X, centers, "sqeuclidean")
        labels = squares.argmin(axis=1)
        assert np.array_equal(clusters.weights, np.bincount(labels))
        assert clusters.inertia == pytest.approx(squares.min(axis=1).sum())
        centers = clusters.means
        assert np.allclose(centers, [X[labels == at].mean(axis=0) for at in range(12)], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "target", "count"), [("iris.csv", "species", 3), ("letter.csv.gz", "letter", 26)]
)
def test_inertia_is_as_low_as_scikit_learns(name, target, count):
    X, _ = public_numbers(name, target)
    with parallel.single_threaded_blas:
        theirs = [cluster.KMeans(count, random_state=seed).fit(X).inertia_ for seed in range(3)]
    assert KMeans(clusters=count).fit(X).inertia_ < 1.005 * np.mean(theirs)


@pytest.mark.parametrize("params", [{}, {"start": "random", "restarts": 20}, {"batch_size": 256}])
def test_every_way_of_fitting_finds_separate_groups(params):
    X, y = blobs(20_000, 6, 4, spread=8)
    model = KMeans(clusters=4, **params).fit(X + 1e4)
    labels, distances = model.assign(X + 1e4)
    assert adjusted_rand_score(y, labels) == 1
    assert np.array_equal(model.sizes_, np.bincount(labels))
    assert model.inertia_ == pytest.approx(distances @ distances, rel=1e-4)


def test_few_and_many_rows_get_the_true_nearest_centre():
    X = blobs(600, 5, 3)[0]
    model = KMeans(clusters=7).fit(X)
    for rows in X[:1], X:
        labels, distances = model.assign(rows)
        assert np.array_equal(labels, cdist(rows, model.centers_).argmin(axis=1))
        assert np.allclose(distances, cdist(rows, model.centers_).min(axis=1))


def test_streams_and_threads_give_the_same_centres():
    X = blobs(20_000, 3, 4, spread=3)[0]
    expected = KMeans(clusters=4).fit(X).centers_
    assert np.allclose(KMeans(clusters=4).fit_rows(streamed(X)).centers_, expected, atol=1e-5)
    with parallel.using(threads=1):
        assert np.array_equal(KMeans(clusters=4).fit(X).centers_, expected)


@pytest.mark.parametrize("count", [2, 3, 5, 8, 12])
def test_the_elbow_finds_the_number_of_groups(count):
    model = KMeans().fit(blobs(600, 5, count, spread=8, seed=count)[0])
    assert model.clone_for_refit().clusters == count
    assert model.summary(Features.plain(5))["elbow"]["clusters"] == list(range(1, 14))


def test_an_empty_cluster_takes_the_row_that_is_served_worst():
    X = np.array([[0.0]] * 200 + [[5.0], [9.0]])
    model = KMeans(clusters=3, start="random", restarts=1).fit(X)
    assert np.allclose(np.sort(model.centers_[:, 0]), [0, 5, 9], atol=1e-5)
    assert KMeans(clusters=5).fit(X).sizes_.tolist() == [200, 1, 1, 0, 0]
    with pytest.raises(FitError, match="lower `clusters`"):
        KMeans(clusters=3).fit(X[:2])


def test_a_weight_counts_as_copies_of_a_row():
    model = KMeans(clusters=2).fit([[0], [1], [10], [99]], sample_weight=[3, 1, 1, 0])
    assert np.allclose(model.centers_, [[0.25], [10]], atol=1e-6)


def test_learning_follows_a_drift_and_resists_a_wild_row():
    X = blobs(600, 2, 2, spread=20)[0]
    model = KMeans(clusters=2).fit(X)
    before = model.centers_
    model.partial_fit_rows(block_of(X + 0.5))
    assert np.allclose(model.centers_, before + 0.25, atol=0.01)
    model.partial_fit_rows(block_of(np.full((1, 2), 1e12)))
    assert np.allclose(model.centers_, before + 0.25, atol=0.02)
    assert np.allclose(model.assign(X)[1], cdist(X, model.centers_).min(axis=1), atol=1e-4)
