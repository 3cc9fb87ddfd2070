"""The outcomes that have been joined to logged predictions, one for each id and version."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from service.store.database import batches
from service.store.monitoring import Stream
from service.store.schema import outcomes


class Outcome(NamedTuple):
    id: str
    version: int
    shadow: bool
    window: int
    """The start of the window in which the prediction was made."""
    position: int
    """Where the feedback log has its row."""
    truth: dict[str, Any]
    """The value of each target column."""
    scored: Sequence[float | None] | None
    """What it adds to its window's performance, if the version's task has any."""


_COLUMNS = outcomes.c[Outcome._fields]


def add(connection: Connection, name: str, new: list[Outcome]) -> None:
    if new:
        rows = [one._asdict() for one in new]
        connection.execute(insert(outcomes).values(model=name), rows)


def truths(connection: Connection, name: str, ids: list[str]) -> dict[str, dict[str, Any]]:
    """Return the target's values for those of the ids that have an outcome."""
    query = select(outcomes.c.id, outcomes.c.truth).filter_by(model=name)
    found = (connection.execute(query.where(outcomes.c.id.in_(some))) for some in batches(ids))
    return {row.id: row.truth for rows in found for row in rows}


def scores_in(connection: Connection, stream: Stream, start: int) -> list[list[float | None]]:
    """Return what each outcome of a window adds to its performance."""
    query = select(outcomes.c.scored).filter_by(**stream._asdict(), window=start)
    return list(filter(None, connection.scalars(query)))


def remove(connection: Connection, name: str, ids: list[str]) -> list[Outcome]:
    """Delete and return the outcomes of these ids."""
    conditions = (outcomes.c.id.in_(some) for some in batches(ids))
    return [one for condition in conditions for one in _remove(connection, name, condition)]


def remove_span(connection: Connection, name: str, span: tuple[int, int]) -> list[Outcome]:
    """Delete and return the outcomes in a range of the feedback log."""
    return _remove(connection, name, outcomes.c.position.between(*span))


def _remove(connection: Connection, name: str, condition: ColumnElement[bool]) -> list[Outcome]:
    statement = delete(outcomes).filter_by(model=name).where(condition).returning(*_COLUMNS)
    return [Outcome(*row) for row in connection.execute(statement)]
