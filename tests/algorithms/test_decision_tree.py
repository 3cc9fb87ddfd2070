import json
from itertools import product

import numpy as np
import pytest
from sklearn import tree as oracle

from algorithms.errors import ParameterError
from algorithms.features import Features
from algorithms.rows import Block, Rows
from algorithms.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.algorithms.tree_tables import QUALITY_TABLES, held_out, mixed_table, public_table


def textbook(name, method, **params):
    target = ("play", []) if name == "play_tennis" else ("好瓜", ["编号"])
    X, y, features = public_table(f"{name}.csv", *target)
    model = DecisionTreeClassifier(method=method, **params).fit(X, y, features=features)
    return model.summary(features)


def few_valued_table(count, classes, seed=0):
    """Every value has a bin of its own, and random weights leave no two splits tied."""
    rng = np.random.default_rng(seed)
    X = rng.integers(200, size=(count, 4)).astype(float)
    y = np.sin(X[:, 0] / 30) + X[:, 1] * X[:, 2] / 20_000 + rng.normal(size=count) / 3
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return X, y, rng.uniform(0.5, 1.5, count)


def answers(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.mark.parametrize(
    ("name", "gains"),
    [
        ("play_tennis", [0.2467, 0.0292, 0.1518, 0.0481]),
        ("watermelon_2_0", [0.1081, 0.1427, 0.1408, 0.3806, 0.2892, 0.0060]),
        ("watermelon_2_0_alpha", [0.2520, 0.1712, 0.1448, 0.4236, 0.2888, 0.0057]),
        ("watermelon_3_0", [0.1081, 0.1427, 0.1408, 0.3806, 0.2892, 0.0060, 0.2624, 0.3493]),
    ],
)
@pytest.mark.parametrize("method", ["id3", "c45"])
def test_gains_at_the_root_are_the_textbooks(name, gains, method):
    assert list(textbook(name, method)["gains"].values()) == pytest.approx(gains, abs=6e-5)


def test_thresholds_are_the_textbooks():
    thresholds = textbook("watermelon_3_0", "id3")["thresholds"]
    assert thresholds == pytest.approx({"密度": 0.3815, "含糖率": 0.126})


def test_id3_finds_quinlans_tennis_tree():
    assert {rule.lower() for rule in textbook("play_tennis", "id3")["rules"]} == {
        "if outlook = overcast then yes (4 rows, 100%)",
        "if outlook = sunny and humidity = high then no (3 rows, 100%)",
        "if outlook = sunny and humidity = normal then yes (2 rows, 100%)",
        "if outlook = rainy and windy <= 0.5 then yes (3 rows, 100%)",
        "if outlook = rainy and windy > 0.5 then no (2 rows, 100%)",
    }


def test_rows_with_a_missing_value_are_shared_between_branches():
    root = textbook("watermelon_2_0_alpha", "c45")["tree"]
    rows = sorted(branch["rows"] for branch in root["branches"])
    assert root["column"] == "纹理"
    assert rows == pytest.approx([count + 2 * count / 15 for count in (3, 5, 7)], abs=0.005)


def test_c45_passes_over_an_identifier_and_over_a_high_ratio_with_little_gain():
    y = np.repeat([0, 1], 16)
    useful, lopsided = np.roll(y, 3), np.arange(32) < 6
    X, features = np.column_stack([np.arange(32), useful, lopsided]), Features.plain(3, {0: 32})

    def summary(method, X, features):
        return DecisionTreeClassifier(method=method).fit(X, y, features=features).summary(features)

    found = summary("c45", X, features)
    ratios = found["gain_ratios"]
    assert ratios["x2"] > ratios["x1"] > ratios["x0"] == pytest.approx(1 / 5)
    assert found["tree"]["column"] == "x0"  # No other gain reaches the average.
    padded = np.column_stack([X, *[np.arange(32) % 2] * 3]), Features.plain(6, {0: 32})
    assert summary("id3", *padded)["tree"]["column"] == "x0"
    assert summary("c45", *padded)["tree"]["column"] == "x1"


def test_c45_blends_branches_for_a_missing_value_and_stops_at_a_level_with_no_rows():
    X = np.repeat([[0.0], [2.0]], [6, 2], axis=0)
    model = DecisionTreeClassifier(method="c45").fit(X, X > 0, features=Features.plain(1, {0: 4}))
    probabilities = model.predict_proba([[0], [2], [np.nan], [1], [3]])[:, 1]
    np.testing.assert_allclose(probabilities, [0, 1, 0.25, 0.25, 0.25], atol=1e-6)


@pytest.mark.parametrize(("classes", "count"), list(product([0, 2, 5], [800, 12_000])))
@pytest.mark.parametrize("limit", ["max_depth", "alpha", "min_gain", "min_leaf"])
def test_cart_is_the_tree_of_scikit_learn(classes, count, limit):
    X, y, weight = few_valued_table(count, classes)
    ours, theirs = {
        "max_depth": ({"max_depth": 4, "pruning": "none"}, {"max_depth": 4}),
        "alpha": ({"alpha": 0.004}, {"ccp_alpha": 0.004}),
        "min_gain": ({"min_gain": 0.004, "pruning": "none"}, {"min_impurity_decrease": 0.004}),
        "min_leaf": ({"min_leaf": count // 9, "pruning": "none"}, {"min_samples_leaf": count // 9}),
    }[limit]
    weight = None if limit == "min_leaf" else weight
    model = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(**ours)
    peer = getattr(oracle, type(model).__name__)(**theirs, random_state=0)
    model.fit(X, y, weight), peer.fit(X, y, weight)
    assert model.leaves_ == peer.get_n_leaves()
    np.testing.assert_allclose(answers(model, X + 0.25), answers(peer, X + 0.25), atol=1e-9)


def test_id3_on_numbers_is_the_entropy_tree_of_scikit_learn():
    X, y, weight = few_valued_table(800, 3)
    model = DecisionTreeClassifier(method="id3", max_depth=4, pruning="none").fit(X, y, weight)
    peer = oracle.DecisionTreeClassifier(criterion="entropy", max_depth=4).fit(X, y, weight)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-9)


def test_reduced_error_pruning_finds_the_best_subtree_on_validation_rows():
    X, y, weight = few_valued_table(900, 2)
    rows = Block(X, y.astype(np.int32), weight)
    train, held = rows.take(slice(600)), rows.take(slice(600, None))
    peer = oracle.DecisionTreeClassifier(max_depth=4).fit(*train)
    nodes, reached = peer.tree_, peer.decision_path(held.X).toarray().T

    def fewest_mistakes(at):
        as_leaf = held.weight @ (reached[at] * (held.y != nodes.value[at].argmax()))
        children = nodes.children_left[at], nodes.children_right[at]
        return as_leaf if children[0] < 0 else min(as_leaf, sum(map(fewest_mistakes, children)))

    model = DecisionTreeClassifier(max_depth=4, pruning="reduced_error")
    model.fit_rows(Rows(train, Features.plain(4), held), np.arange(2))
    assert held.weight @ (model.predict(held.X) != held.y) == pytest.approx(fewest_mistakes(0))
    assert model.leaves_ < peer.get_n_leaves()


def test_pre_pruning_stops_before_a_split_that_only_pays_later():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 5, float)
    block = Block(X, (X[:, 0] != X[:, 1]).astype(np.int32), np.ones(20))
    rows = Rows(block, Features.plain(2), block)
    for pruning, leaves in ("pre", 1), ("reduced_error", 4):
        assert (
            DecisionTreeClassifier(pruning=pruning).fit_rows(rows, np.arange(2)).leaves_ == leaves
        )


@pytest.mark.parametrize("method", ["cart", "c45", "id3"])
def test_by_default_noise_is_pruned_away_by_cross_validation(method):
    rng = np.random.default_rng(0)
    X = rng.random((600, 3))
    y = (X[:, 0] > 0.5) ^ (rng.random(600) < 0.15)
    model = DecisionTreeClassifier(method=method).fit(X, y)
    assert model.leaves_ == 2
    assert model.alpha_ > 0
    assert model.clone(alpha=model.alpha_).fit(X, y).leaves_ == 2


def test_rules_merge_ranges_and_name_levels_and_missing_values():
    X = np.array([[1, 0], [2, 0], [3, 0], [np.nan, 0], [1, 1], [1, 2], [1, 3]] * 2)
    y = [0, 4, 3, 3, 100, 0, 100] * 2
    features = Features.plain(2, {1: 4})
    model = DecisionTreeRegressor().fit(X, y, features=features)
    assert set(model.summary(features)["rules"]) == {
        "if x1 in {0, 2} and x0 <= 1.5 then 0 (4 rows)",
        "if x1 in {0, 2} and 1.5 < x0 <= 2.5 then 4 (2 rows)",
        "if x1 in {0, 2} and (x0 > 2.5 or missing) then 3 (4 rows)",
        "if x1 in {1, 3} then 100 (4 rows)",
    }


def test_the_summary_of_a_large_tree_is_small_and_covers_every_row():
    X, y, features = mixed_table(3000)
    summary = DecisionTreeRegressor(pruning="none").fit(X, y, features=features).summary(features)

    def leaves(node):
        return [leaf for branch in node.get("branches", []) for leaf in leaves(branch)] or [node]

    shown = leaves(json.loads(json.dumps(summary, allow_nan=False))["tree"])
    assert len(summary["rules"]) == len(shown) <= 101 < summary["leaves"]
    assert sum(leaf["rows"] for leaf in shown) == 3000
    assert all(leaf["truncated"] for leaf in shown if leaf["rows"] > 9)


def test_alpha_is_refused_with_another_kind_of_pruning():
    with pytest.raises(ParameterError, match="cost_complexity"):
        DecisionTreeRegressor.build({"alpha": 0.1, "pruning": "none"})


@pytest.mark.slow
@pytest.mark.parametrize("name", QUALITY_TABLES)
def test_it_is_within_half_a_point_of_scikit_learn(name):
    X, y, features = public_table(*QUALITY_TABLES[name])
    X, y, *test = held_out(X, y)
    ours = DecisionTreeRegressor() if name == "california_housing" else DecisionTreeClassifier()
    theirs = getattr(oracle, type(ours).__name__)(random_state=0).fit(X, y)
    assert ours.fit(X, y, features=features).score(*test) > theirs.score(*test) - 0.005
