"""What datasets and models share: numbered versions, which a job can hold against deletion."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, select

from service.errors import ConflictError, NotFoundError
from service.store.blobs import Blob
from service.store.references import LIVE, Reference, UnknownNameError, parse
from service.store.schema import jobs

UNFINISHED = jobs.c.status.in_(["queued", "running"])


def held_by_jobs(connection: Connection) -> dict[str, str]:
    """Return the id of a job for each entry in the `reads` of the unfinished ones."""
    unfinished = connection.execute(select(jobs.c.id, jobs.c.reads).where(UNFINISHED))
    return {read: job.id for job in unfinished for read in job.reads}


@dataclass(frozen=True)
class Version:
    """One numbered version of a name, which never changes."""

    kind: ClassVar[str]
    table: ClassVar[Table]
    advice: ClassVar[str]
    """The advice in the error for an unknown name."""

    name: str
    version: int
    blob: Blob
    created_at: float

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.version}"

    def hold(self, connection: Connection) -> str:
        """Check that this version still exists, and return its entry for a job's `reads`.

        A version that an unfinished job lists there cannot be deleted.
        """
        reference = Reference(self.name, self.version)
        if not connection.scalar(select(self.table.c.name).where(*self.matching(reference))):
            raise self.not_found(connection, reference)
        return f"{self.kind} {self.ref}"

    @classmethod
    def matching(cls, reference: Reference) -> list[ColumnElement[bool]]:
        """Return conditions for the reference's version, or for all versions of a bare name."""
        named = cls.table.c.name == reference.name
        if reference.version is None:
            return [named]
        return [named, cls.table.c.version == reference.version]

    @classmethod
    def names(cls, connection: Connection) -> list[str]:
        return sorted(connection.scalars(select(cls.table.c.name).distinct()))

    @classmethod
    def history(
        cls, connection: Connection, name: str, before: int | None, limit: int
    ) -> Sequence[Row[Any]]:
        """Return the rows of a name's versions below `before`, newest first."""
        reference = Reference(parse(name).name)
        query = select(cls.table).where(*cls.matching(reference))
        if before is not None:
            query = query.where(cls.table.c.version < before)
        rows = connection.execute(query.order_by(cls.table.c.version.desc()).limit(limit)).all()
        if not rows and before is None:
            raise cls.not_found(connection, reference)
        return rows

    @classmethod
    def not_found(cls, connection: Connection, reference: Reference) -> NotFoundError:
        known = connection.execute(select(cls.table.c.name, cls.table.c.version))
        return cls.not_among(known, reference)

    @classmethod
    def not_among(cls, known: Iterable[Any], reference: Reference) -> NotFoundError:
        """Say why none of these pairs of name and version is the one asked for."""
        newest = dict(sorted(map(tuple, known)))
        name, version, alias = reference
        if name not in newest:
            return UnknownNameError(cls.kind, name, newest, cls.advice)
        lacking = f"alias {alias or LIVE!r}" if version is None else f"version {version}"
        return NotFoundError(
            f"The {cls.kind} {name!r} has no {lacking}: its newest is {name}:{newest[name]}."
        )

    @classmethod
    def remove(cls, connection: Connection, reference: Reference) -> list[str]:
        """Delete the matching versions, unless a job holds one, and return their files' keys."""
        statement = delete(cls.table).where(*cls.matching(reference))
        rows = connection.execute(statement.returning(cls.table.c.version, cls.table.c.blob)).all()
        if not rows:
            raise cls.not_found(connection, reference)
        deleted = {f"{cls.kind} {reference.name}:{row.version}" for row in rows}
        for read, job in held_by_jobs(connection).items():
            if read in deleted:
                raise ConflictError(f"Job {job} is using the {read}: wait for it, or cancel it.")
        return [row.blob for row in rows]
