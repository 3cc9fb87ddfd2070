"""Answers questions in the caller's ids, from a recommender and whatever has happened since."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from algorithms.arrays import Array
from algorithms.recommend.base import Ranked, Recommender
from algorithms.recommend.events import History
from service.errors import NotFoundError
from service.tables.cells import Cells
from service.tasks.identifiers import Id, Identifiers
from service.tasks.model import PLAIN, Options
from service.tasks.outputs import Outputs
from service.tasks.recommendation.boosts import Multipliers
from service.tasks.recommendation.catalogue import ItemCatalogue
from service.tasks.recommendation.event_columns import EventColumns
from service.wording import about

Source = Literal["personal", "history", "popular"]
Scored = list[tuple[Id, float]]
_User = TypeVar("_User")


class RecommenderView(NamedTuple):
    """A recommender with its ids. `histories` overrides what it saw of users who have feedback."""

    recommender: Recommender
    columns: EventColumns
    users: Identifiers
    catalogue: ItemCatalogue
    histories: Mapping[Id | None, History]

    def allowed(
        self,
        where: dict[str, Any] | None = None,
        candidates: Sequence[Any] | None = None,
        exclude: Sequence[Any] | None = None,
    ) -> Array:
        """Return the mask of the items that an answer may hold. Unknown ids are ignored."""
        catalogue = self.catalogue
        mask = catalogue.matching(where) if where else catalogue.available
        if candidates is not None:
            numbers = catalogue.items.known(candidates)
            mask, among = np.zeros(len(mask), bool), mask[numbers]
            mask[numbers] = among
        if exclude:
            mask = mask.copy()
            mask[catalogue.items.known(exclude)] = False
        return mask

    def recommend(
        self,
        user: Id | None,
        n: int,
        allowed: Array,
        events: Sequence[tuple[Any, float | None]] = (),
        include_seen: bool = False,
        boosts: Multipliers | None = None,
    ) -> tuple[Source, Scored]:
        """Rank items for a user. `events` are extra pairs of an item and a rating or None."""
        who = self._number_or_history(user)
        history = self.recommender.history(who)
        source: Source = "personal" if len(history.items) else "popular"
        if events and (longer := self.extended(history, events)) is not history:
            who, source = longer, "history" if source == "popular" else source
        rank = partial(self.recommender.recommend, who, n, include_seen=include_seen)
        return source, self._scored(boosts.rank(rank, n, allowed) if boosts else rank(allowed))

    def similar(
        self, item: Any, n: int, allowed: Array | None = None, boosts: Multipliers | None = None
    ) -> Scored:
        """Return the `n` allowed items that are most like `item`."""
        items = self.catalogue.items
        if (number := items.number(items.read(item))) < 0:
            raise NotFoundError(f"The model knows no item {item!r:.200}.")
        allowed = self.catalogue.available if allowed is None else allowed
        rank = partial(self.recommender.similar, number, n)
        return self._scored(boosts.rank(rank, n, allowed) if boosts else rank(allowed))

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        """Predict the rating, or the score, of each row's user and item."""
        ids = read_ids(self.users, cells)
        users = np.array(list(map(self.users.number, ids)), np.int64)
        items = self.catalogue.items
        numbers = np.array(list(map(items.number, read_ids(items, cells))), np.int64)
        values, unknown_users = self.recommender.predict(users, numbers), users < 0
        for user, rows in rows_by_user(ids, self.histories).items():
            values[rows] = self.recommender.predict_from(self.histories[user], numbers[rows])
            unknown_users[rows] = not len(self.histories[user].items)
        for column, unknown in ((self.users.input, unknown_users), (items.input, numbers < 0)):
            if unknown.any():
                cells.warn(
                    about(
                        [column.name],
                        f"Column {column.name!r} holds ids that the model does not know, first in"
                        f" row {unknown.argmax()}: they get the answer for an average one.",
                    )
                )
        return {"predictions": values}

    def extended(self, history: History, events: Sequence[tuple[Any, float | None]]) -> History:
        """Return `history` with those of `events` added whose items are in the catalogue."""
        items = self.catalogue.items
        numbered = ((items.number(items.read(item)), rating) for item, rating in events)
        if known := [event for event in numbered if event[0] >= 0]:
            return self.recommender.scale_.extended(history, *zip(*known, strict=True))
        return history

    def history(self, user: Id | None) -> History:
        """Return what is known of a user."""
        return self.recommender.history(self._number_or_history(user))

    def all_users(self) -> list[Id]:
        """Return the users of the training rows, and then those whom only feedback has brought."""
        new = [user for user in self.histories if user is not None and self.users.number(user) < 0]
        return [*self.users.ids(np.arange(len(self.users))), *new]

    def _number_or_history(self, user: Id | None) -> int | History:
        return self.histories.get(user) or self.users.number(user)

    def _scored(self, best: Ranked) -> Scored:
        return list(zip(self.catalogue.items.ids(best.items), best.scores.tolist(), strict=True))


def read_ids(ids: Identifiers, cells: Cells) -> list[Id | None]:
    """Read the ids in their column of `cells`, whether or not they are known."""
    return cells.read(ids.input, ids.read)


def rows_by_user(users: Sequence[_User], wanted: Collection[_User]) -> dict[_User, list[int]]:
    """Return the positions in `users` of each of the `wanted` users who occur there."""
    rows: dict[_User, list[int]] = {}
    for row, user in enumerate(users if wanted else ()):
        if user in wanted:
            rows.setdefault(user, []).append(row)
    return rows
