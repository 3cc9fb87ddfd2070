"""Lays a name's feedback log over one version of a recommender.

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

_MAX_CACHED_HISTORIES = 100_000


class _State(NamedTuple):
    """What has been read of the log. It is replaced whole, so that a reader needs no lock."""

    view: RecommenderView
    """The trained recommender with the changes to its items."""
    last_entries: dict[str, int]
    """The position of the last entry of each user who has one."""
    erased: set[str]
    histories: dict[str, tuple[int, History]]
    """Users' histories, each with the position up to which it was read."""


class Overlay:
    """Gives views of a recommender that reflect the log. It is safe to share between threads."""

    def __init__(self, model: RecommendationModel, log: FeedbackLog) -> None:
        self._model = model
        self._log = log
        self._lock = threading.Lock()
        self._state = _State(model.view, {}, set(), {})
        self.position = 0
        """The last entry of the log that the views reflect."""

    def follow(self, end: int) -> None:
        """Take in the log up to the position `end`."""
        with self._lock:
            after, state, log = self.position, self._state, self._log
            if end <= after:
                return
            if after and any(log.read("retraction", after, end)):
                after, state = 0, _State(self._model.view, {}, set(), {})
            # Training does not use up changes to items, so they count from the log's start.
            if changes := [entry.payload for entry in log.read("item", after, end)]:
                state = _with_items(state, changes)
            after = max(after, self._model.feedback_end)
            erasures, rows = log.users("erasure", after, end), log.users("row", after, end)
            state.erased.update(erasures)
            for user in erasures.keys() | rows.keys():
                state.last_entries[user] = max(erasures.get(user, 0), rows.get(user, 0))
                state.histories.pop(user, None)
            self._state, self.position = state, end

    def cached_view(self, users: Iterable[Id | None]) -> RecommenderView | None:
        """Return a view for these users, or None if some of their rows must be fetched first."""
        state = self._state
        histories: dict[Id | None, History] = {}
        for user in users if state.last_entries else ():
            if user is not None and (last := state.last_entries.get(key := str(user))):
                read, history = state.histories.get(key, (0, NO_HISTORY))
                if read < last:
                    return None
                histories[user] = history
        return state.view._replace(histories=histories) if histories else state.view

    def fetch_view(self, users: Iterable[Id | None]) -> RecommenderView:
        """Return a view for these users, after fetching their rows from the database."""
        with self._lock:
            state, end = self._state, self.position
        named = {user: str(user) for user in users if user is not None}
        keys = {user: key for user, key in named.items() if key in state.last_entries}
        columns = self._model.columns
        item, rating = columns.item.name, columns.rating.name if columns.rating else ""
        events: dict[str | None, list[tuple[Any, float | None]]] = defaultdict(list)
        for entry in self._log.rows_of(keys.values(), self._model.feedback_end, end):
            events[entry.user].append((entry.payload.get(item), entry.payload.get(rating)))
        if len(state.histories) > _MAX_CACHED_HISTORIES:
            state.histories.clear()
        histories: dict[Id | None, History] = {}
        for user, key in keys.items():
            trained = NO_HISTORY if key in state.erased else self._model.view.history(user)
            histories[user] = state.view.extended(trained, events[key])
            state.histories[key] = end, histories[user]
        return state.view._replace(histories=histories)

    def offline_view(self, users: Iterable[Id | None], end: int) -> RecommenderView:
        """Return a view that needs no query. It lacks these users' new rows.

        It honours erasures. If entries up to `end` are still unread, any of them may be an
        erasure, so every user is treated as unknown.
        """
        state, unread = self._state, end > max(self.position, self._model.feedback_end)
        histories = {user: NO_HISTORY for user in users if unread or str(user) in state.erased}
        return state.view._replace(histories=histories)

    def whole_model(self) -> RecommendationModel:
        """Return the model with every user's rows folded in, for a job that may ask about any."""
        users = map(self._model.users.read, sorted(self._state.last_entries))
        return self._model.with_view(self.fetch_view(users))


def _with_items(state: _State, changes: list[dict[str, Any]]) -> _State:
    view = state.view
    catalogue = view.catalogue.changed(changes)
    grew = len(catalogue.items) > len(view.catalogue.items)
    if grew or (catalogue.encoders and catalogue.attributes is not view.catalogue.attributes):
        recommender = view.recommender.with_items(len(catalogue.items), catalogue.features())
        view = view._replace(recommender=recommender)
    # A history may have skipped an item that is now known.
    histories = {} if grew else state.histories
    return state._replace(view=view._replace(catalogue=catalogue), histories=histories)
