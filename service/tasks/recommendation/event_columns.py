"""The columns of a table of events, and how its rows become what a recommender learns from."""

from contextlib import suppress
from typing import Any

import numpy as np

from algorithms.arrays import Array
from algorithms.recommend.events import Events
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import MICROSECONDS_PER_DAY, Input
from service.tables.rows.table import Table
from service.tasks.identifiers import Identifiers
from service.tasks.recommendation.event_kinds import EventKinds


class EventColumns(Stored, tag="event_columns"):
    """The columns that hold an event's user and item, and perhaps its rating, time and kind."""

    user: Input
    item: Input
    rating: Input | None = None
    time: Input | None = None
    event: EventKinds | None = None

    @property
    def needed(self) -> list[Input]:
        """The columns that must have a value for a row to count as an event."""
        return [self.user, self.item, *filter(None, [self.rating])]

    def complete(self, table: Table) -> Array:
        """Return the mask of the rows that have a value in every needed column."""
        cells = table.cells()
        given = [cells.series(column).is_not_null().to_numpy() for column in self.needed]
        mask: Array = np.logical_and.reduce(given)
        return mask

    def times(self, table: Table) -> Array | None:
        """Return the events' times, with dates in days. One with no time counts as the oldest."""
        cells = table.cells()
        if self.time is None or not cells.has(self.time.name):
            return None
        times = cells.numbers(self.time) / (
            MICROSECONDS_PER_DAY if self.time.type == "datetime" else 1
        )
        if (missing := np.isnan(times)).all():
            return None
        return np.where(missing, np.nanmin(times), times)

    def events(self, table: Table, users: Identifiers, items: Identifiers) -> Events:
        """Turn complete rows into events. Unknown ids are numbered after `users` and `items`."""
        cells = table.cells()
        values = cells.numbers(self.rating) if self.rating else None
        if self.event:
            # An amount's sign is dropped, so that a return of -1 items is still a return.
            values = self.event.column(cells) * (1 if values is None else np.abs(values))
        return Events.of(
            users.numbers(cells.series(self.user)),
            items.numbers(cells.series(self.item)),
            values,
            self.times(table),
            (len(users), len(items)),
        )

    def asked_value(self, rating: float | None, kind: str | int | None) -> float | None:
        """Return the value of an event in a request's `history`, or None for a plain like."""
        if kind is None:
            return rating
        if not self.event:
            raise InvalidError("This model has no role `event`: leave `event` out.")
        try:
            return self.event.weight(kind) * (1 if rating is None else abs(rating))
        except ValueError as error:
            raise InvalidError(f"In `history`, {error}.") from None

    def logged_event(self, row: dict[str, Any]) -> tuple[Any, float | None]:
        """Return the item and the value of a row of feedback. None stands for a plain like."""
        value = row.get(self.rating.name) if self.rating else None
        if self.event:
            # Another version may have accepted a kind that this one has no weight for.
            weight = 0.0
            with suppress(ValueError):
                weight = self.event.weight(row.get(self.event.input.name))
            value = weight * (1 if value is None else abs(value))
        return row.get(self.item.name), value
