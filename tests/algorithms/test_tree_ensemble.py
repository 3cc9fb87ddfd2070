"""The binning, predictor and Shapley values that all tree models share."""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np
import pytest

from algorithms.ensembles.boosting import GradientBoostingClassifier
from algorithms.ensembles.forest import RandomForestClassifier, RandomForestRegressor
from algorithms.errors import DamagedModelError
from algorithms.stored import flatten, restore
from algorithms.trees.binning import bin_codes, fit_bins
from algorithms.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from algorithms.trees.nodes import PACKED_NODE
from tests.algorithms.tree_tables import mixed_table

MODELS = {
    "forest of numbers": RandomForestRegressor(trees=3),
    "forest of classes": RandomForestClassifier(trees=3),
    "boosting": GradientBoostingClassifier(iterations=2, min_leaf=3),
    "c45": DecisionTreeClassifier(method="c45", pruning="none"),
}


@pytest.fixture(params=MODELS)
def fitted(request):
    X, y, features = mixed_table(150)
    model = MODELS[request.param].clone()
    target = y if model.role == "regressor" else np.digitize(y, [-1, 1])
    return model.fit(X, target, features=features)


def expected_output(ensemble, row, known):
    """The plain recursion: follow the row on `known` features, and training's shares on others."""
    nodes, width = ensemble.nodes.view(PACKED_NODE)[:, 0], ensemble.values.shape[1]
    values = np.concatenate(ensemble.encoder.values(row[None]))

    def below(at):
        threshold, value_row, child, cell = nodes[at].item()
        if child == at:
            return ensemble.values[value_row]
        value = values[cell // 2]
        if ensemble.encoder.features[cell // 2] in known and not (
            ensemble.blends_missing and np.isnan(value)
        ):
            return below(child + int(cell % 2 if np.isnan(value) else value > threshold))
        left, right = ensemble.covers[child : child + 2].tolist()
        return (left * below(child) + right * below(child + 1)) / (left + right)

    sums = np.zeros((len(ensemble.base) // width, width))
    for tree, root in enumerate(ensemble.roots.tolist()):
        sums[tree % len(sums)] += below(root)
    return ensemble.base + sums.ravel() / ensemble.divisor


@pytest.mark.parametrize("count", [1, 7, 600])
def test_outputs_are_those_of_a_plain_walk(fitted, count):
    X = mixed_table(count, seed=1)[0]
    X[::3, 3], X[1::5, 0], X[2::7, 3] = np.nan, np.nan, 99
    walked = [expected_output(fitted.ensemble_, row, range(4)) for row in X]
    np.testing.assert_allclose(fitted.ensemble_.outputs(X), walked, atol=1e-12)


def test_contributions_are_the_shapley_values_found_by_brute_force(fitted):
    X = mixed_table(3, seed=2)[0]
    X[0, 1], X[1, 3] = np.nan, np.nan
    base, contributions, _ = fitted.explain(X)
    subsets = [frozenset(known) for size in range(5) for known in combinations(range(4), size)]
    for row, found in zip(X, contributions, strict=True):
        expected = {known: expected_output(fitted.ensemble_, row, known) for known in subsets}
        np.testing.assert_allclose(base, expected[frozenset()], atol=1e-12)
        for feature in range(4):
            shapley = sum(
                (expected[known | {feature}] - expected[known]) / (4 * comb(3, len(known)))
                for known in subsets
                if feature not in known
            )
            np.testing.assert_allclose(found[feature], shapley, atol=1e-10)


def test_a_loaded_model_answers_and_explains_the_same(fitted):
    X = mixed_table(5, seed=3)[0]
    loaded = restore(*flatten(fitted))
    np.testing.assert_array_equal(loaded.ensemble_.outputs(X), fitted.ensemble_.outputs(X))
    np.testing.assert_array_equal(loaded.explain(X)[1], fitted.explain(X)[1])


@pytest.mark.parametrize(
    ("field", "in_leaf", "value"),
    [
        ("child", False, 2**32 - 1),
        ("child", False, 0),
        ("child", False, 3),
        ("child", True, 1),
        ("cell", False, 8),
        ("cell", True, 8),
        ("value_row", True, 10**6),
        ("threshold", True, 0.0),
    ],
)
def test_damaged_nodes_are_refused_on_loading(field, in_leaf, value):
    X, y, features = mixed_table(50)
    model = RandomForestRegressor(trees=2).fit(X, y, features=features)
    nodes = model.ensemble_.nodes.copy()
    nodes.view(PACKED_NODE)[field][-1 if in_leaf else 0] = value
    model.ensemble_ = replace(model.ensemble_, nodes=nodes)
    with pytest.raises(DamagedModelError):
        restore(*flatten(model))


def test_trees_grown_for_another_width_are_refused_on_loading():
    model = RandomForestRegressor(trees=2).fit(*mixed_table(50)[:2])
    model.n_features_in_ = 2
    with pytest.raises(DamagedModelError):
        restore(*flatten(model))


@pytest.mark.parametrize("seed", range(8))
def test_every_value_falls_in_the_bin_whose_range_holds_it(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 3000)
    columns = [rng.normal(size=count), rng.pareto(0.3, count), rng.integers(255, size=count) * 1.0]
    columns.append(np.where(rng.random(count) < 0.9, 0, columns[0]))
    columns.append(np.where(rng.random(count) < 0.5, np.nan, columns[0]))
    bins, codes = fit_bins(columns)
    np.testing.assert_array_equal(codes, bin_codes(bins, columns))
    for column, size, low, high, own in zip(columns, *bins, codes, strict=True):
        known = ~np.isnan(column)
        assert size == min(255, len(np.unique(column[known])))
        assert (own[~known] == size).all()
        assert ((low[own] <= column) & (column <= high[own]))[known].all()


@pytest.mark.parametrize(
    "values",
    [
        1e12 + np.arange(20),
        1 + np.arange(20) * 2.0**-52,
        [-np.inf, -1e308, 0, 1e308, np.inf, np.nan],
    ],
)
def test_values_are_told_apart_however_large_or_close(values):
    X, y = np.array(values)[:, None], np.arange(len(values)) % 2
    np.testing.assert_array_equal(DecisionTreeRegressor().fit(X, y).predict(X), y)
