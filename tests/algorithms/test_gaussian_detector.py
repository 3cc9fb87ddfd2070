import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.mixture import GaussianMixture

from algorithms.anomaly.gaussian import GaussianDetector
from algorithms.features import Features
from algorithms.metrics.thresholds import best_f1
from tests.algorithms.sample_rows import block_of, streamed
from tests.shared_data import public_file

SHAPES = pytest.mark.parametrize("covariance", ["diagonal", "full"])
COVARIANCE = np.array([[4, 1.8, 0], [1.8, 1, 0.1], [0, 0.1, 9]])


def correlated(count=2000):
    return np.random.default_rng(0).multivariate_normal([10, -5, 0], COVARIANCE, count)


@pytest.mark.parametrize(
    ("name", "epsilon", "flagged", "f1"),
    [
        ("coursera_ex8data1.csv", 8.990853e-05, 6, 0.875),
        ("coursera_ex8data2.csv.gz", 1.377229e-18, 117, 0.615384),
    ],
)
def test_the_course_densities_are_reproduced(name, epsilon, flagged, f1):
    table = pd.read_csv(public_file(name))
    train, truth = table.pop("split") == "train", table.pop("is_anomaly")
    scores = -GaussianDetector(log_transform=False).fit(table[train]).score_samples(table)
    assert (np.exp(-scores[train]) < epsilon).sum() == flagged
    truth, scores = truth[~train].to_numpy(bool), scores[~train]
    assert f1_score(truth, np.exp(-scores) < epsilon) == pytest.approx(f1, abs=1e-5)
    assert f1_score(truth, scores > best_f1(truth, scores)) >= f1


@SHAPES
def test_the_score_is_the_negative_log_density(covariance):
    X = correlated()
    matrix = np.cov(X.T, ddof=0) if covariance == "full" else X.var(axis=0)
    expected = -stats.multivariate_normal(X.mean(axis=0), matrix).logpdf(X)
    model = GaussianDetector(covariance=covariance, ridge=1e-10)
    assert np.allclose(model.fit(X).scores(X), expected)
    assert np.allclose(model.fit_rows(streamed(X)).scores(X), expected)


def test_missing_numbers_are_marginalised():
    X = correlated()
    model = GaussianDetector(covariance="full", ridge=1e-10).fit(X)
    for known in [0], [0, 2]:
        holed = np.full((50, 3), np.nan)
        holed[:, known] = X[:50, known]
        marginal = stats.multivariate_normal(X.mean(axis=0)[known], np.cov(X.T[known], ddof=0))
        assert np.ptp(model.scores(holed) + marginal.logpdf(X[:50, known])) < 1e-6
    assert model.scores(np.full((1, 3), np.nan))[0] == pytest.approx(model.scores(X).mean())


def test_missing_training_values_do_not_weaken_correlations():
    X = correlated(5000)
    X[np.random.default_rng(1).random(X.shape) < 0.3] = np.nan
    model = GaussianDetector(covariance="full").fit(np.c_[X, np.full(5000, np.nan)])
    assert np.allclose(model.normal_.joint.covariance, COVARIANCE, rtol=0.06, atol=0.15)


def test_identical_columns_in_the_millions_give_a_finite_model():
    column = np.random.default_rng(0).normal(5e6, 1e6, 500)
    model = GaussianDetector(covariance="full").fit(np.c_[column, column])
    agreeing, differing = model.scores(np.array([[7e6, 7e6], [5e6, 5.1e6]]))
    assert -np.inf < agreeing < differing < np.inf


@SHAPES
def test_the_far_point_scores_highest_among_duplicates(covariance):
    X = np.array([[1.0, 1.0]] * 100 + [[1.01, 1.0], [9.0, 9.0]])
    assert GaussianDetector(covariance=covariance).fit(X).scores(X).argmax() == 101


@SHAPES
def test_explanations_add_up_and_name_the_strange_column(covariance):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=500), rng.lognormal(size=500), rng.integers(2, size=500), [7] * 500]
    features = Features.plain(4, {2: 2})
    model = GaussianDetector(covariance=covariance).fit(X, features=features)
    strange = np.array([[6, 1, 0, 7], [0, 1e300, 0, 7], [0, 1, np.nan, 7], [0, 1, 0, 7.1]])
    base, parts, _ = model.explain(strange)
    assert parts[:, :, 0].argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert np.allclose(base + parts.sum(axis=(1, 2)), model.scores(strange))
    assert model.scores(strange).min() > np.quantile(model.scores(X), 0.99)
    summary = model.summary(features)
    assert (summary["log_transformed"], summary["constant"]) == (["x1"], ["x3"])
    assert summary["typical"]["x1"] == pytest.approx(1, abs=0.3)


@SHAPES
def test_learning_follows_ordinary_rows_and_resists_a_wild_one(covariance):
    X = correlated()
    model = GaussianDetector(covariance=covariance).fit(X[:500])
    model.scores(X)
    model.partial_fit_rows(block_of(X[500:]))
    expected = model.clone().fit(X).scores(X)
    assert np.allclose(model.scores(X), expected)
    model.partial_fit_rows(block_of(np.array([[1e12, -1e12, np.nan]])))
    assert np.abs(model.scores(X) - expected).max() < 0.5


@pytest.mark.parametrize("name", ["thyroid", "annthyroid", "mammography", "shuttle"])
def test_it_detects_as_well_as_scikit_learn(name):
    table = pd.read_csv(public_file(f"anomaly_{name}.csv.gz"))
    truth, X = table.pop("is_anomaly"), table.to_numpy(float)
    peers = {
        "diagonal": -GaussianMixture(covariance_type="diag").fit(X).score_samples(X),
        "full": EmpiricalCovariance().fit(X).mahalanobis(X),
    }
    for covariance, theirs in peers.items():
        ours = -GaussianDetector(covariance=covariance).fit(X).score_samples(X)
        assert roc_auc_score(truth, ours) > roc_auc_score(truth, theirs) - 0.01
