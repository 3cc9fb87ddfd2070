"""Versions of models, their aliases, and the order in which requests may move `live`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import Connection, Row, delete, insert, select

from service.errors import ConflictError, InvalidError, NotFoundError
from service.store import aliases, counters, leases, monitoring, outbox, references, schema
from service.store.aliases import AliasTarget, Cause
from service.store.blobs import Blob, Blobs
from service.store.cards import Comparison, ModelCard
from service.store.changes import Changes, announce
from service.store.database import Database
from service.store.references import LIVE, Reference
from service.store.schema import checkpoints, feedback, jobs
from service.store.versions import UNFINISHED, Version

TOPIC = "models"
TargetNames = str | list[str] | None
FeedbackPolicy = Literal["keep", "learn_online", "overlay"]
"""What a version behind an alias does with feedback: keep it for the next training, learn from it
in a job, or lay it over its answers at once."""


class Purpose(NamedTuple):
    """A model's task and target. All its versions share them, so answers keep their meaning."""

    task: str
    target: TargetNames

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
class ModelVersion(Version):
    kind = "model"
    table = schema.models
    advice = "A new one is made by POST /train."

    task: str
    target: TargetNames
    needs: list[str]
    card: ModelCard
    feedback_policy: FeedbackPolicy
    aliases: list[str]

    @classmethod
    def not_found(cls, connection: Connection, reference: Reference) -> NotFoundError:
        """Name the job that is making a name's first version, if there is one."""
        jobs, name = schema.jobs, reference.name
        making = select(jobs.c.id).where(
            UNFINISHED, jobs.c.model_name == name, jobs.c.kind.in_(["train", "import_model"])
        )
        if not exists(connection, name) and (job := connection.scalar(making.limit(1))):
            return NotFoundError(
                f"The model {name!r} is still being made: wait for it with GET /jobs/{job}?wait=60."
            )
        return super().not_found(connection, reference)

    @classmethod
    def of(cls, connection: Connection, row: Row[Any]) -> Self:
        query = select(schema.aliases.c.alias).filter_by(name=row.name, version=row.version)
        shared = row.name, row.version, Blob.of(row), row.created_at
        own = row.task, row.target, row.needs, ModelCard.read(row.card)
        return cls(*shared, *own, row.feedback_policy, sorted(connection.scalars(query)))


class Promotion(NamedTuple):
    """Whether a new version should take the place of the live one, and why."""

    promoted: bool
    reason: str
    comparison: Comparison | None = None


@dataclass(frozen=True)
class NewModel:
    """A version that a job has made and not yet published."""

    name: str
    path: Path
    task: str
    target: TargetNames
    card: ModelCard
    needs: list[str]
    """The names of the inputs that a request must have."""
    judge: Callable[[ModelVersion | None], Promotion]
    """Decides on its promotion, given the live version. It may take as long as a fit."""
    feedback_policy: FeedbackPolicy = "keep"
    profile: dict[str, Any] | None = None
    """The reference that its traffic is compared with."""


class LiveVersionChangedError(Exception):
    """An earlier request moved `live` while a new version was judged, so it is judged again."""


def find(connection: Connection, reference: Reference) -> ModelVersion | None:
    """The version that a reference picks; for a bare name, the live one."""
    query = select(schema.models).where(*ModelVersion.matching(reference))
    if reference.version is None:
        query = query.join(schema.aliases).where(
            schema.aliases.c.alias == (reference.alias or LIVE)
        )
    row = connection.execute(query).first()
    return ModelVersion.of(connection, row) if row else None


def get(connection: Connection, reference: Reference) -> ModelVersion:
    """Return what `find` does, or raise an error that says what is missing."""
    if model := find(connection, reference):
        return model
    raise ModelVersion.not_found(connection, reference)


def exists(connection: Connection, name: str) -> bool:
    """Say whether a name has any version."""
    query = select(schema.models.c.version).filter_by(name=name).limit(1)
    return connection.scalar(query) is not None


def require_name(connection: Connection, name: str) -> None:
    """Refuse a name that has no version."""
    if not exists(connection, references.check_name(name)):
        raise ModelVersion.not_found(connection, Reference(name))


def newest(connection: Connection, name: str) -> ModelVersion | None:
    """A name's latest version, which need not be live."""
    query = select(schema.models).filter_by(name=name).order_by(schema.models.c.version.desc())
    row = connection.execute(query.limit(1)).first()
    return ModelVersion.of(connection, row) if row else None


def check_purpose(connection: Connection, name: str, wanted: Purpose) -> None:
    """Refuse a task or a target other than those of the name's versions."""
    if existing := newest(connection, references.check_name(name)):
        Purpose(existing.task, existing.target).require(name, wanted)


