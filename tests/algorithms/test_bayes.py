import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import naive_bayes
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from algorithms.bayes.discriminant import LDAClassifier, LDAProjector
from algorithms.bayes.naive import NaiveBayes
from algorithms.errors import FitError
from algorithms.features import Features, Kind
from tests.algorithms.sample_rows import blobs, block_of, public_numbers, rows_of, streamed
from tests.shared_data import public_file


def mixed(classes=3, count=300):
    """Two numbers, a category and eight word counts."""
    numbers, y = blobs(count, 2, classes)
    rng = np.random.default_rng(1)
    words = rng.poisson(rng.random((classes, 8))[y])
    features = Features.plain(11, {2: 4})
    features.kinds[3:] = Kind.COUNT
    return np.c_[numbers, (y + rng.integers(3, size=count)) % 4, words], y, features


def test_the_tennis_scores_are_reproduced():
    table = pd.read_csv(public_file("play_tennis.csv"), dtype=str)
    y = table.pop("play")
    codes, levels = zip(*(pd.factorize(table[name].str.lower()) for name in table), strict=True)
    features = Features.plain(4, dict(enumerate(map(len, levels))))
    day = [list(map(pd.Index.get_loc, levels, ["sunny", "cool", "high", "true"]))]
    model = NaiveBayes(smoothing=0).fit(np.transpose(codes), y, features=features)
    no, yes = model.predict_proba(day)[0]
    assert no / yes == pytest.approx(0.020571 / 0.005291, rel=1e-4)


def test_unsmoothed_numbers_match_scikit_learn():
    X, y = blobs(600, 4, 3)
    expected = naive_bayes.GaussianNB().fit(X, y).predict_proba(X)
    model = NaiveBayes(smoothing=0)
    assert np.allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-6)
    model.fit_rows(streamed(X, y), np.arange(3))
    assert np.allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_categories_and_words_match_scikit_learn_and_missing_numbers_say_nothing(form):
    X, y, features = mixed()
    priors = (np.bincount(y) + 1) / (len(y) + 3)
    category = naive_bayes.CategoricalNB(class_prior=priors).fit(X[:, 2:3], y)
    words = naive_bayes.MultinomialNB(fit_prior=False).fit(X[:, 3:], y)
    logs = category.predict_log_proba(X[:, 2:3]) + words.predict_log_proba(X[:, 3:])
    model = NaiveBayes().fit(form(X), y, features=features)
    X[:, :2] = np.nan
    assert np.allclose(model.predict_proba(form(X)), special.softmax(logs, axis=1))
    assert list(model.summary(features)["priors"].values()) == pytest.approx(priors)


def test_a_constant_column_gives_the_priors():
    model = NaiveBayes().fit(np.ones((4, 1)), list("aabb"))
    assert np.allclose(model.predict_proba([[1], [1e300]]), 0.5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("algorithm", [NaiveBayes, LDAClassifier])
def test_explanations_add_up_to_the_probabilities(algorithm, classes):
    X, y, features = mixed(classes)
    model = algorithm().fit(X, y, features=features)
    base, parts, _ = model.explain(X)
    odds = base + parts.sum(axis=1)
    probabilities = special.expit(odds) if classes == 2 else special.softmax(odds, axis=1)
    assert np.allclose(probabilities, model.probabilities(X))


@pytest.mark.parametrize("algorithm", [NaiveBayes, LDAClassifier])
def test_a_class_without_rows_is_never_predicted(algorithm):
    X, y = blobs(100, 2, 2, spread=9)
    model = algorithm().fit_rows(rows_of(X, y), np.arange(3))
    assert set(model.predict(np.random.default_rng(0).normal(0, 30, (500, 2)))) == {0, 1}


def test_naive_bayes_learns_as_it_fits_and_resists_a_wild_row():
    X, y, features = mixed(count=1500)
    X[:, 1] = 7
    model = NaiveBayes().fit(X[:500], y[:500], features=features)
    model.probabilities(X)
    model.partial_fit_rows(block_of(X[500:], y[500:]))
    expected = NaiveBayes().fit(X, y, features=features).probabilities(X)
    assert np.allclose(model.probabilities(X), expected)
    model.partial_fit_rows(block_of(np.full((1, 11), 1e12), y[:1]))
    assert np.abs(model.probabilities(X) - expected).mean() < 0.01


def test_lda_matches_scikit_learn():
    X, y = public_numbers("iris.csv", "species")
    X, y = X[:120], y[:120]
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(X, y)
    model = LDAClassifier(shrinkage=0).fit_rows(streamed(X, y), np.arange(3))
    assert np.allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    projector, theirs = LDAProjector(shrinkage=0).fit(X, y), peer.transform(X)
    assert np.allclose(
        np.abs(projector.transform(X)), np.abs(theirs - theirs.mean(axis=0)), 0, 1e-5
    )
    assert np.allclose(projector.explained_variance_ratio_, peer.explained_variance_ratio_)


def test_the_discriminant_reconstructs_by_least_squares():
    X, y = blobs(200, 5, 3)
    codes = (model := LDAProjector()).fit_transform(X, y)
    design = np.c_[codes, np.ones(200)]
    assert np.allclose(model.inverse_transform(codes), design @ np.linalg.lstsq(design, X)[0])


def test_the_threshold_rule_cuts_at_the_weighted_mean_of_the_classes():
    X, y = blobs(400, 3, 4)
    model = LDAClassifier(rule="threshold").fit(X, y == 0)
    assert np.allclose(model.predict_proba([X.mean(axis=0)]), 0.5)
    assert model.predict([X[y == 0].mean(axis=0), X[y != 0].mean(axis=0)]).tolist() == [True, False]
    with pytest.raises(FitError, match="two classes"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("name", "target"), [("breast_cancer_wdbc.csv", "diagnosis"), ("letter.csv.gz", "letter")]
)
@pytest.mark.parametrize(
    "pair", [(NaiveBayes, naive_bayes.GaussianNB), (LDAClassifier, LinearDiscriminantAnalysis)]
)
def test_defaults_are_as_accurate_as_scikit_learn(pair, name, target):
    X, y = public_numbers(name, target)
    folds = [np.arange(len(y)) % 4 == fold for fold in range(4)]
    ours, theirs = (
        np.mean([algorithm().fit(X[~held], y[~held]).score(X[held], y[held]) for held in folds])
        for algorithm in pair
    )
    assert ours > theirs - 0.005
