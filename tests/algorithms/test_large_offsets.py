"""Values such as millisecond timestamps are huge but close together, and must keep their digits."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from algorithms import catalogue
from algorithms.cluster.kmeans import KMeans
from algorithms.linear.regression import LinearRegression
from algorithms.preprocessing.pipeline import Pipeline, Preparation
from tests.algorithms.quick import OUTPUTS, quick
from tests.algorithms.sample_rows import block_of, rows_of, streamed

FAR = 1.7e12


def groups(centers, count):
    rng = np.random.default_rng(0)
    return rng.choice(centers, (count, 1)) + rng.normal(0, 0.5, (count, 1))


@pytest.mark.parametrize("centers", [[FAR, FAR + 10], [0, FAR, FAR + 10]])
@pytest.mark.parametrize("way", ["sampled", "small", "streamed", "batches"])
def test_kmeans_finds_centres_that_differ_by_ten(centers, way):
    X = groups(centers, 300 if way == "small" else 20_000)
    model = KMeans(clusters=len(centers), batch_size=500 if way == "batches" else None)
    pipeline = Pipeline(estimator=model, preparation=Preparation(scale="none"))
    pipeline.fit_rows(streamed(X) if way == "streamed" else rows_of(X))

    np.testing.assert_allclose(np.sort(model.centers_[:, 0]), centers, rtol=0, atol=0.15)
    exact = cdist(X, model.centers_).min(axis=1)
    assert model.inertia_ == pytest.approx(exact @ exact, rel=1e-6)
    for count in 3, 300:
        distances = model.assign(pipeline.prepare(X[:count]))[1]
        np.testing.assert_allclose(distances, exact[:count], rtol=1e-6)


def wide(X):
    """The same columns in a sparse matrix, beside many that are nearly empty, as with text."""
    return sparse.hstack([X, 0.01 * sparse.eye_array(len(X), 1200)], "csr")


@pytest.mark.parametrize(
    ("name", "task", "params", "form"),
    [
        *[
            (name, "regression", {}, np.asarray)
            for name in ("decision_tree", "random_forest", "gradient_boosting", "rbf_network")
        ],
        *[
            (name, task, params, form)
            for name, task, params in [
                ("linear_regression", "regression", {}),
                ("linear_regression", "regression", {"solver": "lbfgs"}),
                ("logistic_regression", "classification", {}),
                ("svm", "classification", {"kernel": "linear"}),
                ("svm", "classification", {"kernel": "gaussian"}),
                ("svm", "classification", {"kernel": "gaussian", "landmarks": 30}),
            ]
            for form in (np.asarray, sparse.csr_array, wide)
        ],
    ],
)
def test_moving_a_column_far_from_zero_does_not_change_the_answers(name, task, params, form):
    X = groups([0, 10], 200)
    y = X[:, 0] > 5

    def answers(X):
        model = catalogue.lookup(name, task)(**params) if params else quick(name, task, 1)
        model.fit(X, y)
        return model.predict(X) if OUTPUTS[task] == "values" else model.predict_proba(X)

    np.testing.assert_allclose(answers(form(X + FAR)), answers(form(X)), atol=0.05)


def test_online_updates_of_sparse_rows_keep_their_digits():
    X = groups([0, 10], 200)
    model = LinearRegression().fit(sparse.csr_array(X + FAR), X[:, 0])
    model.partial_fit_rows(block_of(sparse.csr_array(X + FAR), X[:, 0]))
    np.testing.assert_allclose(model.predict(X + FAR), X[:, 0], atol=0.01)
