import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.metrics import roc_auc_score

from algorithms.decomposition.ica import ICA
from algorithms.decomposition.pca import PCA, PCADetector
from algorithms.errors import FitError
from tests.algorithms.sample_rows import public_numbers, streamed


def low_rank(count, width):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(count, 4)) * [8, 4, 2, 1]
    return signals @ rng.normal(size=(4, width)) + rng.normal(100, 0.1, (count, width))


@pytest.mark.parametrize("shape", [(600, 12), (20, 300), (1010, 1020)], ids=["tall", "wide", "big"])
def test_components_match_scikit_learn(shape):
    X = low_rank(*shape)
    ours, theirs = PCA(components=3).fit(X), decomposition.PCA(3, random_state=0).fit(X)
    assert np.allclose(ours.components_, theirs.components_, atol=1e-6)
    assert np.allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    assert np.allclose(ours.transform(X), theirs.transform(X), atol=1e-4)
    assert np.allclose(ours.clone().fit_rows(streamed(X)).components_, ours.components_)


def test_the_default_keeps_the_fewest_components_that_reconstruct_99_percent():
    X, _ = public_numbers("breast_cancer_wdbc.csv", "diagnosis")

    def lost(model):
        return np.mean((model.inverse_transform(model.fit_transform(X)) - X) ** 2)

    assert lost(model := PCA()) <= 0.01 < lost(PCA(components=len(model.components_) - 1))


def test_more_components_than_features_are_refused():
    with pytest.raises(FitError, match="at most 3 components"):
        PCA(components=4).fit(np.eye(5, 3))


def test_the_detector_notices_a_broken_correlation_and_an_extreme_row():
    X = low_rank(500, 12)
    model, strange = PCADetector().fit(X), X[:2].copy()
    strange[0, 5] += 25
    strange[1] = 100 + 20 * (strange[1] - 100)
    assert model.scores(strange).min() > model.scores(X).max()
    parts = model.explain(strange).contributions[:, :, 0]
    assert parts[0].argmax() == 5
    assert np.allclose(parts.sum(axis=1), model.scores(strange))


def test_without_distance_the_score_is_the_reconstruction_error():
    X = low_rank(200, 6)
    peer = decomposition.PCA(2).fit(X)
    errors = np.square(peer.inverse_transform(peer.transform(X)) - X).sum(axis=1)
    ratios = PCADetector(components=2, distance_weight=0).fit(X).scores(X) / errors
    assert np.allclose(ratios, ratios[0])


@pytest.mark.parametrize("name", ["thyroid", "annthyroid", "mammography", "shuttle"])
def test_the_detector_is_as_good_as_the_weighted_distance_to_the_components(name):
    X, truth = public_numbers(f"anomaly_{name}.csv.gz", "is_anomaly")
    peer = decomposition.PCA().fit(X)
    theirs = (cdist(X, peer.components_) / peer.explained_variance_ratio_).sum(axis=1)
    ours = PCADetector().fit(X).scores(X)
    assert roc_auc_score(truth, ours) > roc_auc_score(truth, theirs) - 0.01


@pytest.mark.parametrize("seed", range(3))
def test_ica_separates_mixed_signals(seed):
    rng, time = np.random.default_rng(seed), np.linspace(0, 40, 3000)
    signals = np.c_[np.sin(2 * time), np.sign(np.sin(3 * time)), rng.laplace(size=3000)]
    X = signals @ rng.normal(size=(3, 5)) + 50
    model = ICA(seed=seed).fit(X)
    found = model.transform(X)
    assert (found.shape[1], model.stopped_) == (3, "converged")
    assert np.abs(np.corrcoef(signals.T, found.T)[:3, 3:]).max(axis=1).min() > 0.99
    assert np.allclose(np.cov(found.T, ddof=0), np.eye(3), atol=1e-5)
    assert np.allclose(model.inverse_transform(found), X, atol=1e-4)
