import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score

from algorithms.bayes.discriminant import LDAClassifier
from algorithms.ensembles.forest import RandomForestClassifier
from algorithms.errors import FitError, ParameterError
from algorithms.features import Features, Kind
from algorithms.linear.logistic import LogisticRegression
from algorithms.linear.regression import LinearRegression
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.selection.active import query
from algorithms.selection.capacity import generalisation_bound, shatters
from algorithms.selection.features import select
from algorithms.selection.filters import filter_scores
from tests.algorithms.sample_rows import blobs, block_of, public_numbers, rows_of

METHODS = pytest.mark.parametrize("method", ["filter", "forward", "l1"])
TWO = np.arange(2)


def with_one_hot(numbers, codes):
    """The numbers, then one column of categories as its indicators."""
    X = np.c_[numbers, np.eye(codes.max() + 1)[codes]]
    features, width = Features.plain(X.shape[1]), numbers.shape[1]
    features.kinds[width:], features.sources[width:] = Kind.INDICATOR, width
    return X, features


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_filter_scores_match_their_definitions(form):
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=5000)
    y = (rng.random(5000) < 0.1 + codes / 4).astype(np.int32)
    X, features = with_one_hot(codes[:, None], codes)
    chi2 = stats.chi2_contingency(stats.contingency.crosstab(codes, y).count).statistic
    for score, expected in (
        ("mutual_information", mutual_info_score(codes, y)),
        ("chi2", chi2 / 5000),
    ):
        found = filter_scores(block_of(form(X), y), features, TWO, score)
        assert np.allclose(found, expected, atol=2e-3)
    found = filter_scores(block_of(form(X), y), features, TWO, "correlation")
    assert np.allclose(found, np.abs(np.corrcoef(X.T, y)[-1, :-1]))


def test_a_curve_beats_noise_with_many_levels():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(600, 3))
    X, features = with_one_hot(numbers, rng.integers(200, size=600))
    block = block_of(X, numbers[:, 1] ** 2 + rng.normal(size=600))
    assert select(block, features, None, "filter", 1).tolist() == [1]


@METHODS
@pytest.mark.parametrize("classes", [None, TWO])
def test_the_useful_columns_are_kept_whole(method, classes):
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(600, 6)), rng.integers(3, size=600)
    X, features = with_one_hot(numbers, codes)
    y, estimator = numbers[:, 4] + 2 * (codes == 1) + rng.normal(0, 0.3, 600), LinearRegression()
    if classes is not None:
        y, estimator = (y > 0.6).astype(np.int32), LDAClassifier()
    arguments = block_of(X, y), features, classes, method
    assert select(*arguments, 2, estimator=estimator).tolist() == [4, 6, 7, 8]
    assert {4, 6, 7, 8} <= set(select(*arguments, None, estimator=estimator)) < set(range(9))


@pytest.mark.parametrize("method", ["forward", "l1"])
def test_a_redundant_column_is_passed_over(method):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    block = block_of(np.c_[a, a + noise / 2, b], 3 * a + b)
    kept = select(block, Features.plain(3), None, method, 2, estimator=LinearRegression())
    assert kept.tolist() == [0, 2]


@METHODS
def test_tokens_are_kept_one_by_one_and_unlabelled_rows_are_left_out(method):
    X = np.random.default_rng(0).poisson(0.3, (500, 12)).astype(float)
    y = (X[:, 3] + X[:, 7] > 0).astype(np.int32)
    y[:50] = -1
    features = Features.plain(12)
    features.kinds[:], features.sources[:] = Kind.COUNT, 0
    block = block_of(sparse.csr_array(X), y)
    assert select(block, features, TWO, method, 2, estimator=LDAClassifier()).tolist() == [3, 7]


def test_selection_needs_a_target():
    with pytest.raises(FitError, match="needs a target"):
        select(block_of(np.eye(3)), Features.plain(3), None)


def test_a_line_shatters_three_points_but_not_four():
    line, corners = LogisticRegression(l2=1e-6), [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert shatters(line, corners[:3])
    assert not shatters(line, corners)
    assert not shatters(line, [[0, 0], [1, 1], [2, 2]])


def test_the_bound_is_where_the_vc_inequality_reaches_the_stated_risk():
    gap = generalisation_bound(3, 30_000, confidence=0.9)
    assert 4 * (np.e * 60_000 / 3) ** 3 * np.exp(-30_000 * gap**2 / 8) == pytest.approx(0.1)
    assert generalisation_bound(1000, 10) > 1


def fitted(X, y, classes):
    rows = rows_of(X, y)
    return Pipeline(estimator=LDAClassifier()).fit_rows(rows, np.arange(classes)), rows


@pytest.mark.parametrize("strategy", ["uncertainty", "margin", "committee"])
def test_queries_lie_near_the_boundary(strategy):
    X, y = blobs(2000, 4, 2)
    model, labelled = fitted(X[:60], y[:60], 2)
    chosen, scores = query(model, X, 20, strategy, labelled)
    assert len(set(chosen)) == 20
    assert (np.diff(scores) <= 0).all()
    confidence = model.estimator.probabilities(model.prepare(X)).max(axis=1)
    assert confidence[chosen].mean() < 0.7 < confidence.mean()


def test_near_duplicates_come_last():
    X, y = blobs(700, 4, 2)
    model, _ = fitted(X, y, 2)
    best = query(model, X, 1)[0][0]
    pool = np.r_[X, X[best] + np.random.default_rng(0).normal(0, 1e-4, (600, 4))]
    order = query(model, pool, 5000)[0]
    assert sorted(order) == list(range(1300))
    assert np.sum((order[:100] >= 700) | (order[:100] == best)) == 1
    with pytest.raises(ParameterError, match="labelled rows"):
        query(model, pool, 1, "committee")


def test_queried_labels_teach_more_than_half_as_many_again_at_random():
    X, y = public_numbers("letter.csv.gz", "letter")

    def trained(rows):
        return Pipeline(estimator=RandomForestClassifier(trees=40)).fit_rows(
            rows_of(X[rows], y[rows]), np.arange(26)
        )

    def accuracy(rows):
        model = trained(rows)
        return model.estimator.score(model.prepare(X[-4000:]), y[-4000:])

    known = np.arange(200)
    while len(known) < 1000:
        pool = np.setdiff1d(np.arange(8000), known)
        known = np.append(known, pool[query(trained(known), X[pool], 100)[0]])
    assert accuracy(known) > accuracy(np.arange(1500))