def add(
    connection: Connection,
    new: NewModel,
    blob: Blob,
    promotion: Promotion,
    judged_against: ModelVersion | None,
    job_id: str,
) -> ModelVersion:
    """Add a name's next version, in an exclusive transaction.

    Jobs are numbered in the order of their requests. This one never undoes what a later job, or a
    later call to set the alias, has done to `live`. It leaves a canary and a shadow in place.
    """
    job_number = connection.execute(select(jobs.c.number).filter_by(id=job_id)).scalar_one()
    check_purpose(connection, new.name, Purpose(new.task, new.target))
    live = connection.execute(select(schema.aliases).filter_by(name=new.name, alias=LIVE)).first()
    if promotion.promoted and live and live.job_number >= job_number:
        reason = f"{new.name}:{live.version} stays live: a later request put it there."
        promotion = promotion._replace(promoted=False, reason=reason)
    elif (live and live.version) != (judged_against and judged_against.version):
        raise LiveVersionChangedError
    promoted, reason, comparison = promotion
    outcome = {"promoted": promoted, "promotion": reason, "comparison": comparison}
    card = new.card.model_copy(update=outcome).model_dump(mode="json")
    version = counters.advance(connection, "model", new.name)
    fields = "name", "task", "target", "needs", "feedback_policy"
    values = {field: getattr(new, field) for field in fields}
    connection.execute(
        insert(schema.models).values(version=version, card=card, **values, **blob.columns())
    )
    if new.profile:
        monitoring.add_profile(connection, new.name, version, new.profile)
    if promoted:
        target = AliasTarget.of(live)._replace(version=version) if live else AliasTarget(version)
        cause = Cause(job=job_id, reason=reason)
        aliases.point(connection, new.name, LIVE, target, job_number, cause)
    elif new.card.request.get("promote") is not False:
        held = {"name": new.name, "version": version, "job": job_id, "reason": reason}
        outbox.record(connection, "promotion.held", held)
    announce(connection, TOPIC)
    return get(connection, Reference(new.name, version))


def remove(connection: Connection, reference: Reference) -> list[str]:
    """Delete the matching versions and their checkpoints, and return their files' keys."""
    learned = delete(checkpoints).filter_by(model=reference.name)
    if reference.version is not None:
        learned = learned.filter_by(version=reference.version)
    keys = ModelVersion.remove(connection, reference)
    return [*keys, *connection.scalars(learned.returning(checkpoints.c.blob))]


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
            return get(connection, references.parse(ref))

    def names(self) -> list[str]:
        with self._database.read() as connection:
            return ModelVersion.names(connection)

    def current_version(self, name: str) -> ModelVersion:
        """Return a name's live version or, if it has none, its newest."""
        found = self.current([references.check_name(name)])
        return found[0] if found else self.get(name)

    def current(self, names: list[str]) -> list[ModelVersion]:
        """The live version of each of these names, or its newest if none is live."""
        with self._database.read() as connection:
            found = (
                find(connection, Reference(name)) or newest(connection, name) for name in names
            )
            return list(filter(None, found))

    def versions(self, name: str, before: int | None, limit: int) -> list[ModelVersion]:
        """A name's versions, newest first."""
        with self._database.read() as connection:
            rows = ModelVersion.history(connection, name, before, limit)
            return [ModelVersion.of(connection, row) for row in rows]

    def aliases(self, name: str) -> dict[str, AliasTarget]:
        """Return the target of each of a name's aliases."""
        with self._database.read() as connection:
            require_name(connection, name)
            return {alias: found for (_, alias), found in aliases.targets(connection, name).items()}

    def alias_history(self, name: str, before: int | None, limit: int) -> list[Row[Any]]:
        """Return the changes to a name's aliases, newest first."""
        with self._database.read() as connection:
            require_name(connection, name)
            return aliases.history(connection, name, before, limit)

    def set_alias(self, name: str, alias: str, target: AliasTarget, cause: Cause) -> ModelVersion:
        """Make or move an alias, and return its main version."""
        reference = Reference(references.check_name(name), target.version)
        target.require_distinct()
        with self._changes.announcing(TOPIC) as connection:
            for version in target.versions:
                get(connection, Reference(name, version))
            last_job = counters.current(connection, "job").get("", 0)
            aliases.point(connection, name, references.check_name(alias), target, last_job, cause)
            return get(connection, reference)

    def delete_alias(self, name: str, alias: str, cause: Cause) -> None:
        if alias == LIVE:
            raise InvalidError("The alias `live` cannot be removed: point it at another version.")
        with self._changes.announcing(TOPIC) as connection:
            get(connection, references.parse(f"{name}@{alias}"))
            aliases.remove(connection, name, alias, cause)

    def delete(self, ref: str, everything: bool, key: str | None = None) -> None:
        """Delete a version that no alias points to, or a name with all that belongs to it.

        That includes the name's unfinished trainings, which would otherwise bring it back.
        `key` names the API key that asks.
        """
        name, version, _ = reference = references.parse_for_delete(ref, everything)
        with self._changes.announcing(TOPIC) as connection:
            if everything:
                adds_version = jobs.c.kind.in_(("train", "import_model"))
                leases.cancel(connection, jobs.c.model_name == name, adds_version)
                aliases.remove_all(connection, name, Cause(key, reason="The model was deleted."))
                connection.execute(delete(schema.schedules).filter_by(name=name))
                counters.lock(connection, "feedback", name)
                # An erasure outlives the model, or a new training would bring the user back.
                entries = delete(feedback).filter_by(model=name)
                connection.execute(entries.where(feedback.c.kind != "erasure"))
            elif alias := aliases.in_use(connection, name).get((name, version or 0)):
                raise ConflictError(
                    f"The alias {alias!r} points to {ref}: move it to another version "
                    f"first, or delete every version with '{name}?all=true'."
                )
            keys = remove(connection, reference)
            if everything:
                keys += monitoring.remove_name(connection, name)
        self._blobs.discard(keys)
