"""What each alias points to, and the history of its changes."""

from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, Row, delete, insert, select

from service.errors import InvalidError
from service.store import counters, outbox
from service.store.database import put
from service.store.schema import alias_changes, aliases


class Canary(NamedTuple):
    """A version that answers a share of an alias's requests."""

    version: int
    share: float


class AliasTarget(NamedTuple):
    """The versions behind an alias."""

    version: int
    """The main version, which answers every request that the canary does not."""
    canary: Canary | None = None
    shadow: int | None = None
    """A version that is asked the same questions, but whose answers only the monitor sees."""

    @classmethod
    def of(cls, row: Row[Any]) -> Self:
        return cls(row.version, row.canary and Canary(row.canary, row.canary_share), row.shadow)

    @property
    def versions(self) -> list[int]:
        """All of its versions, the main one first."""
        return list(filter(None, [self.version, self.canary and self.canary.version, self.shadow]))

    def require_distinct(self) -> None:
        """Refuse a version in two roles, since its figures could not be told apart."""
        if len(set(self.versions)) < len(self.versions):
            raise InvalidError("`version`, `canary` and `shadow` must be different versions.")

    def as_json(self) -> dict[str, Any]:
        """Return the body of the request that sets this target."""
        return self._asdict() | {"canary": self.canary and self.canary._asdict()}


class Cause(NamedTuple):
    """Who changed an alias, and why."""

    key: str | None = None
    job: str | None = None
    reason: str | None = None


def targets(connection: Connection, name: str | None = None) -> dict[tuple[str, str], AliasTarget]:
    """Return the target of each pair of name and alias, for one model name or for all."""
    query = select(aliases).filter_by(name=name) if name else select(aliases)
    return {(row.name, row.alias): AliasTarget.of(row) for row in connection.execute(query)}


def in_use(connection: Connection, name: str | None = None) -> dict[tuple[str, int], str]:
    """Return an alias for each pair of name and version that is behind one, in any role."""
    found = targets(connection, name).items()
    return {(name, one): alias for (name, alias), target in found for one in target.versions}


def point(
    connection: Connection,
    name: str,
    alias: str,
    target: AliasTarget,
    job_number: int,
    cause: Cause,
) -> None:
    """Make or move an alias, in an exclusive transaction."""
    _record(connection, name, alias, target, cause)
    canary, share = target.canary or (None, None)
    values = target._asdict() | {"canary": canary, "canary_share": share, "job_number": job_number}
    put(connection, aliases, name=name, alias=alias, **values)


def remove(connection: Connection, name: str, alias: str, cause: Cause) -> None:
    """Remove an alias, in an exclusive transaction."""
    _record(connection, name, alias, None, cause)
    connection.execute(delete(aliases).filter_by(name=name, alias=alias))


def remove_all(connection: Connection, name: str, cause: Cause) -> None:
    """Remove the aliases of a model that is being deleted, and their history."""
    for _, alias in targets(connection, name):
        remove(connection, name, alias, cause)
    connection.execute(delete(alias_changes).filter_by(name=name))


def history(connection: Connection, name: str, before: int | None, limit: int) -> list[Row[Any]]:
    """Return a name's changes that are numbered below `before`, newest first."""
    query = select(alias_changes).filter_by(name=name).order_by(alias_changes.c.number.desc())
    if before is not None:
        query = query.where(alias_changes.c.number < before)
    return list(connection.execute(query.limit(limit)))


def _record(
    connection: Connection, name: str, alias: str, after: AliasTarget | None, cause: Cause
) -> None:
    """Add a change that is about to be made to the history and to the outbox."""
    if (before := targets(connection, name).get((name, alias))) == after:
        return
    change = {
        "name": name,
        "number": counters.advance(connection, "alias change", name),
        "alias": alias,
        "before": before and before.as_json(),
        "after": after and after.as_json(),
        **cause._asdict(),
    }
    connection.execute(insert(alias_changes).values(change))
    outbox.record(connection, "alias.changed", change)
