"""A refit on more rows keeps what the first fit chose."""

import numpy as np
import pytest
from scipy import sparse

from algorithms import GaussianDetector, LDAClassifier, LDAProjector, LinearRegression, PCADetector
from algorithms.features import Features, Kind
from algorithms.preprocessing.pipeline import Pipeline, Preparation, Selection
from algorithms.rows import Block, Rows
from tests.algorithms.saving import reloaded


def named_rows(X, y, names):
    """A name such as "text: word" is a token of the column "text"."""
    columns = [name.split(":")[0] for name in names]
    inputs = list(dict.fromkeys(columns))
    features = Features.numbers(names, np.array(list(map(inputs.index, columns))), inputs)
    features.kinds[[":" in name for name in names]] = Kind.COUNT
    return Rows(Block(X, y, np.ones(len(y))), features)


@pytest.mark.parametrize("method", ["filter", "forward", "l1"])
def test_the_selected_columns_are_kept_though_new_rows_favour_others(method):
    X, names = np.random.default_rng(0).normal(size=(300, 4)), list("abcd")
    preparation = Preparation(select=Selection(method=method))
    first = Pipeline(estimator=LinearRegression(), preparation=preparation)
    first.fit_rows(named_rows(X, X[:, 0] + X[:, 2], names))
    assert first.features.names == ["a", "c"]

    refit = reloaded(first).clone_for_refit().fit_rows(named_rows(X, X[:, 1] + X[:, 3], names))
    assert refit.features.names == ["a", "c"]


def test_a_refit_on_only_the_selected_columns_does_not_halve_them_again():
    X, names = np.random.default_rng(0).normal(size=(500, 20)), list("abcdefghijklmnopqrst")
    first = Pipeline(estimator=LinearRegression(), preparation=Preparation(select=Selection()))
    kept = first.fit_rows(named_rows(X, X.sum(axis=1), names)).features.names
    narrow = named_rows(X.take(list(map(names.index, kept)), axis=1), X.sum(axis=1), kept)
    assert len(kept) == 10
    assert first.clone_for_refit().fit_rows(narrow).features.names == kept


def test_the_selected_tokens_are_found_in_another_vocabulary():
    counts = np.random.default_rng(0).integers(2, size=(300, 4)).astype(float)
    X, y = sparse.csr_array(counts), counts[:, 1]
    first = Pipeline(estimator=LinearRegression(), preparation=Preparation(select=Selection(k=1)))
    first.fit_rows(named_rows(X, y, ["t: the", "t: good", "t: a", "t: of"]))
    refit = first.clone_for_refit()
    refit.fit_rows(named_rows(X, y, ["t: new", "t: the", "t: a", "t: good"]))
    assert refit.features.names == ["t: good"]


@pytest.fixture
def flat_and_round():
    """Rows that two components describe, and rows that need all five."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5)), rng.normal(size=(200, 5))


def test_a_pipeline_keeps_its_number_of_components(flat_and_round):
    flat, round_ = (named_rows(X, X[:, 0].copy(), list("abcde")) for X in flat_and_round)
    first = Pipeline(estimator=LinearRegression(), preparation=Preparation(pca=0.99))
    assert len(first.fit_rows(flat).clone_for_refit().fit_rows(round_).features) == 2


def test_a_pca_detector_keeps_its_number_of_components(flat_and_round):
    flat, round_ = flat_and_round
    assert len(PCADetector().fit(flat).clone_for_refit().fit(round_).components_) == 2


def test_a_discriminant_keeps_its_shrinkage_and_directions(flat_and_round):
    (flat, round_), two, three = flat_and_round, np.arange(200) % 2, np.arange(200) % 3
    first = LDAClassifier().fit(flat, two)
    assert LDAClassifier().fit(round_, two).shrinkage_ != first.shrinkage_
    assert first.clone_for_refit().fit(round_, two).shrinkage_ == first.shrinkage_
    assert len(LDAProjector().fit(flat, two).clone_for_refit().fit(round_, three).components_) == 1


def test_a_gaussian_detector_log_transforms_the_same_columns():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=2000), rng.normal(3, 2, size=2000)])
    first = GaussianDetector().fit(X)
    assert GaussianDetector().fit(X[:, ::-1]).log_transformed_ == ["x1"]
    refit = reloaded(first).clone_for_refit().fit(X[:, ::-1])
    assert refit.summary(Features.plain(2))["log_transformed"] == ["x0"]
    assert np.isfinite(refit.score_samples(X)).all()
