"""Counts who has liked each item in the latest feedback, so that items rise without a training."""

from collections import Counter, OrderedDict
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from algorithms.arrays import Floats
from service.store.feedback import FeedbackLog
from service.tasks.identifiers import Id, Identifiers
from service.tasks.recommendation.model import RecommendationModel

# Only this many of the log's last entries count, which bounds memory and the time to start.
_WINDOW = 100_000
# An unknown id may be a typo, so it joins the catalogue only once this many users have liked it.
_MIN_USERS_TO_JOIN = 3


class RecentLikes:
    """A user counts once for an item, and only while their latest event for it is a like."""

    def __init__(self, model: RecommendationModel) -> None:
        self._model = model
        self._positions: OrderedDict[tuple[str | None, Id], int] = OrderedDict()
        self._counts: Counter[Id] = Counter()

    def follow(self, log: FeedbackLog, after: int, end: int, erased: Collection[str]) -> None:
        """Take in the entries from `after` to `end`, among which these users were erased."""
        model, positions = self._model, self._positions
        for pair in [pair for pair in positions if pair[0] in erased] if erased else ():
            self._forget(pair)
        scale = model.recommender.scale_
        for entry in log.read("row", max(after, end - _WINDOW), end):
            cell, value = model.columns.logged_event(entry.payload)
            # The row was checked against one version, and this one may have ids of another type.
            with suppress(ValueError):
                self._forget(pair := (entry.user, model.catalogue.new_id(cell)))
                if value is None or scale.liked(np.asarray(value)):
                    positions[pair] = entry.position
                    self._counts[pair[1]] += 1
        while positions and positions[oldest := next(iter(positions))] <= end - _WINDOW:
            self._forget(oldest)

    def newcomers(self, items: Identifiers) -> list[Id]:
        """Return the ids that are not among `items`, but which enough users have liked."""
        liked = (item for item, count in self._counts.items() if count >= _MIN_USERS_TO_JOIN)
        return sorted(item for item in liked if items.number(item) < 0)

    def counts(self, items: Identifiers) -> Floats:
        """Return the number of users who have liked each of `items`."""
        # Unknown ids have the number -1, and so fall into the extra place at the end.
        counts = np.zeros(len(items) + 1, np.float32)
        counts[list(map(items.number, self._counts))] = list(self._counts.values())
        return counts[:-1]

    def _forget(self, pair: tuple[str | None, Id]) -> None:
        if self._positions.pop(pair, None):
            self._counts[pair[1]] -= 1
            if not self._counts[pair[1]]:
                del self._counts[pair[1]]
