"""What a version has learned from the feedback log since it was trained."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from service.store import models
from service.store.blobs import Blob
from service.store.changes import announce
from service.store.database import upsert
from service.store.references import Reference
from service.store.schema import aliases, checkpoints

TOPIC = "checkpoints"
Key = tuple[str, int]


class Checkpoint(NamedTuple):
    position: int
    """The last entry of the log that it has taken in."""
    blob: Blob
    state: dict[str, Any]


def aliased(connection: Connection, names: Collection[str]) -> dict[Key, Checkpoint | None]:
    """The versions of these names that an alias points to, each with its checkpoint if any."""
    same = (aliases.c.name == checkpoints.c.model) & (aliases.c.version == checkpoints.c.version)
    columns = checkpoints.c["position", "blob", "checksum", "size", "state"]
    query = select(aliases.c.name, aliases.c.version, *columns).outerjoin(checkpoints, same)
    return {
        (row.name, row.version): row.blob and Checkpoint(row.position, Blob.of(row), row.state)
        for row in connection.execute(query.where(aliases.c.name.in_(names)))
    }


def keep(connection: Connection, key: Key, checkpoint: Checkpoint) -> None:
    """Replace a version's checkpoint, in an exclusive transaction, unless the version is gone."""
    if models.find(connection, Reference(*key)):
        values = {"position": checkpoint.position, "state": checkpoint.state}
        values |= checkpoint.blob.columns()
        statement = upsert(connection, checkpoints).values(model=key[0], version=key[1], **values)
        connection.execute(
            statement.on_conflict_do_update(index_elements=["model", "version"], set_=values)
        )
        announce(connection, TOPIC)
