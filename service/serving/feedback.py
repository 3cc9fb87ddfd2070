"""Takes feedback in, and keeps this process's recommenders up to date with it."""

import asyncio
import threading
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

from service.errors import InvalidError, NotFoundError, UnavailableError
from service.feedback.overlay import Overlay as Updates
from service.serving.registry import Registry, Served
from service.store import feedback
from service.store.feedback import FeedbackLog, Span
from service.store.idempotency import IdempotencyRecord
from service.store.store import Store
from service.tables.cells import Cells
from service.tables.schema import Column
from service.tasks.feedback import payloads, training_values
from service.tasks.identifiers import Id
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import RecommenderView, read_ids
from service.training.planning import table_info

Applied = Literal["now", "soon", "next_training"]


def recommender_of(served: Served) -> RecommendationModel:
    """The served model, if it recommends."""
    if not isinstance(model := served.model, RecommendationModel):
        raise InvalidError(
            f"{served.ref} is a {model.task} model, but this needs a recommender: "
            "ask it with /predict, or train one on a table of users and items."
        )
    return model


class Feedback:
    """One a process. Methods that are not `async` block."""

    def __init__(self, store: Store, registry: Registry) -> None:
        self._store = store
        # An entry goes when the registry lets go of its model.
        self._updates: WeakKeyDictionary[RecommendationModel, Updates] = WeakKeyDictionary()
        self._lock = threading.Lock()
        store.changes.subscribe(feedback.TOPIC, self._follow)

    def add_rows(
        self,
        served: Served,
        rows: list[dict[str, Any]],
        idempotency_record: IdempotencyRecord | None,
    ) -> tuple[Span, Applied]:
        """Check rows against the model's training columns, and log all of them or none."""
        model, users = served.model, None
        if isinstance(model, RecommendationModel):
            values, users = model.read_feedback(rows)
        else:
            values = training_values(model, rows)
        entries = payloads(values, rows, self._dataset_columns(served))
        span = FeedbackLog(self._store, served.name).append(
            "row", entries, users, idempotency_record
        )
        if model.follows_feedback:
            return span, "now"
        return span, "soon" if model.learns_online else "next_training"

    def change_items(self, served: Served, rows: list[dict[str, Any]]) -> Span:
        """Check and log new items, and changes to known ones."""
        catalogue = recommender_of(served).catalogue
        changes = [catalogue.read_change(row, number) for number, row in enumerate(rows)]
        return FeedbackLog(self._store, served.name).append("item", changes)

    def erase(self, served: Served, user: str) -> tuple[int, int]:
        """Forget a user. Returns how many rows were deleted, and the erasure's position."""
        model = recommender_of(served)
        try:
            key = model.user_key(user)
        except ValueError as error:
            raise InvalidError(f"In the path, {error}.") from None
        return FeedbackLog(self._store, served.name).erase(key)

    async def advisor(
        self, served: Served, users: Sequence[Id | None]
    ) -> tuple[RecommenderView, int | None]:
        """What answers for these users, and for an alias the last entry that it reflects."""
        model = recommender_of(served)
        if not served.aliased:
            return model.view, None
        updates = self._updates.get(model)
        if updates is None or not updates.position:
            updates = await asyncio.to_thread(self._begin, served.name, model)
        position = updates.position
        if advisor := updates.cached_view(users):
            return advisor, position
        try:
            return await asyncio.to_thread(updates.fetch_view, users), position
        except UnavailableError:
            return updates.offline_view(users, 0), model.feedback_end

    async def current(self, served: Served, cells: Cells) -> tuple[RecommenderView, int | None]:
        """`advisor` for the users in the rows of a prediction."""
        return await self.advisor(served, read_ids(recommender_of(served).users, cells))

    def _begin(self, name: str, model: RecommendationModel) -> Updates:
        """Listed before it reads, so that no entry can fall between its read and `_follow`'s."""
        log = FeedbackLog(self._store, name)
        with self._lock:
            updates = self._updates.setdefault(model, Updates(model, log))
        updates.follow(log.end())
        return updates

    def _follow(self) -> None:
        with self._store.database.read() as connection:
            ends = feedback.ends(connection)
        with self._lock:
            following = list(self._updates.values())
        for updates in following:
            updates.follow(ends.get(updates._log.name, 0))

    def _dataset_columns(self, served: Served) -> list[Column]:
        """Of the dataset that the model was trained on, if it is still there."""
        try:
            ref = self._store.models.get(served.ref).card.dataset
            return table_info(ref and self._store.datasets.get(ref)).columns
        except NotFoundError:
            return []
