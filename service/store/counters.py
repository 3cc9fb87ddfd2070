"""Named counters that only go up, so no number is given out twice, even after a delete."""

from sqlalchemy import Connection, func, select

from service.store.database import upsert
from service.store.schema import counters


def advance(connection: Connection, kind: str, name: str, count: int = 1) -> int:
    """Take the next `count` numbers and return the last. Other takers wait for the commit."""
    statement = (
        upsert(connection, counters)
        .values(kind=kind, name=name, value=count)
        .on_conflict_do_update(
            index_elements=["kind", "name"], set_={"value": counters.c.value + count}
        )
    )
    return int(connection.execute(statement.returning(counters.c.value)).scalar_one())


def lock(connection: Connection, kind: str, name: str) -> None:
    """Make every other user of this counter wait until the transaction ends."""
    advance(connection, kind, name, 0)


def current(connection: Connection, kind: str) -> dict[str, int]:
    """Return the last number taken under each name."""
    query = select(counters.c.name, counters.c.value).where(counters.c.kind == kind)
    return {row.name: row.value for row in connection.execute(query)}


def total(connection: Connection, kind: str) -> int:
    """Return how many numbers have been taken under all names together."""
    query = select(func.sum(counters.c.value)).where(counters.c.kind == kind)
    return int(connection.scalar(query) or 0)
