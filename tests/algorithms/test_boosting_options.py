"""Boosting's sampling, shared trees, statistics of categories and monotone columns."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss

from algorithms import GradientBoostingClassifier, GradientBoostingRegressor
from algorithms.errors import FitError
from algorithms.features import Features
from algorithms.parallel import using


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def many_classes(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(12, size=rows)
    return np.random.default_rng(9).normal(size=(12, 5))[y] * 2 + rng.normal(size=(rows, 5)), y


def test_a_sampled_round_is_fitted_on_its_share_and_scores_every_row():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 2)), rng.normal(size=1000)
    exact = {"learning_rate": 1, "leaves": 1000, "min_leaf": 1, "l2": 0, "row_share": 0.3}
    one = GradientBoostingRegressor(iterations=1, **exact).fit(X, y)
    assert np.isclose(one.predict(X), y, atol=1e-4).mean() == pytest.approx(0.3, abs=0.05)
    model = GradientBoostingRegressor(iterations=20, row_share=0.3).fit(X, y)
    assert model.cost_curve_[-1] == pytest.approx(rmse(model, X, y) ** 2 / 2)


def test_random_splits_fit_a_smooth_noisy_target_better():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    y = X.sum(axis=1)
    noisy = y[:600] + rng.normal(size=600)
    best, random = (
        rmse(GradientBoostingRegressor(random_splits=on).fit(X[:600], noisy), X[600:], y[600:])
        for on in (False, True)
    )
    assert random < 0.95 * best


def test_shared_trees_match_a_tree_for_each_class_with_far_fewer_trees():
    (X, y), (fresh, truth) = many_classes(1500), many_classes(1500, seed=1)
    each, shared = (GradientBoostingClassifier(shared_trees=on).fit(X, y) for on in (False, True))
    assert log_loss(truth, shared.predict_proba(fresh)) < log_loss(truth, each.predict_proba(fresh))
    assert len(shared.ensemble_.roots) == shared.iterations_ < len(each.ensemble_.roots) / 2
    base, contributions, _ = shared.explain(fresh[:5])
    assert np.allclose(base + contributions.sum(axis=1), shared.ensemble_.outputs(fresh[:5]))


@pytest.mark.parametrize("shared", [False, True])
def test_sampling_gives_one_model_on_any_number_of_threads(shared):
    X, y = many_classes(500)
    params = {"row_share": 0.7, "column_share": 0.6, "random_splits": True, "shared_trees": shared}
    answers = []
    for threads in (1, 3):
        with using(threads=threads):
            model = GradientBoostingClassifier(iterations=5, **params).fit(X, y)
        answers.append(model.predict_proba(X))
    assert np.array_equal(*answers)


def test_a_level_is_judged_apart_from_the_columns_that_it_goes_with():
    rng = np.random.default_rng(0)
    school = rng.integers(400, size=12_000)
    intake, effect = rng.normal(size=(2, 400))
    prior = 2 * intake[school] + rng.normal(size=12_000)
    X, y = np.column_stack([school, prior]), 2 * prior + effect[school]
    model = GradientBoostingRegressor()
    noisy = y[:8000] + rng.normal(size=8000)
    model.fit(X[:8000], noisy, features=Features.plain(2, {0: 400}))
    # Ignoring the schools leaves an error of 1, and knowing each from its 20 rows about 0.22.
    assert rmse(model, X[8000:], y[8000:]) < 0.55


def test_each_class_ranks_the_levels_in_its_own_way():
    rng = np.random.default_rng(0)
    level = rng.integers(16, size=2000)
    y = np.where(rng.random(2000) < 0.9, level % 8, rng.integers(8, size=2000))
    stumps = GradientBoostingClassifier(iterations=1, leaves=2, learning_rate=0.3)
    stumps.fit(level[:, None], y, features=Features.plain(1, {0: 16}))
    assert stumps.predict(np.arange(16)[:, None]).tolist() == [*range(8)] * 2


def test_a_pair_of_categories_is_learned_and_explained_by_both():
    rng = np.random.default_rng(0)
    prices, features = rng.normal(size=(30, 20)), Features.plain(3, {0: 30, 2: 20})
    X = np.column_stack([rng.integers(size, size=9000) for size in (30, 100, 20)])
    y = prices[X[:, 0], X[:, 2]]
    model = GradientBoostingRegressor(iterations=40, leaves=6)
    model.fit(X[:8000], y[:8000] + 0.3 * rng.normal(size=8000), features=features)
    assert rmse(model, X[8000:], y[8000:]) < 0.25

    odd = np.array([[1, 5, 2], [np.nan, 5, 2], [29, 5, 99], [-1, 5, np.nan]])
    base, contributions, _ = model.explain(odd)
    assert np.allclose((base + contributions.sum(axis=1))[:, 0], model.predict(odd))
    assert np.abs(model.predict(odd)[1:]).max() < 0.7
    shares = model.summary(features)["importances"]
    assert [shares["x0"], shares["x2"]] == pytest.approx([0.5, 0.5], abs=0.05)

    model.fit(X, rng.normal(size=9000), features=features)
    assert not len(model.ensemble_.encoder.pairs)


@pytest.mark.parametrize(
    "params",
    [{}, {"loss": "absolute"}, {"loss": "poisson"}, {"row_share": 0.5, "random_splits": True}],
    ids=str,
)
def test_monotone_columns_hold_at_every_point_of_a_grid(params):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(1500, 3)).astype(float)
    y = rng.poisson(np.exp(np.sin(X[:, 0] + X[:, 2]) + X[:, 0] / 8 - np.cos(X[:, 1])))
    X[rng.random(X.shape) < 0.1] = np.nan
    grid = np.array(list(product([*np.arange(-1.0, 13), np.nan], repeat=3)))

    def steps(monotone):
        model = GradientBoostingRegressor(iterations=30, min_leaf=3, monotone=monotone, **params)
        answers = model.fit(X, y).predict(grid).reshape(15, 15, 15)
        return np.diff(answers[:-1], axis=0), -np.diff(answers[:, :-1], axis=1)

    assert all(step.min() < 0 for step in steps(None))
    assert all(step.min() >= 0 < step.max() for step in steps({"x0": 1, "x1": -1}))


def test_one_monotone_column_comes_near_the_isotonic_regression():
    rng = np.random.default_rng(0)
    x = rng.integers(30, size=3000).astype(float)
    y = x / 5 + np.sin(x) + rng.normal(size=3000)
    model = GradientBoostingRegressor(iterations=100, monotone={"x0": 1}).fit(x[:, None], y)
    best = np.std(IsotonicRegression().fit_transform(x, y) - y)
    assert best <= rmse(model, x[:, None], y) < 1.01 * best


def test_monotone_is_refused_where_it_has_no_meaning():
    X, y = many_classes(100)
    with pytest.raises(FitError, match="two classes"):
        GradientBoostingClassifier(monotone={"x0": 1}).fit(X, y)
    with pytest.raises(FitError, match="not an input"):
        GradientBoostingRegressor(monotone={"x9": 1}).fit(X, y)
    with pytest.raises(FitError, match="plain number"):
        GradientBoostingRegressor(monotone={"x0": 1}).fit(X, y, features=Features.plain(5, {0: 3}))


def test_the_percentage_and_log_losses_reach_their_best_constants():
    y = np.random.default_rng(0).lognormal(2, 1, 301)
    X = np.zeros((301, 1))
    percentage = GradientBoostingRegressor(loss="percentage").fit(X, y).predict(X[:1])
    assert percentage == pytest.approx(min(y, key=lambda c: np.abs(1 - c / y).mean()))
    logarithmic = GradientBoostingRegressor(loss="squared_log").fit(X, y)
    assert logarithmic.predict(X[:1]) == pytest.approx(np.expm1(np.log1p(y).mean()))
    base, contributions, _ = logarithmic.fit(y[:, None], y).explain(y[:9, None])
    assert np.allclose(base + contributions[:, 0, 0], logarithmic.predict(y[:9, None]))


@pytest.mark.parametrize("classes", [2, 3])
def test_no_probability_is_exactly_0_or_1(classes):
    y = np.arange(300) % classes
    model = GradientBoostingClassifier(iterations=300, learning_rate=1).fit(y[:, None], y)
    model.ensemble_ = replace(model.ensemble_, values=model.ensemble_.values * 1000)
    probabilities = model.predict_proba(y[:, None])
    assert 0 < probabilities.min() < probabilities.max() < 1
