import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import datasets, ensemble, multioutput, semi_supervised
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from algorithms.bayes.discriminant import LDAClassifier
from algorithms.bayes.naive import NaiveBayes
from algorithms.ensembles.averaging import AveragingClassifier, AveragingRegressor
from algorithms.ensembles.bagging import BaggingClassifier, BaggingRegressor
from algorithms.ensembles.multilabel import MultiLabel
from algorithms.errors import FitError, ParameterError
from algorithms.features import Features
from algorithms.linear.regression import LinearRegression
from algorithms.preprocessing.pipeline import Pipeline, Preparation
from algorithms.rows import Rows
from algorithms.semisupervised.label_spreading import LabelSpreading
from algorithms.semisupervised.self_training import SelfTraining
from algorithms.stored import flatten, restore
from tests.algorithms.sample_rows import blobs, block_of, public_numbers
from tests.shared_data import public_file

PLAIN_LDA = {"algorithm": "lda", "params": {"shrinkage": 0}}


def test_bagged_trees_are_as_good_as_scikit_learns():
    X, y = datasets.make_friedman1(1500, noise=1, random_state=0)
    ours, theirs = (
        model.fit(X[:500], y[:500]).score(X[500:], y[500:])
        for model in (BaggingRegressor(), ensemble.BaggingRegressor(random_state=0))
    )
    assert ours > theirs - 0.005


def test_bags_vary_as_the_bootstrap_says_and_their_explanations_add_up():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = X @ [3, -1] + rng.normal(size=400)
    model = BaggingRegressor(base="linear_regression", bags=60).fit(X, y)
    at_origin = [member.predict([[0, 0]])[0] for member in model.members_]
    assert np.std(at_origin) == pytest.approx(1 / np.sqrt(400), rel=0.3)
    base, parts, _ = model.explain(X)
    assert np.allclose((base + parts.sum(axis=1))[:, 0], model.predict(X))


def test_a_bag_may_miss_a_class():
    X, y = blobs(40, 2, 2, spread=5)
    y[0] = 2
    model = BaggingClassifier(base="naive_bayes").fit(X, y)
    assert np.allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.score(X[1:], y[1:]) > 0.9
    assert model.explain(X) is None


def test_averaging_weights_its_members():
    X, y = blobs(200, 3, 3)
    model = AveragingClassifier.build({"members": ["naive_bayes", PLAIN_LDA], "weights": [1, 3]})
    bayes, lda = (m.fit(X, y).predict_proba(X) for m in (NaiveBayes(), LDAClassifier(shrinkage=0)))
    assert np.allclose(restore(*flatten(model.fit(X, y))).predict_proba(X), (bayes + 3 * lda) / 4)
    members = model.summary(Features.plain(3))["members"]
    assert [(m["algorithm"], m["weight"]) for m in members] == [
        ("naive_bayes", 0.25),
        ("lda", 0.75),
    ]


def test_each_averaged_member_has_its_own_preparation():
    X = np.random.default_rng(0).normal(size=(500, 2))
    curved = Pipeline(estimator=LinearRegression(), preparation=Preparation(polynomial=2))
    model = AveragingRegressor(members=(curved, "linear_regression")).fit(X, X[:, 0] ** 2)
    straight = np.polyval(np.polyfit(X[:, 0], X[:, 0] ** 2, 1), 3)
    for fitted in model, model.clone_for_refit().fit(X, X[:, 0] ** 2):
        assert fitted.predict([[3, np.nan]])[0] == pytest.approx((9 + straight) / 2, abs=0.05)
    base, parts, _ = model.explain(X)
    assert np.allclose((base + parts.sum(axis=1))[:, 0], model.predict(X))


def nested(depth):
    return {"algorithm": "bagging", "params": {"base": nested(depth - 1)}} if depth else "lda"


@pytest.mark.parametrize(
    ("algorithm", "params", "message"),
    [
        (BaggingRegressor, {"base": "lda"}, "not for regression"),
        (BaggingRegressor, {"base": NaiveBayes()}, "not for regression"),
        (BaggingClassifier, {"base": nested(300)}, "nested too deeply"),
        (AveragingClassifier, {"members": []}, "from 1 to 50"),
        (AveragingClassifier, {"members": ["lda"], "weights": [1, 2]}, "one a member"),
        (SelfTraining, {"base": "naive_base"}, "did you mean 'naive_bayes'"),
    ],
)
def test_unsuitable_members_are_refused_before_any_fit(algorithm, params, message):
    with pytest.raises(ParameterError, match=message):
        algorithm.build(params)


