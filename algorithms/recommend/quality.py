"""Measures a fitted recommender, and its popularity baseline, on held-out events."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.metrics.accumulators import Metrics, RegressionAccumulator
from algorithms.metrics.recommendations import ranking_metrics
from algorithms.recommend.base import Recommender
from algorithms.recommend.blend import LIST_LENGTH
from algorithms.recommend.events import Events, History
from algorithms.recommend.ground_truth import GroundTruth


def measure_ranking(
    recommender: Recommender,
    events: Events,
    earlier: Events | None = None,
    histories: dict[int, History] | None = None,
) -> Metrics:
    """Compute NDCG, recall and coverage at 10 for the rankings that `recommend` gives.

    `earlier` events, such as the validation events that come before a test set, are added to their
    users' histories. Otherwise a model that ranked their items highly would be charged with misses
    for it. `histories` replaces what the fit saw of some users.
    """

    def top_items(user: int | History, include_seen: bool) -> Ints:
        if histories and not isinstance(user, History):
            user = histories.get(user, user)
        return recommender.recommend(user, LIST_LENGTH, include_seen=include_seen).items

    return _measure(recommender, events, earlier, top_items)


def measure_popularity(
    recommender: Recommender, events: Events, earlier: Events | None = None
) -> Metrics:
    """Compute the same metrics for showing everyone the popular items that they have not seen."""

    def top_items(user: int | History, include_seen: bool) -> Ints:
        allowed = np.ones(recommender.item_count, bool)
        allowed[recommender.history(user).items] = include_seen
        return recommender.popular(LIST_LENGTH, allowed).items

    return _measure(recommender, events, earlier, top_items)


def rating_errors(ratings: Floats, predicted: Floats | float) -> Metrics:
    """Compute the RMSE and the MAE of predicted ratings."""
    metrics = RegressionAccumulator.of(ratings, predicted).metrics() if len(ratings) else {}
    return {name: metrics.get(name) for name in ("rmse", "mae")}


def _measure(
    recommender: Recommender,
    events: Events,
    earlier: Events | None,
    top_items: Callable[[int | History, bool], Ints],
) -> Metrics:
    truth = GroundTruth.of(events, recommender.seen_, recommender.scale_)
    users: list[int | History] = truth.users.tolist()
    if earlier and not truth.is_training:
        earlier = earlier.take(earlier.items < recommender.item_count)
        earlier = earlier.take(~earlier.among(recommender.seen_) & ~earlier.among(events.matrix()))
        added = earlier.matrix(summed=recommender.scale_.is_implicit)
        order = earlier.order()
        for position, user in enumerate(truth.users.tolist()):
            if len((new_events := History.of(added, user, order)).items):
                users[position] = recommender.scale_.extended(
                    recommender.history(user), *new_events
                )
    lists = np.full((len(users), LIST_LENGTH), -1, np.int32)
    for row, user_or_history in zip(lists, users, strict=True):
        items = top_items(user_or_history, truth.is_training)
        row[: len(items)] = items
    return ranking_metrics(lists, truth.relevant, recommender.item_count)
