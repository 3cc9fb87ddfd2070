"""A fitted recommender, with the ids and the catalogue that turn its numbers into answers."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from algorithms.arrays import Array
from algorithms.errors import DamagedModelError
from algorithms.recommend import quality
from algorithms.recommend.base import Recommender
from algorithms.recommend.events import LARGEST_RATING, Events, History
from service.tables.cells import Cells, Input
from service.tables.rows.table import Table
from service.tasks.identifiers import Id, Identifiers
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options
from service.tasks.outputs import Outputs
from service.tasks.recommendation.catalogue import ItemCatalogue
from service.tasks.recommendation.event_columns import EventColumns
from service.tasks.recommendation.view import RecommenderView, rows_by_user

_MAX_MEASURED_RATINGS = 500_000
_MAX_USER_ID_LENGTH = 500
_MIN_UNIX_SECONDS = 1e8


class RecommendationModel(Model, tag="recommendation_model"):
    """A row to predict is a pair of a user and an item. Rankings come from `view`."""

    task: ClassVar[str] = "recommendation"

    recommender: Recommender
    columns: EventColumns
    users: Identifiers
    catalogue: ItemCatalogue
    latest: float | None
    """The time of the last event."""

    @cached_property
    def view(self) -> RecommenderView:
        """What answers for this model. It reflects no feedback unless `with_view` made it."""
        return RecommenderView(self.recommender, self.columns, self.users, self.catalogue, {})

    def with_view(self, view: RecommenderView) -> Self:
        """Return a copy that predicts and is measured through `view`."""
        model = replace(self, recommender=view.recommender, catalogue=view.catalogue)
        model.view = view
        return model

    @property
    def inputs(self) -> list[Input]:
        return [self.columns.user, self.columns.item]

    @property
    def training_inputs(self) -> list[Input]:
        return self.columns.needed

    @property
    def optional_inputs(self) -> list[Input]:
        time, kinds = self.columns.time, self.columns.event
        return ([time] if time else []) + ([kinds.input] if kinds else [])

    @property
    def params(self) -> dict[str, Any]:
        kinds = self.columns.event
        given = {"event_weights": kinds.weights} if kinds and kinds.is_complete else {}
        return self.recommender.get_params() | given

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        return self.view.predict(cells)

    def measure(self, table: Table) -> Metrics:
        events, histories = self.events(table), self._changed_histories(table)
        ranking = quality.measure_ranking(self.recommender, events, histories=histories)
        return ranking | self.rating_errors(events, histories)

    def rating_errors(self, events: Events, histories: Mapping[int, History] = {}) -> Metrics:
        """Return the RMSE and the MAE, if the recommender predicts ratings."""
        if not self.recommender.predicts_ratings:
            return {}
        events = events.take(np.arange(0, len(events), len(events) // _MAX_MEASURED_RATINGS + 1))
        predicted = self.recommender.predict(events.users, events.items)
        for user, rows in rows_by_user(events.users.tolist(), histories).items():
            predicted[rows] = self.recommender.predict_from(histories[user], events.items[rows])
        return quality.rating_errors(events.values, predicted)

    def events(self, table: Table) -> Events:
        """Return the events among the rows of `table`."""
        table = table.where(self.columns.complete(table))
        return self.columns.events(table, self.users, self.catalogue.items)

    def remember(self, table: Table, natural_repeats: bool) -> None:
        """Keep no fingerprints, since the recommender already holds the pairs that it saw."""

    def trained_on(self, table: Table) -> Array:
        """A row counts as seen if its user has had its item, whatever its rating or time."""
        seen = self.columns.complete(table)
        events, histories = self.events(table), self._changed_histories(table)
        known = events.among(self.recommender.seen_)
        for user, rows in rows_by_user(events.users.tolist(), histories).items():
            known[rows] |= np.isin(events.items[rows], histories[user].items)
        seen[seen] = known
        return seen

    def summary(self) -> dict[str, Any]:
        sizes = {"users": len(self.users), "items": len(self.catalogue.items)}
        summary = self.recommender.summary() | sizes
        if kinds := self.columns.event:
            summary["event_weights"] = kinds.weights
        return summary | {"attributes": list(self.catalogue.attributes)}

    def example(self) -> dict[str, Any]:
        commonest = np.zeros(1, int)
        ids = (self.users, self.catalogue.items)
        return {column.input.name: column.ids(commonest)[0] for column in ids}

    def parsers(self) -> dict[str, Callable[[Any], Any]]:
        """Return, by column name, the functions that read and check the cells of a new event."""
        columns = self.columns
        parsers: dict[str, Callable[[Any], Any]] = {
            columns.user.name: self.read_user,
            columns.item.name: self.catalogue.new_id,
        }
        if columns.rating:
            parsers[columns.rating.name] = self._rating
        if columns.event:
            parsers[columns.event.input.name] = columns.event.read
        return parsers

    def fill_times(self, events: dict[str, list[Any]], count: int) -> None:
        """Give the present time to those of `count` new events, held by column, that state none."""
        if column := self.columns.time:
            now, times = self._now(column), events.get(column.name, [None] * count)
            events[column.name] = [now if moment is None else moment for moment in times]

    def read_user(self, cell: Any) -> Id:
        """Read a user's id, which must be fit to file entries of the feedback log under."""
        user = self.users.read(cell)
        if user is None:
            raise ValueError("a user's id is needed")
        if len(key := str(user)) > _MAX_USER_ID_LENGTH or "\0" in key:
            raise ValueError(f"a user's id has at most {_MAX_USER_ID_LENGTH} characters and no NUL")
        return user

    def warm(self) -> None:
        super().warm()
        view, (user, item) = self.view, self.example().values()
        for asked in (user, None):
            view.recommend(asked, 1, view.allowed())
        view.recommend(None, 1, view.allowed(), [(item, None)])
        view.similar(item, 1)

    def verify(self) -> None:
        catalogue = self.catalogue
        sizes = {len(catalogue.items), len(catalogue.available), self.recommender.item_count}
        if len(sizes | {one.cells.shape[0] for one in catalogue.attributes.values()}) > 1:
            raise DamagedModelError("Its catalogue does not match its items.")

    def _changed_histories(self, table: Table) -> dict[int, History]:
        """Return the histories that feedback has changed, by the user numbers of `events`."""
        if not (histories := self.view.histories):
            return {}
        ids = table.where(self.columns.complete(table)).cells().series(self.columns.user)
        numbers = dict(zip(ids, self.users.numbers(ids).tolist(), strict=True))
        return {number: histories[user] for user, number in numbers.items() if user in histories}

    def _rating(self, cell: Any) -> float:
        assert self.columns.rating
        rating: float | None = self.columns.rating.rule.read(cell)
        if rating is None or abs(rating) > LARGEST_RATING:
            raise ValueError(f"a rating within ±{LARGEST_RATING:g} is needed")
        return rating

    def _now(self, column: Input) -> datetime | float | None:
        """Return the present time or, for numbers that are not Unix times, the latest one seen."""
        if column.type == "datetime":
            return datetime.now(UTC).replace(tzinfo=None)
        if self.latest is not None and _MIN_UNIX_SECONDS < self.latest < time.time():
            return int(time.time())
        return self.latest
