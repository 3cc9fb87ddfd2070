"""The schema of a job, and the polling behind `?wait=` and job events."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from fastapi import Query

from service.admission import Ticket
from service.api.backend import Backend, wait_for_event
from service.api.common.schemas import Schema
from service.errors import UnavailableError
from service.store import jobs
from service.store.jobs import Status

Wait = Annotated[
    float,
    Query(ge=0, le=86_400, description="Answer when the job ends, or after this many seconds."),
]
# A job on this machine notifies us when it ends. Progress, and other machines, need polling.
_POLL_SECONDS = 0.25
# The event loop's timers may fire this much too early.
_TIMER_SECONDS = 0.002


class Job(Schema):
    """Work that goes on in the background."""

    id: str
    """The job's name in `/jobs/{id}`."""
    kind: str
    """What it does, such as `train`."""
    status: Status
    """`queued` and `running` will change; the others are final."""
    progress: float
    """How far it has got, from 0 to 1."""
    cost: float | None
    """The latest value of what the fit is minimising."""
    model: str | None
    """The reference of the model version that it made."""
    result: dict[str, Any] | None
    """What it found, once it has succeeded. The route that started it describes the fields."""
    error: str | None
    """Why it failed."""
    attempt: int
    """How many times it has been started."""
    created_at: datetime
    """When it was accepted."""
    started_at: datetime | None
    """When its latest attempt began."""
    finished_at: datetime | None
    """When it ended."""


async def follow(backend: Backend, job: jobs.Job, seconds: float) -> AsyncIterator[jobs.Job]:
    """Yield the job now and after each poll, until it ends, time is up or the server stops."""
    deadline = time.monotonic() + seconds
    notified = None
    while True:
        if job.status == "succeeded":  # The caller may ask its new model at once, so refresh.
            await asyncio.to_thread(backend.store.changes.try_refresh)
        yield job
        if job.ended or backend.draining or (left := deadline - time.monotonic()) <= 0:
            return
        if notified:
            # All waiters poll at the same moments, so that they share a query.
            until_poll = _POLL_SECONDS - time.monotonic() % _POLL_SECONDS
            await wait_for_event(notified, min(left, until_poll + _TIMER_SECONDS))
        notified = backend.notified
        with suppress(UnavailableError):
            job = await backend.job_reader.get(job.id)


async def wait_for_job(backend: Backend, ticket: Ticket, job: jobs.Job, seconds: float) -> jobs.Job:
    """Return the job once it has ended or time is up. Polling stops if the caller hangs up."""

    async def last_state() -> jobs.Job:
        latest = job
        async for state in follow(backend, job, seconds):
            latest = state
        return latest

    return await (ticket.while_connected(last_state()) if seconds else last_state())
