"""The default recommender, and the members that only it and their own names use."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from algorithms import memory
from algorithms.errors import DamagedModelError, ParameterError
from algorithms.recommend import hybrid, quality
from algorithms.recommend.blend import Blend
from algorithms.recommend.ease import EASE
from algorithms.recommend.events import Events, History
from algorithms.recommend.hybrid import Hybrid
from algorithms.recommend.mixture_search import Mixture, MixtureSearch
from algorithms.recommend.sequential import Sequential
from tests.algorithms.saving import reloaded


def liking(*items):
    return History(np.array(items, np.int32), np.ones(len(items)))


def clicks(users=200, items=12):
    had = np.random.default_rng(0).random((users, items)) < np.linspace(0.6, 0.1, items)
    return had.astype(float), Events.of(*np.nonzero(had))


def walks(users=300, steps=8, items=40):
    """Each user walks round a ring of items. Only the times give the order of the rows."""
    rng = np.random.default_rng(0)
    who, step = np.divmod(rng.permutation(users * steps), steps)
    return Events.of(who, (rng.integers(items, size=users)[who] + step) % items, times=step)


@pytest.mark.parametrize(("pairs", "discount"), [(0, 0), (9, 0), (9, 0.5)])
def test_ease_is_a_ridge_regression_of_each_item_on_the_inputs_that_lack_it(pairs, discount):
    had, events = clicks()
    model = reloaded(EASE(l2=4.0, pairs=pairs, user_discount=discount).fit(events))
    first, second = model.pairs_
    counts = np.sort((had.T @ had)[np.triu_indices(12, 1)])[::-1]
    np.testing.assert_array_equal((had[:, first] * had[:, second]).sum(axis=0), counts[:pairs])
    # Shrinking a column by √10 is the same as penalising its weight ten times as much.
    inputs = np.c_[had, had[:, first] * had[:, second] / np.sqrt(10)]
    users = np.flatnonzero(had.any(axis=1))[:20]
    weights = had.sum(axis=1).clip(1) ** -discount
    weights *= had.sum() / (weights @ had).sum()
    for item in range(12):
        others = inputs[:, np.r_[np.arange(12) != item, (first != item) & (second != item)]]
        ridge = Ridge(4.0, fit_intercept=False).fit(others, had[:, item], weights)
        expected = ridge.predict(others[users])
        found = model.predict(users, [item] * 20) * np.sqrt(had[users].sum(axis=1))
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_ease_gives_cosines_to_the_items_past_those_that_fit_in_memory(monkeypatch):
    had, events = clicks(users=100, items=60)
    monkeypatch.setattr(memory, "_budget", 120_000)
    model = EASE(l2=0.01, neighbors=60).fit(events)
    rarest = int(had.sum(axis=0).argmin())
    assert model.summary()["max_items"] < 60
    near = model.similar(rarest, 5)
    np.testing.assert_allclose(near.scores, cosine_similarity(had.T)[rarest, near.items], rtol=1e-2)
    with pytest.raises(memory.NoRoomError, match="max_items"):
        EASE(pairs=1000).fit(events)


def test_sequential_scores_are_decayed_counts_of_what_follows():
    rng = np.random.default_rng(0)
    sequences = [rng.permutation(9)[:6] for _ in range(40)]
    follows, counts = np.zeros((9, 9)), np.bincount(np.concatenate(sequences))
    for items in sequences:
        for start, stop in zip(*np.triu_indices(6, 1), strict=True):
            follows[items[start], items[stop]] += (stop - start <= 3) / (stop - start)
    weights = follows / np.sqrt(counts + 2)[:, None]
    weights /= weights.max()
    events = Events.of(np.arange(240) // 6, np.concatenate(sequences), times=np.arange(240))
    model = Sequential(window=3, decay=0.5, shrinkage=2.0).fit(events.take(rng.permutation(240)))
    found = model.predict_from(liking(4, 2), np.arange(9))
    np.testing.assert_allclose(found, weights[2] + 0.5 * weights[4], rtol=1e-5)
    assert reloaded(model).history(7).items.tolist() == sequences[7].tolist()
    assert model.scale_.extended(liking(4, 2), [4], [None]).items.tolist() == [2, 4]


def test_the_hybrid_learns_that_order_matters_and_a_refit_keeps_its_choices():
    events = walks()
    train, validation = events.take(events.times < 7), events.take(events.times == 7)
    model = Hybrid().fit(train, validation=validation)
    assert quality.measure_ranking(model, validation)["ndcg_at_10"] > 0.95
    refitted = reloaded(model.clone_for_refit().fit(events))
    assert refitted.summary() == model.summary()
    assert refitted.recommend(liking(20, 5, 6), 1).items.tolist() == [7]
    assert refitted.recommend(liking(5, 19, 20), 1).items.tolist() == [21]


def test_the_search_takes_a_clear_gain_but_not_one_that_could_be_chance():
    """Each of 400 users likes the first of 30 items, which only some variants rank first."""

    def right_for(users):
        affinities = np.tile(np.arange(30, dtype=np.float32), (400, 1))
        affinities[users, 0] = 99
        return affinities

    variants = [right_for(slice(0, 200)), right_for(slice(50, 260)), right_for(slice(50, 290))]
    items, counts = np.tile(np.arange(30), (400, 1)), np.ones(30, np.float32)
    by_model = {("ease", at): one for at, one in enumerate(variants)}
    search = MixtureSearch(items, by_model, items < 0, (items == 0) * 1.0)
    blend = Blend(weight=1.0, affinity_scale=1.0, counts=counts, recent_counts=counts)
    start, lucky, better = (Mixture({"ease": at}, {"ease": 1.0}, blend) for at in range(3))
    assert [search.total_ndcg(one) for one in (start, lucky, better)] == [200, 210, 240]
    assert search.best(start, [lambda _: [lucky]]) is start
    assert search.best(start, [lambda _: [lucky, better]]) is better


@pytest.mark.parametrize(
    "weights", [{"ease": 1, "implicit_als": 2, "sequential": 0.5}, {"ease": 1}, {"implicit_als": 1}]
)
def test_the_hybrids_ranking_is_the_order_of_its_blended_predictions(weights):
    model = Hybrid(weights=weights).fit(walks(items=700))
    np.testing.assert_allclose(
        model.recommend(5).scores, model.recommend(model.history(5)).scores, rtol=0.05
    )
    gain, prior = model.blend_.terms()
    for history in (liking(3, 4), liking(600, 20, 21)):
        scores = model.predict_from(history, np.arange(len(gain))) * gain + prior
        scores[history.items] = -np.inf
        best = model.recommend(history)
        np.testing.assert_allclose(best.scores, np.sort(scores)[:-11:-1], rtol=1e-4)
        np.testing.assert_allclose(best.scores, scores[best.items], rtol=1e-4)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"weights": {"ease": 0}}, "above 0"),
        ({"weights": {"eas": 1}}, "weights"),
        ({"member_params": {"ease": {"half_life": 3}}}, "not inside"),
        ({"weights": {"ease": 1}, "member_params": {"sequential": {}}}, "leaves out"),
    ],
)
def test_a_parameter_that_the_hybrid_would_ignore_is_refused(params, cause):
    with pytest.raises(ParameterError, match=cause):
        Hybrid.build(params)


def test_a_large_catalogue_gets_shorter_lists(monkeypatch):
    monkeypatch.setattr(hybrid, "_MAX_ITEMS_FOR_LONG_LISTS", 30)
    monkeypatch.setattr(hybrid, "_MAX_LIST_ENTRIES", 40 * 12)
    model = Hybrid().fit(walks())
    assert [model.members_[name].neighbors_.shape[1] for name in ("ease", "sequential")] == [12, 12]


def test_a_member_that_points_outside_its_items_is_not_loaded():
    model = Hybrid(member_params={"ease": {"pairs": 3}}).fit(clicks()[1])
    model.members_["ease"].pair_neighbors_[0, 0] = 12
    with pytest.raises(DamagedModelError):
        reloaded(model)
