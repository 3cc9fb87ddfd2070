"""The job queue as workers see it. A job is never lost, may run again, and publishes once.

Every write after the claim matches the job's id, its attempt and `running`. A worker that has
been cancelled, or has lost its lease to another, therefore changes nothing.
"""

import os
import socket
from typing import Any, NamedTuple

import psutil
from sqlalchemy import ColumnElement, Connection, Update, case, delete, exists, select, update

from service.store.database import Database, upsert
from service.store.schema import Now, jobs, workers
from service.store.versions import UNFINISHED

RETRIES = 3


class Lease(NamedTuple):
    job: str
    attempt: int
    kind: str
    request: dict[str, Any]


def end(connection: Connection, lease: Lease, status: str, **values: Any) -> bool:
    """End the job, and say whether the lease was still held."""
    statement = _held(lease).values(status=status, finished_at=Now(), **values)
    return connection.execute(statement).rowcount == 1


def cancel(connection: Connection, *conditions: ColumnElement[bool]) -> None:
    """End the unfinished jobs that match, so that their workers can publish nothing."""
    statement = update(jobs).where(UNFINISHED, *conditions)
    connection.execute(statement.values(status="cancelled", finished_at=Now()))


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self._seconds = seconds

    def claim(self) -> Lease | None:
        """Take the job that has waited longest."""
        waiting, other = jobs.alias("waiting"), jobs.alias("other")
        its_turn = ~exists().where(other.c.series == waiting.c.series, other.c.status == "running")
        oldest = select(waiting.c.id).where(waiting.c.status == "queued", its_turn)
        oldest = oldest.order_by(waiting.c.number).limit(1).with_for_update(skip_locked=True)
        statement = (
            update(jobs)
            .where(jobs.c.id == oldest.scalar_subquery())
            .values(status="running", attempt=jobs.c.attempt + 1)
            .values(started_at=Now(), lease_until=Now() + self._seconds)
            .returning(jobs.c.id, jobs.c.attempt, jobs.c.kind, jobs.c.request)
        )
        with self._database.write() as connection:
            row = connection.execute(statement).first()
        return Lease(*row) if row else None

    def renew(self, lease: Lease, progress: float, cost: float | None) -> bool:
        """Keep the job for longer, and say whether the lease was still held."""
        until = Now() + self._seconds
        return self._run(_held(lease).values(lease_until=until, progress=progress, cost=cost))

    def fail(self, lease: Lease, error: str) -> None:
        with self._database.write() as connection:
            end(connection, lease, "failed", error=error[:2000].replace("\0", ""))

    def release(self, lease: Lease) -> None:
        """Put the job back through no fault of its own."""
        self._run(_held(lease).values(status="queued", progress=0.0, cost=None))

    def retry(self, lease: Lease, cause: str) -> None:
        """Put the job back after a crash, or fail it if it has had its retries."""
        self._run(_crashed(_held(lease), cause))

    def retry_expired(self) -> bool:
        """Treat jobs whose worker has gone silent as crashed, and say whether there were any."""
        expired = update(jobs).where(jobs.c.status == "running", jobs.c.lease_until < Now())
        return self._run(_crashed(expired, "its worker stopped answering"))

    def report(self, slots: int) -> None:
        """Tell health checks that this process can run `slots` jobs, for half a lease."""
        values = {"slots": slots, "alive_until": Now() + self._seconds / 2}
        with self._database.write() as connection:
            connection.execute(
                upsert(connection, workers)
                .values(host=socket.gethostname(), pid=os.getpid(), **values)
                .on_conflict_do_update(index_elements=["host", "pid"], set_=values)
            )

    def worker_count(self) -> int:
        """How many jobs can run at once. On this machine a killed worker is missed at once."""
        with self._database.read() as connection:
            rows = connection.execute(select(workers).where(workers.c.alive_until > Now())).all()
        here = socket.gethostname()
        return sum(row.slots for row in rows if row.host != here or psutil.pid_exists(row.pid))

    def forget_gone_workers(self) -> None:
        with self._database.write() as connection:
            connection.execute(delete(workers).where(workers.c.alive_until < Now()))

    def _run(self, statement: Update) -> bool:
        with self._database.write() as connection:
            return connection.execute(statement).rowcount > 0


def _held(lease: Lease) -> Update:
    return update(jobs).filter_by(id=lease.job, attempt=lease.attempt, status="running")


def _crashed(chosen: Update, cause: str) -> Update:
    def if_spent(value: Any, otherwise: Any = None) -> ColumnElement[Any]:
        return case((jobs.c.crashes >= RETRIES, value), else_=otherwise)

    return chosen.values(
        crashes=jobs.c.crashes + 1,
        progress=0.0,
        cost=None,
        status=if_spent("failed", "queued"),
        finished_at=if_spent(Now()),
        error=if_spent(f"The job was tried {RETRIES + 1} times; the last time, {cause}."),
    )
