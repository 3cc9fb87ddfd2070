"""A fitted recommender's metrics on held-out events, and those of popularity alone."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.metrics.accumulators import Metrics, RegressionAccumulator
from algorithms.metrics.recommendations import ranking_metrics
from algorithms.recommend.base import Recommender
from algorithms.recommend.blend import LIST_LENGTH
from algorithms.recommend.events import Events, History
from algorithms.recommend.held_out import HeldOut


def measure_ranking(
    recommender: Recommender,
    events: Events,
    earlier: Events | None = None,
    histories: dict[int, History] | None = None,
) -> Metrics:
    """NDCG, recall and coverage at 10 of the lists that `recommend` gives.

    `earlier` events, such as the validation ones before a test, join their users' histories.
    Otherwise the better a model found them, the more of its list would count as misses.
    `histories` replaces what the fit saw of some users.
    """

    def shown(user: int | History, include_seen: bool) -> Ints:
        if histories and not isinstance(user, History):
            user = histories.get(user, user)
        return recommender.recommend(user, LIST_LENGTH, include_seen=include_seen).items

    return _measure(recommender, events, earlier, shown)


def measure_popularity(
    recommender: Recommender, events: Events, earlier: Events | None = None
) -> Metrics:
    """The same figures when everyone is shown the popular items that they have not seen."""

    def shown(user: int | History, include_seen: bool) -> Ints:
        allowed = np.ones(recommender.item_count, bool)
        allowed[recommender.history(user).items] = include_seen
        return recommender.popular(LIST_LENGTH, allowed).items

    return _measure(recommender, events, earlier, shown)


def rating_errors(ratings: Floats, predicted: Floats | float) -> Metrics:
    """RMSE and MAE."""
    metrics = RegressionAccumulator.of(ratings, predicted).metrics() if len(ratings) else {}
    return {name: metrics.get(name) for name in ("rmse", "mae")}


def _measure(
    recommender: Recommender,
    events: Events,
    earlier: Events | None,
    shown: Callable[[int | History, bool], Ints],
) -> Metrics:
    held_out = HeldOut.of(events, recommender.seen_, recommender.scale_)
    users: list[int | History] = held_out.users.tolist()
    if earlier and not held_out.fitted:
        earlier = earlier.take(earlier.items < recommender.item_count)
        earlier = earlier.take(~earlier.among(recommender.seen_) & ~earlier.among(events.matrix()))
        added = earlier.matrix(summed=recommender.scale_.holds_amounts)
        for place, user in enumerate(held_out.users.tolist()):
            if len((more := History.of(added, user)).items):
                users[place] = recommender.scale_.extended(recommender.history(user), *more)
    lists = np.full((len(users), LIST_LENGTH), -1, np.int32)
    for row, who in zip(lists, users, strict=True):
        items = shown(who, held_out.fitted)
        row[: len(items)] = items
    return ranking_metrics(lists, held_out.relevant, recommender.item_count)
