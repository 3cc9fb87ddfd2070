"""Lays a name's feedback log over one version of a recommender.

Following the log notes which users have new entries, and counts the likes among its latest ones.
A user's rows are fetched when that user is next asked for, so the cost does not grow with the log.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from algorithms.recommend.events import NO_HISTORY, History
from service.feedback.recent_likes import RecentLikes
from service.store.feedback import FeedbackLog
from service.tasks.identifiers import Id
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import RecommenderView

_MAX_CACHED_HISTORIES = 100_000


class _State(NamedTuple):
    """What has been read of the log. It is replaced whole, so that a reader needs no lock."""

    edited: RecommenderView
    """The trained recommender with the changes to its items."""
    grown: RecommenderView
    """`edited` with the `newcomers`, which are items that only their likes have brought."""
    newcomers: list[Id]
    view: RecommenderView
    """`grown` with the recent likes counted. This is the one that answers."""
    likes: RecentLikes
    last_entries: dict[str, int]
    """The position of the last entry of each user who has one."""
    erased: set[str]
    histories: dict[str, tuple[int, History]]
    """Users' histories, each with the position up to which it was read."""

    @classmethod
    def unread(cls, model: RecommendationModel) -> "_State":
        return cls(model.view, model.view, [], model.view, RecentLikes(model), {}, set(), {})


class Overlay:
    """Gives views of a recommender that reflect the log. It is safe to share between threads."""

    def __init__(self, model: RecommendationModel, log: FeedbackLog) -> None:
        self._model = model
        self._log = log
        self._lock = threading.Lock()
        self._state = _State.unread(model)
        self.position = 0
        """The last entry of the log that the views reflect."""

    def follow(self, end: int) -> None:
        """Take in the log up to the position `end`."""
        with self._lock:
            after, state, log = self.position, self._state, self._log
            if end <= after:
                return
            if after and any(log.read("retraction", after, end)):
                after, state = 0, _State.unread(self._model)
            # Training does not use up changes to items, so they count from the log's start.
            changes = [entry.payload for entry in log.read("item", after, end)]
            after = max(after, self._model.feedback_end)
            erasures, rows = log.users("erasure", after, end), log.users("row", after, end)
            if self._model.recommender.blend_.new_like_weight and (erasures or rows):
                state.likes.follow(log, after, end, erasures)
            state = _with_new_views(state, changes)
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
        events: dict[str | None, list[tuple[Any, float | None]]] = defaultdict(list)
        for entry in self._log.rows_of(keys.values(), self._model.feedback_end, end):
            events[entry.user].append(self._model.columns.logged_event(entry.payload))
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
        """Return the model updated with all users' feedback, since a job may ask about anyone."""
        users = map(self._model.users.read, sorted(self._state.last_entries))
        return self._model.with_view(self.fetch_view(users))

    def with_item_changes(self) -> RecommendationModel:
        """Return the model with the changes to its items, and with none of its users' new rows."""
        return self._model.with_view(self._state.edited)


def _with_new_views(state: _State, changes: list[dict[str, Any]]) -> _State:
    """Bring the views up to date with these changes to items, and with the recent likes."""
    edited, grown, histories = _changed(state.edited, changes), state.grown, state.histories
    newcomers = state.likes.newcomers(edited.catalogue.items)
    if changes or newcomers != state.newcomers:
        grown = _changed(edited, [{"item": item, "attributes": {}} for item in newcomers])
    if newcomers != state.newcomers or edited.catalogue.items is not state.edited.catalogue.items:
        histories = {}  # A history may have skipped an item that is now known.
    likes = state.likes.counts(grown.catalogue.items)
    view = grown._replace(recommender=grown.recommender.with_likes(likes)) if likes.any() else grown
    return state._replace(
        edited=edited, grown=grown, newcomers=newcomers, view=view, histories=histories
    )


def _changed(view: RecommenderView, changes: list[dict[str, Any]]) -> RecommenderView:
    if not changes:
        return view
    catalogue, recommender = view.catalogue.changed(changes), view.recommender
    grew = len(catalogue.items) > len(view.catalogue.items)
    if grew or (catalogue.encoders and catalogue.attributes is not view.catalogue.attributes):
        recommender = recommender.with_items(len(catalogue.items), catalogue.features())
        # One ranking fills the caches that the copies for new likes will share.
        recommender.recommend(0, 1)
    return view._replace(recommender=recommender, catalogue=catalogue)
