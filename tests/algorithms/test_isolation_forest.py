import numpy as np
import pytest
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

from algorithms.anomaly.isolation_forest import IsolationForest
from algorithms.features import Features
from tests.algorithms.tree_tables import held_out, mixed_table, public_table


def test_inside_the_usual_range_scores_are_those_of_scikit_learn():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    inside = X[abs(X).max(axis=1) < 2.3]
    ours = IsolationForest(trees=400).fit(X).score_samples(inside)
    theirs = ensemble.IsolationForest(n_estimators=400, random_state=0).fit(X).score_samples(inside)
    assert abs(ours - theirs).mean() < 0.008


@pytest.mark.parametrize("duplicates", [20, 1000, 20_000])
@pytest.mark.parametrize("far", [50, -50])
@pytest.mark.parametrize("seen", [True, False])
def test_a_far_point_outscores_the_near_neighbour_of_many_duplicates(duplicates, far, seen):
    points = np.array([[1, 1], [1.01, 1.01], [far, far]])
    X = np.repeat(points, [duplicates, seen, seen], axis=0)
    for seed in range(3):
        usual, near, distant = IsolationForest(seed=seed).fit(X).scores(points)
        assert usual < near < distant


@pytest.mark.parametrize("constant", [7.0, np.nan])
def test_a_new_value_in_a_column_that_never_varied_is_the_strangest_thing(constant):
    X = np.random.default_rng(0).normal(size=(500, 4))
    X[:, 2] = constant
    model, row = IsolationForest().fit(X), np.array([[0, 0, 7.5, 0]])
    assert model.scores(row) > model.scores(X).max()
    assert model.explain(row).contributions.argmax() == 2
    assert model.summary(Features.plain(4))["constant_columns"] == ["x2"]


def test_rare_and_unseen_levels_are_strange_wherever_their_codes_lie():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice(3, 2000, p=[0.5, 0.01, 0.49]), rng.normal(size=2000)])
    model = IsolationForest().fit(X, features=Features.plain(2, {0: 3}))
    first, rare, last, unseen = model.scores(np.array([[0, 0], [1, 0], [2, 0], [np.nan, 0]]))
    assert max(first, last) + 0.1 < rare < unseen


def test_a_missing_number_is_not_strange_by_itself():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    model = IsolationForest().fit(X)
    assert model.scores(np.array([[np.nan, 0, 0]])) < np.median(model.scores(X))


def test_contributions_add_up_to_the_score_and_name_the_strange_column():
    X, _, features = mixed_table(500)
    model, rows = IsolationForest().fit(X, features=features), X[:6].copy()
    rows[:3, 0], rows[3:, 2] = 6, -6
    base, contributions, _ = model.explain(rows)
    np.testing.assert_allclose(base + contributions.sum(axis=(1, 2)), model.scores(rows))
    assert contributions[:, :, 0].argmax(axis=1).tolist() == [0, 0, 0, 2, 2, 2]


def test_absurd_values_get_finite_scores():
    X = np.array([[-1e308, 0], [1e308, 0], [0, 0], [np.inf, 0]])
    assert np.isfinite(IsolationForest().fit(X).scores(X[:, ::-1].copy())).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["thyroid", "annthyroid", "mammography", "shuttle"])
def test_it_ranks_anomalies_as_well_as_scikit_learn(name):
    X, _, test_X, test_y = held_out(*public_table(f"anomaly_{name}.csv.gz", "is_anomaly")[:2])

    def mean_area(models):
        return np.mean([roc_auc_score(test_y, -m.fit(X).score_samples(test_X)) for m in models])

    ours = mean_area(IsolationForest(seed=seed) for seed in range(8))
    assert ours > mean_area(ensemble.IsolationForest(random_state=s) for s in range(8)) - 0.01
