"""Ends jobs, and keeps what is known about finished ones cheap to read.

Totals are added up as each job ends, so reading them never scans the jobs. Internal jobs, which
nobody asked for, are pruned. A job that a user submitted is kept.
"""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, delete, func, select, update

from service.store import outbox
from service.store.database import upsert
from service.store.schema import Now, job_totals, jobs
from service.store.versions import UNFINISHED

# The scheduler of `learn` jobs counts the failures among these to choose how long to back off.
KEPT_PER_SERIES = 10
# A long backlog goes a little at a time, so that no transaction takes long.
_MAX_PRUNED_AT_ONCE = 1000


class JobTotal(NamedTuple):
    """How many jobs of one kind have ended with one status, and the time that they took."""

    kind: str
    status: str
    jobs: int
    wait_seconds: float
    run_seconds: float


def finish(connection: Connection, which: ColumnElement[bool], status: str, **values: Any) -> int:
    """End the unfinished jobs that match `which`, setting `values` too, and return how many."""
    statement = (
        update(jobs)
        .where(which, UNFINISHED)
        .values(status=status, finished_at=Now(), **values)
        .returning(*jobs.c["id", "kind", "model_name", "series"])
        .returning(*jobs.c["created_at", "started_at", "finished_at"])
    )
    ended = connection.execute(statement).all()
    for job in sorted(ended, key=lambda job: job.kind):  # A fixed order prevents deadlocks.
        _add_to_totals(connection, job, status)
        _record_event(connection, job, status)
        if job.series:
            _prune(connection, job.series)
    return len(ended)


def totals(connection: Connection) -> list[JobTotal]:
    """Return the totals of all jobs that have ended, pruned ones included."""
    return [JobTotal(*row) for row in connection.execute(select(job_totals))]


def unfinished_counts(connection: Connection) -> dict[str, int]:
    """Count the jobs that are queued, and those that are running."""
    query = select(jobs.c.status, func.count()).where(UNFINISHED).group_by(jobs.c.status)
    return {"queued": 0, "running": 0} | {row[0]: row[1] for row in connection.execute(query)}


def _add_to_totals(connection: Connection, job: Row[Any], status: str) -> None:
    started = job.started_at or job.finished_at
    added = {
        "jobs": 1,
        "wait_seconds": started - job.created_at,
        "run_seconds": job.finished_at - started,
    }
    sums = {name: job_totals.c[name] + value for name, value in added.items()}
    statement = upsert(connection, job_totals).values(kind=job.kind, status=status, **added)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["kind", "status"], set_=sums)
    )


def _record_event(connection: Connection, job: Row[Any], status: str) -> None:
    """Tell the webhook of any failure, and of the success of a job that is not internal."""
    # A job's error and result may quote cells, so the receiver fetches them with a key of its own.
    data = {"job": job.id, "kind": job.kind, "name": job.model_name}
    if status == "failed":
        outbox.record(connection, "job.failed", data)
    elif status == "succeeded" and not job.series:
        outbox.record(connection, "job.succeeded", data)


def _prune(connection: Connection, series: str) -> None:
    old = (
        select(jobs.c.id)
        .where(jobs.c.series == series, jobs.c.finished_at.is_not(None))
        .order_by(jobs.c.number.desc())
        .offset(KEPT_PER_SERIES)
        .limit(_MAX_PRUNED_AT_ONCE)
        .with_for_update(skip_locked=True)
    )
    if ids := connection.scalars(old).all():
        connection.execute(delete(jobs).where(jobs.c.id.in_(ids)))
