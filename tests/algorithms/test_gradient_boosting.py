import lightgbm
import numpy as np
import pytest
from scipy.special import expit, softmax

from algorithms import parallel
from algorithms.ensembles.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from algorithms.rows import Block, Rows
from tests.algorithms.tree_tables import QUALITY_TABLES, held_out, mixed_table, public_table


@pytest.mark.parametrize(("classes", "count"), [(0, 2000), (2, 2000), (3, 2000), (0, 20_000)])
def test_it_grows_the_trees_of_lightgbm_when_every_value_has_a_bin(classes, count):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 30, size=(count, 6)).astype(float)
    y = X[:, 0] * X[:, 1] / 30 + X[:, 5] + rng.normal(size=count) * 3
    y = np.digitize(y, [20, 30][: classes - 1]) if classes else y
    X[rng.random(count) < 0.2, 1] = np.nan
    weight = rng.permutation(np.linspace(0.5, 1.5, count))
    settings = {"n_estimators": 5, "num_leaves": 8, "reg_lambda": 2, "min_child_samples": 1}
    ours = (GradientBoostingClassifier if classes else GradientBoostingRegressor)(
        iterations=5, leaves=8, l2=2, min_leaf=1
    ).fit(X, y, weight)
    theirs = (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(
        **settings, verbose=-1, n_jobs=1
    ).fit(X, y, sample_weight=weight)
    found = (
        ours.predict_proba(X)[:, 1 if classes == 2 else slice(None)] if classes else ours.predict(X)
    )
    np.testing.assert_allclose(found, theirs.booster_.predict(X), atol=1e-4)


def test_it_keeps_the_rounds_up_to_the_best_on_validation_rows():
    X, y, features = mixed_table(1200)
    y += np.random.default_rng(1).normal(size=1200)
    rows = Block(X, y, np.ones(1200))
    train, held = rows.take(slice(800)), rows.take(slice(800, None))
    model = GradientBoostingRegressor().fit_rows(Rows(train, features, held))
    curve = model.summary(features)["cost_curve"]
    assert model.stopped_ == "the validation cost stopped falling"
    assert len(curve) == model.iterations_ + model.patience
    assert curve[model.iterations_ - 1] == pytest.approx(
        np.mean((model.predict(held.X) - held.y) ** 2) / 2
    )

    refit = model.clone_for_refit().fit_rows(Rows(train, features))
    np.testing.assert_array_equal(refit.predict(X), model.predict(X))


def test_without_validation_rows_it_chooses_the_round_and_then_uses_every_row():
    X, y, features = mixed_table(600)
    noise = GradientBoostingRegressor().fit(X, np.random.default_rng(5).normal(size=600))
    signal = GradientBoostingRegressor().fit(X, y, features=features)
    assert noise.iterations_ < 15 < 30 < signal.iterations_
    pinned = signal.clone_for_refit().fit(X, y, features=features)
    np.testing.assert_array_equal(pinned.predict(X), signal.predict(X))


def test_it_learns_from_a_handful_of_rows():
    X = np.arange(12.0)[:, None]
    assert GradientBoostingClassifier().fit(X, X > 5).score(X, X > 5) == 1


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_contributions_add_up_to_the_log_odds(edges):
    X, y, features = mixed_table(300)
    model = GradientBoostingClassifier(iterations=9).fit(
        X, np.digitize(y, edges), features=features
    )
    base, contributions, _ = model.explain(X[:9])
    scores = base + contributions.sum(axis=1)
    probabilities = expit(scores) if len(edges) == 1 else softmax(scores, axis=1)
    np.testing.assert_allclose(probabilities, model.predict_proba(X[:9]))


@pytest.mark.parametrize(
    "params", [{}, {"random_splits": True, "leaves": 200}, {"loss": "huber", "row_share": 0.7}]
)
def test_threads_that_share_a_tree_grow_the_same_one(params):
    X = np.random.default_rng(0).normal(size=(30_000, 17))
    y, X[X > 1.5] = X.sum(axis=1), np.nan
    grown = set()
    for threads in 1, 2, 5:
        with parallel.using(threads=threads):
            ensemble = GradientBoostingRegressor(iterations=4, **params).fit(X, y).ensemble_
        grown.add((ensemble.nodes.tobytes(), ensemble.values.tobytes()))
    assert len(grown) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", QUALITY_TABLES)
def test_it_is_within_half_a_point_of_lightgbm(name):
    X, y, features = public_table(*QUALITY_TABLES[name])
    X, y, test_X, test_y = held_out(X, y)
    numeric = name == "california_housing"
    ours = GradientBoostingRegressor() if numeric else GradientBoostingClassifier()
    theirs = (lightgbm.LGBMRegressor if numeric else lightgbm.LGBMClassifier)(verbose=-1, n_jobs=1)
    theirs.fit(X, y, categorical_feature=list(features.levels))
    found = ours.fit(X, y, features=features).score(test_X, test_y)
    assert found > theirs.score(test_X, test_y) - 0.005


def test_a_round_splits_only_on_its_share_of_the_columns_and_all_get_their_turn():
    X = np.random.default_rng(0).random((2000, 4))
    y = X @ [1, 2, 3, 4]

    def columns_used(model):
        return np.count_nonzero(np.abs(model.explain(X[:50]).contributions).sum(axis=0))

    assert columns_used(GradientBoostingRegressor(iterations=1, column_share=0.5).fit(X, y)) == 2
    model = GradientBoostingRegressor(iterations=200, column_share=0.25).fit(X, y)
    assert columns_used(model) == 4
    assert model.score(X, y) > 0.99
