import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from algorithms.anomaly.ensemble import AnomalyEnsemble
from algorithms.errors import FitError, ParameterError
from algorithms.features import Features, Kind
from algorithms.stored import flatten


def normal(count, width, seed=0):
    return np.random.default_rng([seed, count]).normal(size=(count, width))


def test_a_value_ten_deviations_out_in_one_of_many_columns_is_caught_and_blamed():
    model, rows = AnomalyEnsemble().fit(normal(2000, 40)), normal(40, 40)
    np.fill_diagonal(rows, 10 * (-1) ** np.arange(40))
    base, parts, _ = model.explain(rows)
    assert (model.scores(rows) > 3).all()
    np.testing.assert_array_equal(parts[:, :, 0].argmax(axis=1), np.arange(40))
    np.testing.assert_allclose(base + parts.sum(axis=(1, 2)), model.scores(rows))
    assert np.abs(model.expected(rows).diagonal()).max() < 1.5


@pytest.mark.parametrize("share", [0.01, 0.1])
def test_small_wide_tables_flag_their_share_of_new_rows_although_they_are_memorised(share):
    models = [AnomalyEnsemble().fit(np.exp(normal(300, 20, seed))) for seed in range(12)]
    new = np.exp(normal(2000, 20))
    flagged = [model.scores(new) > model.threshold_for(share) for model in models]
    assert np.mean(flagged) == pytest.approx(share, rel=0.35)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_broken_relation_is_caught_and_the_regression_is_expected(missing):
    X = normal(3000, 6)
    X[:, 2] = 100 + X[:, 0] + X[:, 1] + 0.1 * X[:, 2]
    X[:, 3:][np.random.default_rng(0).random((3000, 3)) < missing] = np.nan
    rows = np.array([[1, 0, 101, 0, 0, 0], [1, np.nan, 102, 0, 0, 0], [1, 0, 99.5, 0, np.nan, 0]])
    model = AnomalyEnsemble().fit(X)
    assert (model.scores(rows) > 2).tolist() == [False, False, True]
    np.testing.assert_allclose(model.expected(rows)[2, :3], [-0.5, -1.5, 101], atol=0.3)


def test_a_row_between_two_groups_is_far_from_its_neighbours():
    X = normal(2000, 8) + np.where(np.arange(2000) % 2, 6, -6)[:, None]
    between, inside = AnomalyEnsemble().fit(X).scores(np.array([[0.0] * 8, [6.0] * 8]))
    assert between > 2 > inside


def test_a_small_remote_group_is_judged_by_its_own_habits_despite_wild_rows():
    def table(count):
        X, is_small = normal(count, 4), np.arange(count) % 40 == 0
        X[is_small] = 1000 + 10 * X[is_small]
        return np.column_stack([is_small, X])

    X, new = table(4000), table(20_000)
    X[1::400, 1] = 1e12
    model = AnomalyEnsemble().fit(X, features=Features.plain(5, {0: 2}))
    assert (model.scores(new[new[:, 0] == 1]) > 2).mean() < 0.04
    swapped = np.array([[1.0, 0, 0, 0, 0], [0, 1000, 1000, 1000, 1000], [0, 10, 0, 0, 0]])
    assert (model.scores(swapped) > 2).all()


def test_a_number_named_as_context_sets_what_is_normal():
    hours = np.arange(3000) % 24
    X = np.column_stack([hours, 10 * (hours % 2) + normal(3000, 1)[:, 0]])
    model, rows = AnomalyEnsemble(context=("x0",)).fit(X), np.array([[7.0, 10], [7, 0]])
    assert (model.scores(rows) > 2).tolist() == [False, True]
    assert model.expected(rows)[1] == pytest.approx([7, 10], abs=0.5)
    with pytest.raises(ParameterError, match="'hour', which is not an input"):
        AnomalyEnsemble(context=("hour",)).fit(X)


def test_in_place_of_an_unknown_category_the_one_that_suits_the_numbers_is_expected():
    roles = np.arange(3000) % 5 // 2
    X = np.column_stack([roles, 50 * roles + normal(3000, 1)[:, 0]])
    model = AnomalyEnsemble().fit(X, features=Features.plain(2, {0: 3}))
    rows = np.array([[np.nan, 0], [np.nan, 50], [np.nan, 100]])
    assert model.expected(rows)[:, 0].tolist() == [0, 1, 2]


def test_a_new_pair_of_known_categories_is_not_flagged_for_lacking_a_centre():
    def table(pairs):
        effects = 50 * normal(1600, 1)[40 * pairs[:, 0] + pairs[:, 1]]
        return np.column_stack([pairs, effects + normal(len(pairs), 1)])

    pairs = np.random.default_rng(0).permutation(np.indices((40, 40)).reshape(2, -1).T)
    known, new = table(np.tile(pairs[:600], (15, 1))), table(pairs[600:])
    model = AnomalyEnsemble().fit(known, features=Features.plain(3, {0: 40, 1: 40}))
    assert (model.scores(new) > 2).mean() < 0.05
    assert (model.scores(known + np.array([0, 0, 20])) > 2).mean() > 0.9


def test_a_relation_is_kept_although_a_twentieth_of_the_training_rows_break_it():
    def table(count, seed):
        X = normal(count, 6, seed)
        X[:, 1:] = X[:, :1] + 0.2 * X[:, 1:]
        X[::20] = normal(count // 20, 6, seed)
        return X

    scores = AnomalyEnsemble().fit(table(2000, 0)).scores(table(2000, 1))
    assert roc_auc_score(np.arange(2000) % 20 == 0, scores) > 0.99


def test_no_training_row_can_be_read_from_the_model():
    X = np.column_stack([np.arange(400) % 300, normal(400, 3)])
    X[:5, 1:] *= 50
    model = AnomalyEnsemble().fit(X, features=Features.plain(4, {0: 300}))
    context = model.context_
    deviations, centres, _ = context.standardise(X, context.cells(X))
    stored = np.concatenate([array.ravel() for array in flatten(model)[1].values()])
    for form in (X[:, 1:], 2 * np.arcsinh(deviations / 2)):
        is_stored = np.isclose(form[:, :, None], stored[stored != 0], 1e-9, 0).any(axis=2)
        assert not is_stored.any()
    assert len(np.unique(centres, axis=0)) == 1
    assert (model.profile_.shares >= 5 / 400).all()


def test_a_table_with_no_numbers_still_gets_scores():
    X = np.random.default_rng(0).integers(0, 3, (600, 3)).astype(float)
    X[:, 1], features = X[:, 0], Features.plain(3, dict.fromkeys(range(3), 3))
    rows = np.array([[1.0, 1, 0], [1, 2, 0]])
    usual, unseen = AnomalyEnsemble().fit(X, features=features).scores(rows)
    assert usual < 2 < unseen
    features = Features.plain(3)
    features.kinds[:] = Kind.COUNT
    model = AnomalyEnsemble().fit(X, features=features)
    usual, repeated = model.scores(np.array([[1.0, 1, 1], [1, 9, 1]]))
    assert usual < 2 < repeated


def test_rows_of_no_weight_are_not_learned_and_too_few_rows_are_refused():
    X, is_far = normal(1000, 2), np.arange(1000) % 2
    model = AnomalyEnsemble().fit(X + 20 * is_far[:, None], sample_weight=1 - is_far)
    assert model.scores(np.array([[20.0, 20]])) > 3
    with pytest.raises(FitError, match="too few"):
        AnomalyEnsemble().fit(X[:9])
