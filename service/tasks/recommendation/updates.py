"""One version of a recommender, plus its name's feedback log since it was trained.

Following the log only notes which users have new entries. A user's rows are fetched when that
user is next asked for, so the cost does not grow with the log.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from algorithms.recommend.events import NO_HISTORY, History
from service.store.feedback import FeedbackLog
from service.tasks.identifiers import Id
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import RecommenderView

_HISTORIES_KEPT = 100_000


class _State(NamedTuple):
    """Replaced whole when the catalogue changes, so that a reader needs no lock."""

    advisor: RecommenderView
    touched: dict[str, int]
    """The position of each user's last entry."""
    erased: set[str]
    histories: dict[str, tuple[int, History]]
    """Each with the position up to which it was read."""


class Updates:
    """`position` is the last entry that advisors reflect, once `follow` has run. Thread-safe."""

    def __init__(self, model: RecommendationModel, log: FeedbackLog) -> None:
        # It keeps no reference to `model` itself, so that it can be dropped when that is.
        self._trained, self._columns, self._since = model.advisor, model.columns, model.feedback_end
        self.log = log
        self._lock = threading.Lock()
        self._state = _State(self._trained, {}, set(), {})
        self.position: int | None = None

    def follow(self, end: int) -> None:
        """Take in the log up to `end`."""
        with self._lock:
            if self.position is not None and end <= self.position:
                return
            after, state = self.position or 0, self._state
            if after and any(self.log.read("retraction", after, end)):
                after, state = 0, _State(self._trained, {}, set(), {})
            # Training does not use up changes to items, so they count from the log's start.
            if changes := [entry.payload for entry in self.log.read("item", after, end)]:
                state = _with_items(state, changes)
            after = max(after, self._since)
            erasures, rows = (
                self.log.users("erasure", after, end),
                self.log.users("row", after, end),
            )
            state.erased.update(erasures)
            for user in erasures.keys() | rows.keys():
                state.touched[user] = max(erasures.get(user, 0), rows.get(user, 0))
                state.histories.pop(user, None)
            self._state, self.position = state, end

    def ready(self, users: Iterable[Id | None]) -> RecommenderView | None:
        """An advisor for these users, unless some of their rows must be fetched first."""
        state = self._state
        histories: dict[Id | None, History] = {}
        for user in users if state.touched else ():
            if user is not None and (last := state.touched.get(key := str(user))):
                read, history = state.histories.get(key, (0, NO_HISTORY))
                if read < last:
                    return None
                histories[user] = history
        return state.advisor._replace(histories=histories) if histories else state.advisor

    def fetch(self, users: Iterable[Id | None]) -> RecommenderView:
        """An advisor for these users, after a query."""
        with self._lock:
            state, end = self._state, self.position or 0
        keys = {
            user: str(user) for user in users if user is not None and str(user) in state.touched
        }
        events: dict[str | None, list[tuple[Any, float | None]]] = defaultdict(list)
        item, rating = self._columns.item.name, self._columns.rating and self._columns.rating.name
        for entry in self.log.rows_of(keys.values(), self._since, end):
            events[entry.user].append((entry.payload.get(item), entry.payload.get(rating or "")))
        if len(state.histories) > _HISTORIES_KEPT:
            state.histories.clear()
        histories: dict[Id | None, History] = {}
        for user, key in keys.items():
            histories[user] = state.advisor.extended(
                self._trained_history(state, user), events[key]
            )
            state.histories[key] = end, histories[user]
        return state.advisor._replace(histories=histories)

    def without_rows(self, users: Iterable[Id | None]) -> RecommenderView:
        """An advisor that needs no query. It lacks these users' new rows, but honours erasures."""
        state = self._state
        histories = {user: NO_HISTORY for user in users if str(user) in state.erased}
        return state.advisor._replace(histories=histories)

    def newcomers(self) -> list[Id]:
        """The users who are in the log but were not in training."""
        users = self._trained.users
        ids = (users.read(key) for key in sorted(self._state.touched))
        return [user for user in ids if user is not None and users.number(user) < 0]

    def _trained_history(self, state: _State, user: Id) -> History:
        if str(user) in state.erased:
            return NO_HISTORY
        return self._trained.recommender.history(self._trained.users.number(user))


def _with_items(state: _State, changes: list[dict[str, Any]]) -> _State:
    advisor = state.advisor
    catalogue = advisor.catalogue.changed(changes)
    grew = len(catalogue.items) > len(advisor.catalogue.items)
    if grew or (catalogue.codings and catalogue.attributes is not advisor.catalogue.attributes):
        recommender = advisor.recommender.with_items(len(catalogue.items), catalogue.features())
        advisor = advisor._replace(recommender=recommender)
    # A history may have skipped an item that is now known.
    histories = {} if grew else state.histories
    return state._replace(advisor=advisor._replace(catalogue=catalogue), histories=histories)
