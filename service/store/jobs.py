"""The job queue as its callers see it: submit, look, cancel. Workers use `leases`."""

import re
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from sqlalchemy import Connection, func, insert, select

from service.errors import ConflictError, NotFoundError, TooManyRequestsError
from service.store import counters, idempotency, leases
from service.store.changes import Changes
from service.store.database import Database
from service.store.datasets import Dataset
from service.store.idempotency import IdempotencyRecord
from service.store.models import ModelVersion, Purpose, check_purpose
from service.store.notifier import Notifier
from service.store.schema import Now, jobs
from service.store.versions import UNFINISHED

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Submission:
    kind: str
    request: dict[str, Any]
    """The JSON that the job is given, with exact references."""
    model: str | None = None
    """The name of the model that the job makes or uses."""
    datasets: Sequence[Dataset] = ()
    models: Sequence[ModelVersion] = ()
    """The versions that it reads, which cannot be deleted until it ends."""
    trains: Purpose | None = None
    """Given if it adds a version to `model`."""
    series: str | None = None
    """Jobs of a series run one at a time, and a new one joins one that is still queued."""


@dataclass(frozen=True)
class Job:
    id: str
    number: int
    kind: str
    status: Status
    model_name: str | None
    attempt: int
    progress: float
    cost: float | None
    model: str | None
    result: dict[str, Any] | None
    error: str | None
    created_at: float
    started_at: float | None
    finished_at: float | None

    @classmethod
    def of(cls, row: Sequence[Any]) -> Self:
        return cls(*row)

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


_COLUMNS = [jobs.c[field.name] for field in fields(Job)]


class Jobs:
    def __init__(self, database: Database, changes: Changes, capacity: int) -> None:
        self.notifier = Notifier(f"jobs {database.url}")
        """Rung when a worker has something to start or to stop."""
        self._database = database
        self._changes = changes
        self._capacity = capacity

    def submit(
        self, submission: Submission, idempotency_record: IdempotencyRecord | None = None
    ) -> Job:
        with self._database.exclusive() as connection:
            if not (job_id := idempotency.recall(connection, idempotency_record)):
                job_id = self.enqueue(connection, submission)
                idempotency.keep(connection, idempotency_record, job_id)
            job = _get(connection, job_id)
        self.notifier.notify()
        return job

    def enqueue(self, connection: Connection, submission: Submission) -> str:
        """Add a job in the caller's exclusive transaction, and return its id."""
        queued = jobs.c.status == "queued"
        if submission.series:
            twins = select(jobs.c.id).where(queued, jobs.c.series == submission.series)
            # Locked, or a worker could start it before it can see what this transaction wrote.
            if twin := connection.scalar(twins.with_for_update()):
                return str(twin)
        elif connection.execute(select(func.count()).where(queued)).scalar_one() >= self._capacity:
            detail = f"{self._capacity:,} jobs are waiting already: try again when some have run."
            raise TooManyRequestsError(detail, retry_after=10)
        if submission.model and submission.trains:
            _check_purpose(connection, submission.model, submission.trains)
        job_id = uuid.uuid4().hex
        statement = insert(jobs).values(
            id=job_id,
            number=counters.advance(connection, "job", ""),
            kind=submission.kind,
            status="queued",
            request=submission.request,
            reads=[read.hold(connection) for read in (*submission.datasets, *submission.models)],
            model_name=submission.model,
            purpose=submission.trains,
            series=submission.series,
        )
        connection.execute(statement)
        return job_id

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            return _get(connection, job_id)

    def newest(
        self, before: int | None, limit: int, status: Status | None, models: Collection[str]
    ) -> list[Job]:
        """Jobs numbered below `before`; only those of `models`, if any are given."""
        query = select(*_COLUMNS).order_by(jobs.c.number.desc()).limit(limit)
        if before is not None:
            query = query.where(jobs.c.number < before)
        if status:
            query = query.where(jobs.c.status == status)
        if models:
            query = query.where(jobs.c.model_name.in_(models))
        with self._database.read() as connection:
            return [Job.of(row) for row in connection.execute(query)]

    def cancel(self, job_id: str) -> Job:
        """End a job now. Its worker finds the lease gone, and can publish nothing."""
        with self._database.write() as connection:
            leases.cancel(connection, jobs.c.id == job_id)
            job = _get(connection, job_id)
        if job.status != "cancelled":
            raise ConflictError(f"The job has already {job.status}, so it cannot be cancelled.")
        self.notifier.notify()
        self._changes.notifier.notify()
        return job

    def totals(self) -> Sequence[Sequence[Any]]:
        """For each kind and status: the count, and the seconds spent waiting and running."""
        waited = func.coalesce(jobs.c.started_at, jobs.c.finished_at, Now()) - jobs.c.created_at
        ran = func.coalesce(jobs.c.finished_at - jobs.c.started_at, 0.0)
        query = select(jobs.c.kind, jobs.c.status, func.count(), func.sum(waited), func.sum(ran))
        with self._database.read() as connection:
            return connection.execute(query.group_by(jobs.c.kind, jobs.c.status)).all()


def _get(connection: Connection, job_id: str) -> Job:
    query = select(*_COLUMNS).where(jobs.c.id == job_id)
    if re.fullmatch("[0-9a-f]{32}", job_id) and (row := connection.execute(query).first()):
        return Job.of(row)
    raise NotFoundError(f"There is no job {job_id[:200]!r}: see `GET /jobs`.")


def _check_purpose(connection: Connection, name: str, wanted: Purpose) -> None:
    """Check against the name's versions, and against those that are on their way."""
    check_purpose(connection, name, wanted)
    coming = select(jobs.c.purpose).where(UNFINISHED, jobs.c.model_name == name)
    for purpose in filter(None, connection.scalars(coming).all()):
        Purpose(*purpose).require(name, wanted)
