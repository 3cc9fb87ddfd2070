"""What a version has learned from the feedback log since it was trained."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, select

from service.store import models, schema
from service.store.blobs import Blob
from service.store.changes import announce
from service.store.database import put
from service.store.references import Reference
from service.store.schema import checkpoints

TOPIC = "checkpoints"
VersionKey = tuple[str, int]
"""A model's name and the number of one of its versions."""


class Checkpoint(NamedTuple):
    """A version's model file after online learning."""

    position: int
    """The last entry of the log that it has taken in."""
    blob: Blob
    state: dict[str, Any]
    """The count of learned `rows`, their running `metrics`, and the `superseded` files' keys."""


def latest(connection: Connection, name: str | None = None) -> dict[VersionKey, Checkpoint]:
    """Return the checkpoint of each version that has one, under one name or under all."""
    query = select(checkpoints).filter_by(model=name) if name else select(checkpoints)
    return {
        (row.model, row.version): Checkpoint(row.position, Blob.of(row), row.state)
        for row in connection.execute(query)
    }


def keep(connection: Connection, key: VersionKey, checkpoint: Checkpoint) -> None:
    """Replace a version's checkpoint, in an exclusive transaction, unless the version is gone."""
    if models.find(connection, Reference(*key)):
        values = {"position": checkpoint.position, "state": checkpoint.state}
        values |= checkpoint.blob.columns()
        put(connection, checkpoints, model=key[0], version=key[1], **values)
        announce(connection, TOPIC)


def drop_frozen(connection: Connection, name: str, first: int) -> None:
    """Delete the checkpoints that may hold retracted rows from `first` on, and cannot learn again.

    Release 0.1.0 made checkpoints for versions that had not asked to learn online. They are served
    until rows that they learned are taken back. The sweep then removes their files.
    """
    frozen = select(schema.models.c.version).filter_by(name=name, feedback_policy="keep")
    affected = checkpoints.c.version.in_(frozen), checkpoints.c.position >= first
    if connection.execute(delete(checkpoints).filter_by(model=name).where(*affected)).rowcount:
        announce(connection, TOPIC)
