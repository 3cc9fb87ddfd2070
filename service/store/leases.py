"""The job queue as workers see it. A job is never lost, may run again, and publishes once.

Every write after the claim matches the job's id, its attempt and the status `running`. So a
worker whose job was cancelled, or whose lease has passed to another worker, changes nothing.
"""

import os
import socket
from typing import Any, NamedTuple

import psutil
from sqlalchemy import ColumnElement, Connection, Update, and_, delete, exists, select, update

from service.store.database import Database, put
from service.store.job_history import finish
from service.store.schema import Now, jobs, workers

RETRIES = 3


class Lease(NamedTuple):
    """One worker's right to run one attempt at a job."""

    job: str
    attempt: int
    kind: str
    request: dict[str, Any]


def end(connection: Connection, lease: Lease, status: str, **values: Any) -> bool:
    """End the job, and return whether the lease was still held."""
    return finish(connection, _held(lease), status, **values) == 1


def cancel(connection: Connection, *conditions: ColumnElement[bool]) -> None:
    """End the unfinished jobs that match, so that their workers can publish nothing."""
    finish(connection, and_(*conditions), "cancelled")


class Leases:
    """Hands out leases that last `seconds` unless they are renewed."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self._seconds = seconds

    def claim(self) -> Lease | None:
        """Take the job that has waited longest, if there is one that may start."""
        waiting, other = jobs.alias("waiting"), jobs.alias("other")
        its_turn = ~exists().where(other.c.series == waiting.c.series, other.c.status == "running")
        oldest = select(waiting.c.id).where(waiting.c.status == "queued", its_turn)
        oldest = oldest.order_by(waiting.c.number).limit(1)
        with self._database.read() as connection:  # An idle worker takes no write lock.
            if not connection.scalar(oldest):
                return None
        statement = (
            update(jobs)
            .where(jobs.c.id == oldest.with_for_update(skip_locked=True).scalar_subquery())
            .values(status="running", attempt=jobs.c.attempt + 1)
            .values(started_at=Now(), lease_until=Now() + self._seconds)
            .returning(jobs.c.id, jobs.c.attempt, jobs.c.kind, jobs.c.request)
        )
        with self._database.write() as connection:
            row = connection.execute(statement).first()
        return Lease(*row) if row else None

    def renew(self, lease: Lease, progress: float, cost: float | None) -> bool:
        """Extend the lease and record the job's progress. Return whether it was still held."""
        values = {"lease_until": Now() + self._seconds, "progress": progress, "cost": cost}
        return self._execute(update(jobs).where(_held(lease)).values(values))

    def is_cancelled(self, lease: Lease) -> bool:
        with self._database.read() as connection:
            query = select(jobs.c.id).filter_by(id=lease.job, status="cancelled")
            return connection.execute(query).first() is not None

    def fail(self, lease: Lease, error: str) -> None:
        with self._database.write() as connection:
            end(connection, lease, "failed", error=error[:2000].replace("\0", ""))

    def release(self, lease: Lease) -> None:
        """Put the job back in the queue without spending one of its retries."""
        self._execute(_requeue(_held(lease)))

    def retry(self, lease: Lease, cause: str) -> None:
        """Put the job back after a crash, or fail it if it has had all of its retries."""
        self._retry(_held(lease), cause)

    def retry_expired(self) -> bool:
        """Treat jobs whose worker has gone silent as crashed. Return whether there were any."""
        expired = (jobs.c.status == "running") & (jobs.c.lease_until < Now())
        return self._retry(expired, "its worker stopped answering")

    def heartbeat(self, capacity: int) -> None:
        """Record, for half a lease, that this process can run `capacity` jobs at once."""
        host, until = socket.gethostname(), Now() + self._seconds / 2
        with self._database.write() as connection:
            put(connection, workers, host=host, pid=os.getpid(), slots=capacity, alive_until=until)

    def worker_count(self) -> int:
        """Count the jobs that can run at once. A killed worker on this machine is left out."""
        with self._database.read() as connection:
            rows = connection.execute(select(workers).where(workers.c.alive_until > Now())).all()
        here = socket.gethostname()
        return sum(row.slots for row in rows if row.host != here or psutil.pid_exists(row.pid))

    def forget_gone_workers(self) -> None:
        with self._database.write() as connection:
            connection.execute(delete(workers).where(workers.c.alive_until < Now()))

    def _retry(self, crashed: ColumnElement[bool], cause: str) -> bool:
        spent, crashes = jobs.c.crashes >= RETRIES, jobs.c.crashes + 1
        error = f"The job was tried {RETRIES + 1} times; the last time, {cause}."
        with self._database.write() as connection:
            requeued = connection.execute(_requeue(crashed & ~spent).values(crashes=crashes))
            failed = finish(connection, crashed & spent, "failed", crashes=crashes, error=error)
            return requeued.rowcount + failed > 0

    def _execute(self, statement: Update) -> bool:
        with self._database.write() as connection:
            return connection.execute(statement).rowcount > 0


def _held(lease: Lease) -> ColumnElement[bool]:
    return and_(jobs.c.id == lease.job, jobs.c.attempt == lease.attempt, jobs.c.status == "running")


def _requeue(which: ColumnElement[bool]) -> Update:
    return update(jobs).where(which).values(status="queued", progress=0.0, cost=None)