@pytest.mark.parametrize("chain", [False, True])
def test_labels_match_scikit_learn(chain):
    table = pd.read_csv(public_file("emotions.csv.gz")).drop(columns="split")
    y = table.filter(like="label_")
    X, y = table.drop(columns=y.columns).to_numpy()[:, :20], y.to_numpy()
    peer = multioutput.ClassifierChain if chain else multioutput.MultiOutputClassifier
    expected = peer(LinearDiscriminantAnalysis(solver="eigen")).fit(X, y).predict(X)
    model = MultiLabel(base=PLAIN_LDA, chain=chain).fit(X, y)
    assert np.array_equal(model.predict(X), expected)
    assert np.array_equal(model.clone_for_refit().fit(X, y).predict(X), expected)


def test_labellers_take_sparse_rows_learn_online_and_explain():
    X, _ = blobs(400, 3, 1)
    y = np.c_[X[:, 0] > 0, X[:, 0] + X[:, 1] > 0].astype(np.int32)
    chained = MultiLabel(base="naive_bayes", chain=True).fit(sparse.csr_array(X[:200]), y[:200])
    chained.partial_fit_rows(block_of(X[200:], y[200:]))
    expected = chained.clone().fit(X, y).predict_proba(X)
    assert np.allclose(chained.predict_proba(sparse.csr_array(X)), expected, atol=1e-3)
    model = MultiLabel(base="lda").fit(X, y)
    base, parts, _ = model.explain(X)
    assert np.allclose(special.expit(base + parts.sum(axis=1)), model.probabilities(X))


def test_self_training_gains_from_unlabelled_rows():
    X, y = blobs(1500, 30, 2, spread=0.45)
    few = np.where(np.arange(1500) < 20, y, -1)
    model = SelfTraining(base="naive_bayes").fit(X, few)
    assert model.score(X, y) > NaiveBayes().fit(X[:20], y[:20]).score(X, y) + 0.05
    assert model.summary(Features.plain(30))["labelled_rows"] == 20


def test_self_training_keeps_its_best_round_by_validation():
    X, y = public_numbers("letter.csv.gz", "letter")
    few, held = np.where(np.arange(2000) < 400, y[:2000], -1), block_of(X[-2000:], y[-2000:])
    rows = Rows(block_of(X[:2000], few), Features.plain(16), held)
    model = SelfTraining(base="naive_bayes").fit_rows(rows, np.arange(26))
    unchecked = model.clone().fit(X[:2000], few)
    assert model.score(held.X, held.y) > unchecked.score(held.X, held.y)
    assert model.clone_for_refit().iterations < 10


def test_two_labels_spread_along_two_moons_and_reach_new_rows():
    X, y = datasets.make_moons(1500, noise=0.06, random_state=0)
    few = np.full(1000, -1)
    few[[y.argmin(), y.argmax()]] = 0, 1
    for limit in 600, 20_000:
        model = LabelSpreading(max_rows=limit).fit(X[:1000], few)
        assert model.score(X[1000:], y[1000:]) > 0.99


def test_a_refit_of_label_spreading_keeps_the_alpha_that_was_measured():
    X, y = datasets.make_moons(100, noise=0.06, random_state=0)
    model = LabelSpreading().fit(X, np.where(np.arange(100) < 30, y, -1))
    assert model.clone_for_refit().alpha == pytest.approx(0.7)


def test_label_spreading_is_as_accurate_as_scikit_learns():
    X, y = public_numbers("letter.csv.gz", "letter")
    few = np.where(np.arange(4000) < 500, y[:4000], -1)
    ours, theirs = (
        model.fit(X[:4000], few).score(X[-3000:], y[-3000:])
        for model in (LabelSpreading(), semi_supervised.LabelSpreading("knn", n_neighbors=15))
    )
    assert ours > theirs - 0.005


@pytest.mark.parametrize("algorithm", [SelfTraining, LabelSpreading])
def test_some_row_must_have_a_label(algorithm):
    with pytest.raises(FitError, match="No training row has a label"):
        algorithm().fit(np.eye(3), [-1, -1, -1])
