import pickle

import numpy as np
import pytest
from sklearn import ensemble

from algorithms import memory, parallel
from algorithms.ensembles.forest import RandomForestClassifier, RandomForestRegressor
from algorithms.errors import FitError
from algorithms.features import Features
from tests.algorithms.tree_tables import QUALITY_TABLES, held_out, mixed_table, public_table


def test_the_out_of_bag_score_is_that_of_fresh_rows():
    X, y, features = mixed_table(4000)
    for model, target in (RandomForestRegressor(trees=60), y), (RandomForestClassifier(), y > 0):
        model.fit(X[:2000], target[:2000], features=features)
        fresh = model.score(X[2000:], target[2000:])
        assert model.out_of_bag_score_ == pytest.approx(fresh, abs=0.025)
        assert model.score(X[:2000], target[:2000]) > fresh + 0.04


def test_importances_are_each_columns_share_of_the_variance():
    X = np.random.default_rng(0).random((3000, 3))
    model = RandomForestRegressor(trees=10).fit(X, 2 * X[:, 0] + X[:, 1])
    importances = model.summary(Features.plain(3))["importances"]
    assert importances == pytest.approx({"x0": 0.8, "x1": 0.2, "x2": 0}, abs=0.02)


@pytest.mark.parametrize("classes", [2, 3])
def test_thousands_of_levels_are_used_when_they_matter_and_harmless_when_not(classes):
    rng = np.random.default_rng(0)
    levels, number = rng.integers(2000, size=12_000), rng.random(12_000)
    X, features = np.column_stack([levels, number]), Features.plain(2, {0: 2000})

    def accuracy(truth):
        y = np.where(rng.random(12_000) < 0.2, rng.integers(classes, size=12_000), truth)
        model = RandomForestClassifier(trees=30, min_leaf=5)
        model.fit(X[:10_000], y[:10_000], features=features)
        assert model.out_of_bag_score_ == pytest.approx(
            model.score(X[10_000:], y[10_000:]), abs=0.04
        )
        return np.mean(model.predict(X[10_000:]) == truth[10_000:])

    assert accuracy(rng.integers(classes, size=2000)[levels]) > 0.9
    assert accuracy((number * classes).astype(int)) > 0.98


def test_being_missing_is_learned_as_a_signal():
    X = np.random.default_rng(0).normal(size=(300, 1))
    X[::3] = np.nan
    rows = [[np.nan], [-2], [0.5], [50]]
    for y, expected in (
        (np.isnan(X), [1, 0, 0, 0]),
        (~(X > 0), [1, 1, 0, 0]),
        (~(X < 0), [1, 0, 1, 1]),
    ):
        assert RandomForestClassifier(trees=9).fit(X, y).predict(rows).tolist() == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_a_value_that_was_never_missing_follows_most_rows(sign):
    X = sign * np.arange(100.0)[:, None]
    model = RandomForestRegressor(trees=9).fit(X, abs(X) > 80)
    assert model.predict([[np.nan]]) == 0


def test_weights_count_as_repeated_rows():
    X, y = np.zeros((1000, 1)), np.arange(1000) % 10 == 0
    weighted = RandomForestClassifier().fit(X, y, np.where(y, 3, 1))
    balanced = RandomForestClassifier(class_weight="balanced").fit(X, y)
    assert weighted.predict_proba([[0]])[0, 1] == pytest.approx(0.25, abs=0.01)
    assert balanced.predict_proba([[0]])[0, 1] == pytest.approx(0.5, abs=0.01)
    assert RandomForestClassifier().fit(X, y, ~y).predict_proba([[0]])[0, 1] == 0


def test_threads_and_a_cluster_grow_the_same_forest():
    X, y, features = mixed_table(300)
    shards = []

    def cluster(function, items):
        shards.extend(items)
        return [pickle.loads(pickle.dumps(function(item))) for item in items[::-1]][::-1]

    forests = []
    for settings in {"threads": 1}, {"threads": 3}, {"threads": 1, "cluster": cluster}:
        with parallel.using(**settings):
            forests.append(RandomForestRegressor(trees=25).fit(X, y, features=features).ensemble_)
    assert len(shards) == 25
    assert len({(forest.nodes.tobytes(), forest.values.tobytes()) for forest in forests}) == 1


def test_pure_leaves_share_their_values():
    rng = np.random.default_rng(0)
    model = RandomForestClassifier(trees=5).fit(rng.random((500, 4)), rng.integers(26, size=500))
    assert model.ensemble_.values.shape == (26, 26)


def test_a_forest_too_large_for_memory_is_refused_early(monkeypatch):
    monkeypatch.setattr(memory, "_budget", 2**20)
    with pytest.raises(FitError, match="fewer trees"):
        RandomForestRegressor(trees=10_000).fit(*mixed_table(200)[:2])


@pytest.mark.slow
@pytest.mark.parametrize("name", QUALITY_TABLES)
def test_it_is_within_half_a_point_of_scikit_learn(name):
    X, y, features = public_table(*QUALITY_TABLES[name])
    X, y, *test = held_out(X, y)
    kind = "Regressor" if name == "california_housing" else "Classifier"
    ours = RandomForestRegressor() if kind == "Regressor" else RandomForestClassifier()
    theirs = getattr(ensemble, f"RandomForest{kind}")(random_state=0).fit(X, y)
    assert ours.fit(X, y, features=features).score(*test) > theirs.score(*test) - 0.005
