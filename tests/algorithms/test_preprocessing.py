from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.preprocessing import PolynomialFeatures as OraclePolynomial

from algorithms.errors import FitError
from algorithms.estimator import Traits
from algorithms.features import Features, Kind
from algorithms.linear.regression import LinearRegression
from algorithms.preprocessing.calendar import calendar_parts
from algorithms.preprocessing.pipeline import Pipeline, Preparation, Selection
from algorithms.preprocessing.sparse_rows import with_counts
from algorithms.preprocessing.steps import PolynomialFeatures, SelectColumns
from algorithms.preprocessing.tabular import DENSE_LEVELS, TabularPreprocessor
from algorithms.rows import StreamedRows
from algorithms.selection.leaks import leaky_features
from tests.algorithms.sample_rows import rows_of

rng = np.random.default_rng(0)


def test_numbers_are_scaled_and_categories_one_hot_as_in_scikit_learn():
    numbers = rng.normal([0, 1e12], [3, 1], (9000, 2))
    codes = rng.integers(4, size=(9000, 1))
    X = np.hstack([numbers, codes])
    step = TabularPreprocessor.fit(rows_of(X, categories={2: 4}), Traits(), "standard", True)
    one_hot = OneHotEncoder(sparse_output=False).fit_transform(codes)
    expected = np.hstack([StandardScaler().fit_transform(numbers - [0, 1e12]), one_hot])
    np.testing.assert_allclose(step.apply(X), expected, atol=1e-3)
    np.testing.assert_allclose(step.invert(step.apply(X)), X)


def test_range_scaling_divides_by_the_spread_about_the_mean():
    X = np.array([[1.0], [2.0], [9.0]])
    step = TabularPreprocessor.fit(rows_of(X), Traits(), "range", True)
    np.testing.assert_allclose(step.apply(X), (X - 4) / 8)


def test_a_missing_number_takes_the_mean_and_is_flagged_only_if_training_had_one():
    X = np.array([[1.0, 1.0], [3.0, 2.0], [np.nan, 6.0]])
    step = TabularPreprocessor.fit(rows_of(X), Traits(), "none", True)
    assert step.features.names == ["x0", "x0 is missing", "x1"]
    assert step.apply(np.full((1, 2), np.nan)).tolist() == [[2, 1, 3]]


def test_a_category_with_many_levels_stays_sparse_and_whole():
    levels = 30 * DENSE_LEVELS
    X = np.append(np.arange(levels), np.nan)[:, None]
    step = TabularPreprocessor.fit(
        rows_of(X, categories={0: levels}), Traits(sparse=True), "none", True
    )
    assert (step.apply(X) != sparse.eye_array(levels + 1, levels)).nnz == 0


def test_rare_tokens_weigh_more_and_every_text_weighs_the_same():
    X = sparse.csr_array(np.array([[1.0, 1], [1, 0], [5, 0], [0, 0]]))
    rows = rows_of(X)
    rows.features.kinds[:] = Kind.COUNT
    weighted = (
        TabularPreprocessor.fit(rows, Traits(sparse=True), "standard", True).apply(X).toarray()
    )
    assert weighted[0, 1] > weighted[0, 0]
    np.testing.assert_allclose((weighted**2).sum(axis=1), [10, 10, 10, 0])


def test_polynomial_terms_are_those_of_scikit_learn():
    X = rng.normal(size=(20, 3))
    step = PolynomialFeatures.of(Features.plain(3), 4, roots=False)
    oracle = OraclePolynomial(4, include_bias=False)
    np.testing.assert_allclose(step.apply(X), oracle.fit_transform(X))
    assert step.features.names == [n.replace(" ", "*") for n in oracle.get_feature_names_out()]


def test_too_many_terms_are_refused_before_they_are_made():
    with pytest.raises(FitError, match="lower `polynomial`"):
        PolynomialFeatures.of(Features.plain(300), 6, roots=False)


def test_contributions_of_added_terms_return_to_the_raw_features():
    X = rng.uniform(1, 2, (200, 2))
    y = X[:, 0] * X[:, 1] + np.sqrt(X[:, 0])
    preparation = Preparation(polynomial=2, sqrt=True)
    pipeline = Pipeline(estimator=LinearRegression(), preparation=preparation)
    base, contributions, _ = pipeline.fit_rows(rows_of(X, y)).explain(X)
    assert contributions.shape == (200, 2, 1)
    np.testing.assert_allclose((base + contributions.sum(axis=1))[:, 0], y, atol=1e-4)


def test_selection_keeps_the_columns_that_matter():
    X = rng.normal(size=(500, 8))
    preparation = Preparation(select=Selection(k=2))
    pipeline = Pipeline(estimator=LinearRegression(), preparation=preparation)
    pipeline.fit_rows(rows_of(X, X[:, 2] - X[:, 5]))
    assert pipeline.features.names == ["x2", "x5"]


def test_streamed_rows_give_the_pipeline_of_rows_in_memory():
    X = np.column_stack([rng.normal(5, 2, 900), rng.integers(3, size=900)])
    y = X.sum(axis=1) + rng.normal(size=900)
    X[::7, 0] = np.nan
    rows = rows_of(X, y, {1: 3})
    parts = [rows.whole().take(slice(start, start + 300)) for start in (0, 300, 600)]
    streamed = StreamedRows(parts.__getitem__, [300] * 3, rows.features)
    whole, pieces = (Pipeline(estimator=LinearRegression()).fit_rows(r) for r in (rows, streamed))
    np.testing.assert_allclose(
        whole.estimator.values(whole.prepare(X)), pieces.estimator.values(pieces.prepare(X))
    )


def test_only_a_column_that_reveals_the_target_is_a_leak():
    y = rng.integers(2, size=400)
    X = np.column_stack([y + rng.normal(0, 0.5, 400), np.where(y, 1, np.nan), np.zeros(400)])
    assert leaky_features(X, y, classes=True).tolist() == [1]


@pytest.mark.parametrize("count", [0, 1, 30])
def test_sparse_rows_are_built_as_scipy_builds_them(count):
    rng = np.random.default_rng(count)
    numbers = rng.choice([0, 0, 1.5, np.nan], (count, 3))
    texts = [rng.integers(5, size=rng.integers(8)).tolist() for _ in range(2 * count)]
    counts = np.array([np.bincount(np.array(text, int), minlength=5) for text in texts])
    expected = sparse.csr_array(np.hstack([numbers, counts.reshape(count, 10)]))
    X = with_counts(numbers, texts, np.array([3, 8]), 13)
    X.check_format()
    for part in ("data", "indices", "indptr", "shape"):
        np.testing.assert_array_equal(getattr(X, part), getattr(expected, part))
    kept = np.array([0, 4, 5, 12])
    selected = SelectColumns.of(Features.numbers(list("abcdefghijklm"), np.arange(13), []), kept)
    np.testing.assert_array_equal(selected.apply(X).toarray(), expected.toarray()[:, kept])


def test_the_parts_of_the_calendar_are_those_of_the_standard_library():
    seconds = np.random.default_rng(0).integers(-6e10, 2e11, 5000).tolist()
    moments = [datetime(1970, 1, 1) + timedelta(seconds=second) for second in seconds]
    found = calendar_parts(np.array([*seconds, np.nan, np.inf]) * 1e6, np.array([1, 2, 3]))
    assert found[:-2].tolist() == [[one.month, one.isoweekday(), one.hour] for one in moments]
    assert np.isnan(found[-2:]).all()
