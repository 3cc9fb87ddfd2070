"""The job queue as its callers see it: submit, look, cancel. Workers use `leases`."""

import heapq
import re
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from sqlalchemy import Connection, func, insert, select

from service.errors import ConflictError, NotFoundError, TooManyRequestsError
from service.store import counters, idempotency, job_history, leases, owners
from service.store.changes import Changes
from service.store.database import Database
from service.store.datasets import Dataset
from service.store.idempotency import IdempotencyRecord
from service.store.job_history import JobTotal
from service.store.models import ModelVersion, Purpose, check_purpose
from service.store.notifier import Notifier
from service.store.schema import jobs
from service.store.versions import UNFINISHED

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
_is_id = re.compile("[0-9a-f]{32}").fullmatch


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
    """The task and target, if the job adds a version to `model`."""
    series: str | None = None
    """Marks an internal job, which the service starts itself. The jobs of a series run one at a
    time, a new one merges into one that is still queued, and only the latest few are kept."""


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
    reads: list[str]

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


_COLUMNS = [jobs.c[field.name] for field in fields(Job)]


class Jobs:
    def __init__(self, database: Database, changes: Changes, capacity: int) -> None:
        self.notifier = Notifier(f"jobs {database.url}")
        """Notifies workers that there is a job to start or to stop."""
        self._database = database
        self._changes = changes
        self._capacity = capacity

    def submit(
        self, submission: Submission, idempotency_record: IdempotencyRecord | None = None
    ) -> Job:
        with self._database.exclusive() as connection:
            if not (job_id := idempotency.recall(connection, idempotency_record)):
                if not submission.series:
                    self._database.require_room()
                job_id = self.enqueue(connection, submission)
                idempotency.keep(connection, idempotency_record, job_id)
            job = _get(connection, job_id)
        self.notifier.notify()
        return job

    def enqueue(self, connection: Connection, submission: Submission) -> str:
        """Add a job in the caller's exclusive transaction, and return its id."""
        queued = jobs.c.status == "queued"
        if submission.series:
            duplicates = select(jobs.c.id).where(queued, jobs.c.series == submission.series)
            # The lock keeps a worker from starting it before this transaction's writes show.
            if duplicate := connection.scalar(duplicates.with_for_update()):
                return str(duplicate)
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
        if submission.model:
            names = [dataset.name for dataset in submission.datasets]
            owners.record_job(connection, submission.model, names, bool(submission.trains))
        return job_id

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            return _get(connection, job_id)

    def find(self, ids: Collection[str]) -> dict[str, Job]:
        """Return those of these jobs that exist, by id."""
        query = select(*_COLUMNS).where(jobs.c.id.in_(list(filter(_is_id, ids))))
        with self._database.read() as connection:
            return {row.id: Job(*row) for row in connection.execute(query)}

    def newest(
        self, before: int | None, limit: int, status: Status | None, models: Collection[str]
    ) -> list[Job]:
        """List the jobs numbered below `before`, and only those of `models` if any are given."""
        query = select(*_COLUMNS).order_by(jobs.c.number.desc()).limit(limit)
        if before is not None:
            query = query.where(jobs.c.number < before)
        if status:
            query = query.where(jobs.c.status == status)
        # One query for several names would have to sort all of their jobs.
        queries = [query.where(jobs.c.model_name == name) for name in set(models)] or [query]
        with self._database.read() as connection:
            found = [Job(*row) for one in queries for row in connection.execute(one)]
        return heapq.nlargest(limit, found, key=lambda job: job.number)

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

    def totals(self) -> tuple[dict[str, int], list[JobTotal]]:
        """Return the number of queued and of running jobs, and the totals of finished ones."""
        with self._database.snapshot() as connection:
            return job_history.unfinished_counts(connection), job_history.totals(connection)


def _get(connection: Connection, job_id: str) -> Job:
    query = select(*_COLUMNS).where(jobs.c.id == job_id)
    if _is_id(job_id) and (row := connection.execute(query).first()):
        return Job(*row)
    raise NotFoundError(f"There is no job {job_id[:200]!r}: see `GET /jobs`.")


def _check_purpose(connection: Connection, name: str, wanted: Purpose) -> None:
    """Check a purpose against the name's versions, and against its unfinished trainings."""
    check_purpose(connection, name, wanted)
    pending = select(jobs.c.purpose).where(UNFINISHED, jobs.c.model_name == name)
    for purpose in filter(None, connection.scalars(pending).all()):
        Purpose(*purpose).require(name, wanted)
