"""Versions of models, their aliases, and the rule for when a new version goes live."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import Connection, Row, delete, insert, select

from service.errors import ConflictError, InvalidError
from service.store import counters, references, schema
from service.store.blobs import Blob, Blobs
from service.store.changes import Changes, announce
from service.store.database import Database, upsert
from service.store.references import LIVE, Reference
from service.store.schema import aliases, checkpoints, feedback
from service.store.versions import Version
from service.wording import listed

TOPIC = "models"
Target = str | list[str] | None


class Purpose(NamedTuple):
    """What all the versions of a name have in common, so that its callers are never surprised."""

    task: str
    target: Target

    def __str__(self) -> str:
        return f"{self.task} of {self.target!r}" if self.target else self.task

    def require(self, name: str, wanted: "Purpose") -> None:
        """Refuse to use a name that has this purpose for another."""
        if self._essence() != wanted._essence():
            raise ConflictError(
                f"The model {name!r} does {self}, not {wanted}: choose another `name`."
            )

    def _essence(self) -> tuple[str, object]:
        if self.task == "anomaly":  # Its labels only set the threshold.
            return self.task, None
        return self.task, sorted(self.target) if isinstance(self.target, list) else self.target


@dataclass(frozen=True)
class NewModel:
    name: str
    path: Path
    task: str
    target: Target
    card: dict[str, Any]
    """What `GET /models/{ref}` shows, beside the name, version, task and aliases."""
    needs: list[str]
    """The names of the inputs that a request must have."""
    promote: bool | Literal["safe"] = "safe"
    beats_baseline: bool = True


@dataclass(frozen=True)
class ModelVersion(Version):
    kind = "model"
    table = schema.models
    advice = "A new one is made by POST /train, and is there once its job has succeeded."

    task: str
    target: Target
    needs: list[str]
    card: dict[str, Any]
    aliases: list[str]

    @classmethod
    def of(cls, connection: Connection, row: Row[Any]) -> Self:
        query = select(aliases.c.alias).filter_by(name=row.name, version=row.version)
        shared = row.name, row.version, Blob.of(row), row.created_at
        own = row.task, row.target, row.needs, row.card
        return cls(*shared, *own, sorted(connection.scalars(query)))


def find(connection: Connection, reference: Reference) -> ModelVersion | None:
    """The version that a reference picks; for a bare name, the live one."""
    query = select(schema.models).where(*ModelVersion.matching(reference))
    if reference.version is None:
        query = query.join(aliases).where(aliases.c.alias == (reference.alias or LIVE))
    row = connection.execute(query).first()
    return ModelVersion.of(connection, row) if row else None


def check_purpose(connection: Connection, name: str, wanted: Purpose) -> None:
    if live := find(connection, Reference(references.check_name(name))):
        Purpose(live.task, live.target).require(name, wanted)


def add(connection: Connection, new: NewModel, blob: Blob) -> tuple[str, bool, str]:
    """Add a name's next version, in an exclusive transaction.

    Returns its reference, whether it went live, and why.
    """
    check_purpose(connection, new.name, Purpose(new.task, new.target))
    promoted, reason = _promotion(new, find(connection, Reference(new.name)))
    version = counters.advance(connection, "model", new.name)
    values = {field: getattr(new, field) for field in ("name", "task", "target", "needs", "card")}
    connection.execute(insert(schema.models).values(version=version, **values, **blob.columns()))
    if promoted:
        _point(connection, new.name, LIVE, version)
    announce(connection, TOPIC)
    return f"{new.name}:{version}", promoted, reason


def _promotion(new: NewModel, live: ModelVersion | None) -> tuple[bool, str]:
    if live is None:
        return True, "It is live, as a first version always is."
    if new.promote is False:
        return False, f"{live.ref} stays live, as asked."
    if new.promote == "safe":
        if extra := [name for name in new.needs if name not in live.needs]:
            return False, f"{live.ref} stays live: its callers may not be sending {listed(extra)}."
        if not new.beats_baseline:
            return False, f"{live.ref} stays live: the new version does not beat its baseline."
    return True, f"It is live, in place of {live.ref}."


def _point(connection: Connection, name: str, alias: str, version: int) -> None:
    statement = upsert(connection, aliases).values(name=name, alias=alias, version=version)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["name", "alias"], set_={"version": version})
    )


class Models:
    def __init__(self, database: Database, blobs: Blobs, changes: Changes) -> None:
        self._database = database
        self._blobs = blobs
        self._changes = changes

    def find(self, ref: str) -> ModelVersion | None:
        with self._database.read() as connection:
            return find(connection, references.parse(ref))

    def get(self, ref: str) -> ModelVersion:
        with self._database.read() as connection:
            return _get(connection, references.parse(ref))

    def names(self) -> list[str]:
        with self._database.read() as connection:
            return ModelVersion.names(connection)

    def live(self, names: list[str]) -> list[ModelVersion]:
        """The live version of each of these names that still has one."""
        with self._database.read() as connection:
            return [found for name in names if (found := find(connection, Reference(name)))]

    def versions(self, name: str, before: int | None, limit: int) -> list[ModelVersion]:
        """A name's versions, newest first."""
        with self._database.read() as connection:
            rows = ModelVersion.history(connection, name, before, limit)
            return [ModelVersion.of(connection, row) for row in rows]

    def catalogue(self) -> tuple[dict[tuple[str, int], Blob], dict[tuple[str, str], int]]:
        """The file of every name and version, and the version of every name and alias."""
        columns = schema.models.c["name", "version", "blob", "checksum", "size"]
        with self._database.snapshot() as connection:
            rows = connection.execute(select(*columns).order_by(schema.models.c.created_at)).all()
            pointers = connection.execute(select(aliases)).all()
        files = {(row.name, row.version): Blob.of(row) for row in rows}
        return files, {(row.name, row.alias): row.version for row in pointers}

    def set_alias(self, name: str, alias: str, version: int) -> ModelVersion:
        reference = Reference(references.check_name(name), version)
        with self._changes.announcing(TOPIC) as connection:
            _get(connection, reference)
            _point(connection, name, references.check_name(alias), version)
            return _get(connection, reference)

    def delete_alias(self, name: str, alias: str) -> None:
        if alias == LIVE:
            raise InvalidError("Every model has a `live` alias: point it at another version.")
        with self._changes.announcing(TOPIC) as connection:
            _get(connection, references.parse(f"{name}@{alias}"))
            connection.execute(delete(aliases).filter_by(name=name, alias=alias))

    def delete(self, ref: str, everything: bool) -> None:
        """Delete a version that no alias points to, or a name with its aliases and feedback."""
        name, version, _ = reference = references.parse_for_delete(ref, everything)
        learned = delete(checkpoints).filter_by(model=name)
        with self._changes.announcing(TOPIC) as connection:
            if everything:
                connection.execute(delete(aliases).filter_by(name=name))
                connection.execute(delete(feedback).filter_by(model=name))
            elif pointing := _get(connection, reference).aliases:
                raise ConflictError(
                    f"The alias {pointing[0]!r} points to {ref}: move it to another version "
                    f"first, or delete every version with '{name}?all=true'."
                )
            else:
                learned = learned.filter_by(version=version)
            keys = ModelVersion.remove(connection, reference)
            keys += connection.scalars(learned.returning(checkpoints.c.blob))
            announce(connection, "feedback")
        self._blobs.discard(keys)


def _get(connection: Connection, reference: Reference) -> ModelVersion:
    if model := find(connection, reference):
        return model
    raise ModelVersion.not_found(connection, reference)
