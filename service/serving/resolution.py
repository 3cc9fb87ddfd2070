"""Decides what a reference serves. Routes and jobs both ask here, so they give one answer."""

import hashlib
import random
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from sqlalchemy import select

from service.store import aliases, checkpoints, feedback, references, schema
from service.store.aliases import AliasTarget, Canary
from service.store.blobs import Blob
from service.store.checkpoints import Checkpoint, VersionKey
from service.store.models import FeedbackPolicy, ModelVersion
from service.store.references import LIVE, Reference
from service.store.store import Store

Ref = str | Reference
"""A reference as a caller wrote it, or the exact version of a canary or a shadow. Those answer with
their feedback, as any version behind an alias does."""


def goes_to_canary(name: str, canary: Canary, routing_key: object) -> bool:
    """Say whether the canary answers a request with this first id or user, or with none.

    A key has a fixed place between 0 and 1 for each canary version. So every process agrees on it,
    raising the share moves no key back, and the next canary is tried on other keys.
    """
    if routing_key is None:
        return random.random() < canary.share
    if isinstance(routing_key, float) and routing_key.is_integer():
        routing_key = int(routing_key)
    text = f"{name}:{canary.version}:{routing_key}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) < canary.share * 2**64


class Resolution(NamedTuple):
    """What answers for a reference: a version, and what it has taken in of the feedback log."""

    name: str
    version: int
    policy: FeedbackPolicy
    file: Blob
    """The version's file, as it was trained."""
    checkpoint: Checkpoint | None = None
    """What the version has learned online. It is served in place of `file`."""
    feedback: int | None = None
    """The last entry of the log that answers reflect, or None if they reflect none of it."""
    trial: AliasTarget | None = None
    """The target of the alias that was asked for, if it has a canary or a shadow."""

    @property
    def ref(self) -> str:
        """The exact version, such as `churn:3`."""
        return f"{self.name}:{self.version}"

    @property
    def has_overlay(self) -> bool:
        """Whether the log is laid over the model."""
        return self.policy == "overlay" and self.feedback is not None

    @property
    def served_file(self) -> Blob:
        """The file of the model that answers."""
        return self.checkpoint.blob if self.checkpoint else self.file

    def without_checkpoint(self) -> Self:
        """Return the version as it was trained, which stands in for a damaged checkpoint."""
        return self._replace(checkpoint=None, feedback=None) if self.checkpoint else self


@dataclass(frozen=True)
class Registry:
    """A snapshot of the versions, their aliases and checkpoints, and the ends of the logs."""

    versions: dict[VersionKey, Resolution]
    """Each version as it was trained, oldest first."""
    aliases: dict[tuple[str, str], AliasTarget]
    checkpoints: dict[VersionKey, Checkpoint]
    log_ends: dict[str, int]

    @classmethod
    def read(cls, store: Store, name: str | None = None) -> Self:
        """Read what the database holds on one model name, or on all of them."""
        table = schema.models
        columns = table.c["name", "version", "feedback_policy", "blob", "checksum", "size"]
        only: dict[str, Any] = {"name": name} if name else {}
        with store.database.snapshot() as connection:
            query = select(*columns).filter_by(**only).order_by(table.c.created_at)
            versions = {
                (row.name, row.version): Resolution(
                    row.name, row.version, row.feedback_policy, Blob.of(row)
                )
                for row in connection.execute(query)
            }
            targets = aliases.targets(connection, name)
            learned = checkpoints.latest(connection, name)
            return cls(versions, targets, learned, feedback.ends(connection))

    def with_new_feedback(self, store: Store) -> Self:
        """Read again only the ends of the logs, which change far more often than the rest."""
        with store.database.read() as connection:
            return replace(self, log_ends=feedback.ends(connection))

    def with_new_checkpoints(self, store: Store) -> Self:
        """Read again only the checkpoints."""
        with store.database.read() as connection:
            return replace(self, checkpoints=checkpoints.latest(connection))

    def versions_of(self, name: str) -> list[int]:
        """Return the numbers of a name's versions, in order."""
        return sorted(version for other, version in self.versions if other == name)

    def aliased(self) -> set[VersionKey]:
        """Return the versions that are behind an alias, in any role."""
        return {
            (name, one) for (name, _), target in self.aliases.items() for one in target.versions
        }

    def online_learners(self) -> list[Resolution]:
        """Return the versions that are behind an alias and that learn online, as they serve."""
        learners = (
            key for key in sorted(self.aliased()) if self.versions[key].policy == "learn_online"
        )
        return [self.resolve_version(Reference(*key), aliased=True) for key in learners]

    def resolve(self, ref: Ref) -> Resolution:
        """Say what answers for a reference: `churn:3` alone, or an alias with its feedback.

        An alias gives its main version. If that has a `trial`, `goes_to_canary` decides which
        requests go elsewhere.
        """
        if not isinstance(ref, str):
            return self.resolve_version(ref, aliased=True)
        name, version, alias = reference = references.parse(ref)
        if version is not None:
            return self.resolve_version(reference, aliased=False)
        if (target := self.aliases.get((name, alias or LIVE))) is None:
            raise ModelVersion.not_among(self.versions, reference)
        main = self.resolve_version(Reference(name, target.version), aliased=True)
        return main._replace(trial=target) if target.canary or target.shadow else main

    def resolve_version(self, exact: Reference, aliased: bool) -> Resolution:
        """Say what answers for one version, either alone or as it does behind an alias."""
        key = exact.name, exact.version or 0
        if (trained := self.versions.get(key)) is None:
            raise ModelVersion.not_among(self.versions, exact)
        if aliased and trained.policy == "overlay":
            return trained._replace(feedback=self.log_ends.get(exact.name, 0))
        if aliased and (checkpoint := self.checkpoints.get(key)):
            return trained._replace(checkpoint=checkpoint, feedback=checkpoint.position)
        return trained
