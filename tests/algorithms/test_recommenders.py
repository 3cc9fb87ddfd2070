from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

from algorithms import parallel, stored
from algorithms.errors import DamagedModelError, FitError, ParameterError
from algorithms.metrics.recommendations import ranking_metrics
from algorithms.optimize.objective import gradient_error
from algorithms.recommend import quality, top_k_index
from algorithms.recommend.biased_factors import RatingObjective
from algorithms.recommend.blend import Positives, ScoreTerms
from algorithms.recommend.collaborative import CollaborativeFiltering
from algorithms.recommend.content import ContentBased
from algorithms.recommend.ease import EASE
from algorithms.recommend.events import Events, History, RatingScale
from algorithms.recommend.hybrid import Hybrid
from algorithms.recommend.implicit_als import ImplicitALS
from algorithms.recommend.neighbors import ItemNeighbors
from tests.algorithms.saving import reloaded

every_recommender = pytest.mark.parametrize(
    "kind", [Hybrid, EASE, ImplicitALS, ItemNeighbors, CollaborativeFiltering, ContentBased]
)
ITEMS = 60
GENRES = np.eye(3)[np.arange(ITEMS) % 3]


def genre_ratings(users=150, each=20, seed=0):
    """Users rate random items: 4 or 5 in their own genre of three, otherwise 1 or 2."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(users), each)
    what = rng.random((users, ITEMS)).argsort(axis=1)[:, :each].ravel()
    return Events.of(who, what, np.where(who % 3 == what % 3, 4, 1) + rng.integers(0, 2, len(who)))


def history(items, values):
    return History(np.array(items, np.int32), np.array(values, float))


@every_recommender
def test_users_and_visitors_are_shown_unseen_items_of_the_genre_they_like(kind):
    events = genre_ratings()
    model = kind().fit(events, attributes=GENRES)
    for user in range(12):
        best = model.recommend(user, 5)
        assert (best.items % 3 == user % 3).all()
        assert not set(best.items) & set(events.items[events.users == user])
        assert (np.diff(best.scores) <= 0).all()
    visitor = history([1, 4, 7, 0, 2], [5, 5, 5, 1, 1])
    assert (model.recommend(visitor, 5).items % 3 == 1).all()
    assert (model.similar(2, 5).items % 3 == 2).all()


@every_recommender
def test_a_seed_gives_one_model_on_any_threads_and_it_survives_saving(kind):
    events, validation = genre_ratings(2500), genre_ratings(2500, 2, seed=1)
    states = []
    for threads in (1, 3):
        with parallel.using(threads=threads):
            model = kind(seed=3).fit(events, validation=validation, attributes=GENRES)
        states.append(stored.flatten(model))
    assert states[0][0] == states[1][0]
    np.testing.assert_equal(states[0][1], states[1][1])
    loaded, users, items = reloaded(model), [0, 5, -1, 5], [3, -1, 2, 9]
    for user in (4, history([1, 2], [5, 1])):
        np.testing.assert_equal(loaded.recommend(user), model.recommend(user))
    alone = [loaded.predict([user], [item])[0] for user, item in zip(users, items, strict=True)]
    np.testing.assert_allclose(model.predict(users, items), alone, rtol=1e-6)


@every_recommender
@pytest.mark.parametrize(
    "rows",
    [
        [(0, 0, 3)],
        [(0, 0, 0), (1, 1, 0)],
        [(0, 0, 0), (1, 0, 5), (1, 1, 4)],
        [(0, 0, 4), (0, 1, 4), (1, 0, 4), (3, 2, 4)],
        [(0, 0, 1e12), (0, 1, -1e12), (1, 0, 3e12), (1, 2, 1)],
    ],
    ids=["one event", "all zero", "one user's only rating is 0", "constant", "huge"],
)
def test_degenerate_events_give_finite_answers(kind, rows):
    users, items, ratings = zip(*rows, strict=True)
    events = Events.of(users, items, ratings, np.zeros(len(rows)))
    model = kind().fit(events, attributes=GENRES[:4])
    for user in (0, 1, 99):
        best = model.recommend(user, 10)
        assert len(best.items) == 4 - users.count(user)
        assert np.isfinite(best.scores).all()
    assert np.isfinite(model.predict([0, 1, -1], [0, 3, -1])).all()


@every_recommender
def test_items_added_after_the_fit_can_be_ranked_and_seen(kind):
    model = reloaded(kind().fit(genre_ratings(), attributes=GENRES))
    grown = model.with_items(ITEMS + 70, np.eye(3)[np.arange(ITEMS + 70) % 3])
    everything = grown.recommend(history([0, ITEMS + 1], [5, 5]), 1000).items
    assert sorted(everything) == sorted(set(range(ITEMS + 70)) - {0, ITEMS + 1})
    assert model.item_count == ITEMS


def test_content_ranks_an_item_that_nobody_rated_by_its_attributes():
    model = ContentBased().fit(genre_ratings(), attributes=np.vstack([GENRES, np.eye(3)]))
    for user in range(3):
        ranking = model.recommend(user, 100).items
        assert ranking[ranking >= ITEMS][0] == ITEMS + user
        assert ITEMS + user in ranking[:21]


def test_a_content_rating_is_the_ridge_regression_of_that_users_ratings():
    events, attributes = genre_ratings(), np.random.default_rng(0).normal(size=(ITEMS, 5))
    model = ContentBased(l2=2.0).fit(events, attributes=sparse.csr_array(attributes))
    scaled = (attributes - attributes.mean(axis=0)) / np.sqrt(attributes.var(axis=0).sum())
    # The user's bias has the same penalty here, so it is one more column.
    design, mine, mean = np.c_[scaled, np.ones(ITEMS)], events.users == 7, events.ratings.mean()
    ridge = Ridge(2.0, fit_intercept=False)
    ridge.fit(design[events.items[mine]], events.ratings[mine] - mean)
    expected = (ridge.predict(design) + mean).clip(1, 5)
    np.testing.assert_allclose(model.predict([7] * ITEMS, range(ITEMS)), expected, atol=1e-3)


def test_als_reports_the_dense_cost_and_folds_in_by_the_normal_equations():
    events = replace(genre_ratings(each=7), ratings=None)
    model = ImplicitALS(factors=6, l2=3.0, confidence=8.0, iterations=30).fit(events)
    liked = events.matrix().toarray()
    confidence, users, items = 1 + 8 * liked, model.user_factors_, model.item_factors_
    penalty = 3 * ((users**2).sum() + (items**2).sum())
    cost = ((confidence * (liked - users @ items.T) ** 2).sum() + penalty) / 2
    assert model.cost_curve_[-1] == pytest.approx(cost, rel=1e-4)
    assert (np.diff(model.cost_curve_) < 0).all()
    weighted = items.T * confidence[5]
    exact = items @ np.linalg.solve(weighted @ items + 3 * np.eye(6), weighted @ liked[5])
    folded = model.predict_from(model.history(5), np.arange(ITEMS))
    np.testing.assert_allclose(folded, exact, atol=1e-3)
    np.testing.assert_allclose(users[5] @ items.T, exact, atol=0.02)


def test_neighbours_are_those_of_scikit_learns_cosine():
    events = replace(genre_ratings(each=7), ratings=None)
    model = ItemNeighbors(neighbors=8, shrinkage=0.0).fit(events)
    cosines = cosine_similarity(events.matrix().T) - np.eye(ITEMS)
    for item in range(ITEMS):
        near = model.similar(item, 8)
        np.testing.assert_allclose(near.scores, np.sort(cosines[item])[:-9:-1], rtol=1e-5)
        np.testing.assert_allclose(near.scores, cosines[item, near.items], rtol=1e-5)


def test_the_factorisation_gradient_agrees_with_finite_differences():
    objective = RatingObjective(genre_ratings(6, 5).matrix(), np.array([0.5, 0.5, 2.0]))
    theta = np.random.default_rng(0).normal(size=objective.scales.size)
    assert gradient_error(objective.evaluate, theta) < 1e-6


@pytest.mark.parametrize("solver", ["als", "gradient_descent", "conjugate_gradient", "lbfgs"])
def test_every_solver_reaches_the_minimum_that_the_svd_gives(solver):
    """With all ratings known and no biases, the optimum shrinks each singular value by λ."""
    rng = np.random.default_rng(0)
    ratings = 4 * rng.normal(size=(30, 2)) @ rng.normal(size=(2, 20)) + rng.normal(size=(30, 20))
    users, items = np.indices(ratings.shape).reshape(2, -1)
    model = CollaborativeFiltering(factors=3, l2=15.0, bias_l2=1e9, solver=solver, iterations=600)
    model.fit(Events.of(users, items, ratings.ravel()))
    left, values, right = np.linalg.svd(ratings - ratings.mean(), full_matrices=False)
    shrunk = (values - 15).clip(0)
    best = (left * shrunk) @ right + ratings.mean()
    np.testing.assert_allclose(model.predict(users, items), best.ravel(), atol=0.05)
    cost = ((values - shrunk) ** 2).sum() / 2 + 15 * shrunk.sum()
    assert model.cost_curve_[-1] == pytest.approx(cost, rel=1e-3)


def test_folding_in_a_fitted_users_ratings_gives_their_own_predictions():
    model, items = CollaborativeFiltering(iterations=40).fit(genre_ratings()), np.arange(ITEMS)
    folded = model.predict_from(model.history(3), items)
    np.testing.assert_allclose(folded, model.predict([3] * ITEMS, items), atol=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_skipping_blocks_and_sharing_threads_never_change_the_best_items(seed, monkeypatch):
    monkeypatch.setattr(top_k_index, "_ITEMS_PER_THREAD", 640 if seed % 2 else 64_000)
    rng = np.random.default_rng(seed)
    count, width = rng.integers(1500, 2500), rng.integers(1, 40)
    decay = np.arange(1, count + 1) ** -rng.random()
    vectors = (rng.normal(size=(count, width)) * decay[:, None]).astype(np.float32)
    vectors[-seed - 1 :] = 0
    gain, prior = (rng.random((2, count)) * [np.ones(count), decay]).astype(np.float32)
    index = top_k_index.TopKIndex.of(vectors[: -seed - 1], ScoreTerms(gain, prior))
    for share in (1, 0.5, 0.003):
        user_factors, allowed = rng.normal(size=width).astype(np.float32), rng.random(count) < share
        scores = vectors @ user_factors * gain + prior
        expected = [item for item in np.argsort(-scores) if allowed[item]][:10]
        assert index.search(user_factors, 10, allowed)[0].tolist() == expected


@every_recommender
@pytest.mark.parametrize("recent", [40, 300])
def test_recent_favourites_overtake_old_ones_even_with_a_mistyped_date(kind, recent):
    rng = np.random.default_rng(0)
    times = np.r_[rng.uniform(0, 20, 3 * recent), rng.uniform(90, 100, recent), 1e9]
    items = np.r_[rng.integers(0, 3, 3 * recent), rng.integers(3, 6, recent), 0]
    events = Events.of(np.arange(len(items)), items, np.ones(len(items)), times)
    model = kind().fit(events, attributes=GENRES[:6])
    assert set(model.recommend(-1, 3).items) == {3, 4, 5}


@every_recommender
def test_where_preferences_are_only_noise_the_blend_falls_back_to_popularity(kind):
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(1, ITEMS + 1)

    def noise(count):
        items = rng.choice(ITEMS, count, p=popularity / popularity.sum())
        return Events.of(rng.integers(0, 1000, count), items, rng.integers(1, 6, count))

    model, test = kind().fit(noise(5000), validation=noise(3000), attributes=GENRES), noise(3000)
    popular = quality.measure_popularity(model, test)["ndcg_at_10"]
    assert quality.measure_ranking(model, test)["ndcg_at_10"] > 0.98 * popular
    assert model.clone_for_refit().personal_weight == model.blend_.weight


def test_events_between_training_and_the_test_are_not_counted_as_misses():
    fans = [(user, item) for item in range(15) for user in range(1, 20 - item)]
    model = ItemNeighbors(personal_weight=0).fit(Events.of(*zip((0, 0), *fans, strict=True)))
    between, test = Events.of([0] * 10, range(1, 11)), Events.of([0], [11])
    assert quality.measure_ranking(model, test)["ndcg_at_10"] == 0
    assert quality.measure_ranking(model, test, between)["ndcg_at_10"] == 1


def test_ranking_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, relevant = rng.random((40, 30)), rng.random((40, 30)) < rng.random((40, 1))
    relevant[:, 0], scores[:, 29] = True, -1
    ranked = np.argsort(-scores)[:, :10]
    figures = ranking_metrics(ranked, sparse.csr_array(relevant), 30)
    assert figures["ndcg_at_10"] == pytest.approx(ndcg_score(relevant, scores, k=10))
    recall = np.take_along_axis(relevant, ranked, 1).sum(axis=1) / relevant.sum(axis=1)
    assert figures["recall_at_10"] == pytest.approx(recall.mean())
    assert figures["coverage"] == 29 / 30


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [
        ([1, 2, 3, 4, 5], [3, 4, 5]),
        ([1, 2, 3, 4, 5] * 40 + [55], [3, 4, 5, 55]),
        ([-10, -1, 2, 10], [2, 10]),
        ([0, 0, 1], [1]),
        ([0] * 20 + [1], [1]),
        ([1] * 10 + [2, 3, 400], [1, 2, 3, 400]),
        ([1] * 7 + [2, 2, 3], [1, 2, 3]),
        ([1] * 11 + [2, 3, 4] + [5] * 6, [3, 4, 5]),
    ],
    ids=["stars", "a typo", "signed", "thumbs", "rare clicks", "plays", "baskets", "complaints"],
)
def test_a_rating_is_a_liking_from_the_middle_of_its_scale_and_an_amount_always(ratings, liked):
    events = Events.of(range(len(ratings)), [0] * len(ratings), ratings)
    assert sorted(set(events.ratings[RatingScale.of(events).liked(events.ratings)])) == liked


def purchases(quantities):
    """Each quantity is bought once, by one of 50 users."""
    rows = np.arange(len(quantities))
    return Events.of(rows % 50, rows // 50, quantities)


QUANTITIES = np.repeat(np.arange(1, 13), [400, 200, 100, 60, 40, 30, 20, 15, 12, 11, 10, 10])


@pytest.mark.parametrize("returns", [[-1], [-12], [-1, -2, -1, -6] * 10], ids=len)
def test_returns_do_not_turn_small_purchases_into_dislikes(returns):
    clean, with_returns = (
        ItemNeighbors().fit(purchases(np.r_[QUANTITIES, extra])) for extra in ([], returns)
    )
    assert with_returns.summary()["rating_type"] == "implicit"
    np.testing.assert_array_equal(
        with_returns.scale_.strengths(QUANTITIES), clean.scale_.strengths(QUANTITIES)
    )
    assert not with_returns.scale_.liked(np.array(returns)).any()


@pytest.mark.parametrize("stray", [-1, 0, 7, 9, 55])
def test_one_rating_off_the_scale_does_not_move_its_middle(stray):
    scale = RatingScale.of(purchases([1, 2, 3, 3, 4, 4, 4, 5] * 20 + [stray]))
    assert (scale.low, scale.liked_from, scale.high) == (1, 3, 5)


def test_a_few_events_after_a_quiet_spell_do_not_outweigh_all_others():
    steady, items = np.linspace(0, 30, 1500), np.r_[np.zeros(1500, int), np.ones(12, int)]
    weights = Positives.of(items[:1500], steady, 2).weights(half_life=1)
    assert weights[-51] / weights[-101] == pytest.approx(2, rel=0.01)  # Fifty events are a day.
    # By the calendar, the old events would keep under 1% of the weight at a half-life of a day.
    later = Positives.of(items, np.r_[steady, [40] * 12], 2)
    for half_life, least_share in (1, 0.25), (3, 0.5):
        old, new = later.counts(half_life=half_life)
        assert least_share < old / (old + new) < 1500 / 1512


def test_rating_type_overrules_the_guess():
    even = purchases(list(range(1, 13)) * 20)
    assert ItemNeighbors().fit(even).summary()["liked_from"] == 6.5
    assert ItemNeighbors(rating_type="implicit").fit(even).scale_.liked(even.ratings).all()
    explicit = ItemNeighbors(rating_type="explicit").fit(purchases(QUANTITIES))
    assert explicit.summary()["liked_from"] == 6.5
    with pytest.raises(ParameterError, match="leave out `liked_from`"):
        ItemNeighbors.build({"rating_type": "implicit", "liked_from": 3})


@pytest.mark.parametrize(
    ("first", "more", "liked_from"),
    [(QUANTITIES, [12] * 200, None), ([1, 2, 3, 4] * 20, [5, 6] * 10, 2.5)],
    ids=["amounts", "stars"],
)
def test_a_refit_reads_ratings_as_the_first_fit_did(first, more, liked_from):
    model, everything = ItemNeighbors().fit(purchases(first)), purchases(np.r_[first, more])
    assert model.scale_.liked_from == liked_from
    assert model.clone().fit(everything).scale_.liked_from != liked_from
    assert model.clone_for_refit().fit(everything).scale_.liked_from == liked_from


def test_the_latest_rating_of_a_pair_counts_and_clicks_add_up():
    rated = Events.of([0, 0, 0, 1], [0, 0, 0, 1], [1, 5, 2, 3], times=[1, 9, 3, 0])
    assert ItemNeighbors().fit(rated).history(0).values.tolist() == [5]
    assert ItemNeighbors().fit(replace(rated, ratings=None)).history(0).values.tolist() == [3]


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: Events.of(["ann"], [0]), "Number the users from 0"),
        (lambda: Events.of([0], [0], [np.nan]), "ratings hold NaN"),
        (lambda: Events.of([0], [0, 1]), "one entry for each event"),
        (lambda: ImplicitALS().fit(Events.of([], [])), "no events"),
        (
            lambda: ImplicitALS().fit(genre_ratings()).predict([0, 1], [0]),
            "one entry for each pair",
        ),
        (lambda: CollaborativeFiltering().fit(Events.of([0], [0])), "needs ratings"),
        (lambda: ContentBased().fit(Events.of([0], [0])), "needs `attributes`"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(fit, message):
    with pytest.raises(FitError, match=message):
        fit()


def test_a_model_that_points_outside_its_items_is_not_loaded():
    model = ItemNeighbors().fit(genre_ratings())
    model.neighbors_[0, 0] = ITEMS
    with pytest.raises(DamagedModelError):
        reloaded(model)
