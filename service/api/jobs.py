"""Looking at jobs, waiting for them and cancelling them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query
from fastapi.responses import StreamingResponse

from service.api.backend import Backend, BackendOf, CallerOf, until
from service.api.paging import Page, PagingOf
from service.api.problems import Schema
from service.errors import UnavailableError
from service.store import jobs
from service.store.jobs import Status

router = APIRouter(tags=["Jobs"])

Wait = Annotated[
    float,
    Query(ge=0, le=86_400, description="Answer when the job ends, or after this many seconds."),
]
# Jobs on this machine ring a bell as they end; progress and other machines need a poll.
_POLL_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15


class Job(Schema):
    """Work that goes on in the background."""

    id: str
    """Names the job in `/jobs/{id}`."""
    kind: str
    """What it does, such as `train`."""
    status: Status
    """`queued` and `running` will change; the others are final."""
    progress: float
    """From 0 to 1."""
    cost: float | None
    """The latest value of what the fit is minimising."""
    model: str | None
    """The reference of the model version that it made."""
    result: dict[str, Any] | None
    """What it found, once it has succeeded."""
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
    """The job now and after each look, until it ends, time is up or the server stops."""
    deadline = time.monotonic() + seconds
    news = None
    while True:
        if job.status == "succeeded":  # Whoever is told so may use its model at once.
            await asyncio.to_thread(backend.store.changes.try_refresh)
        yield job
        if job.ended or backend.draining or (left := deadline - time.monotonic()) <= 0:
            return
        if news:
            await until(news, min(left, _POLL_SECONDS))
        news = backend.news
        with suppress(UnavailableError):
            job = await asyncio.to_thread(backend.store.jobs.get, job.id)


async def awaited(backend: Backend, job: jobs.Job, seconds: float) -> jobs.Job:
    async for latest in follow(backend, job, seconds):
        job = latest
    return job


def _named_job(
    id: Annotated[str, Path(description="The job's id.")], backend: BackendOf, caller: CallerOf
) -> jobs.Job:
    job = backend.store.jobs.get(id)
    caller.require_model(job.model_name or "")
    return job


NamedJob = Annotated[jobs.Job, Depends(_named_job)]


@router.get("/jobs")
def list_jobs(
    backend: BackendOf,
    caller: CallerOf,
    paging: PagingOf,
    status: Annotated[Status | None, Query(description="Only jobs in this state.")] = None,
) -> Page[Job]:
    """Newest first."""
    found = backend.store.jobs.newest(paging.number, paging.limit + 1, status, caller.models)
    backend.store.changes.try_refresh()
    items, after = paging.cut(found, lambda job: job.number)
    return Page(items=[Job.model_validate(job) for job in items], next=after)


@router.get("/jobs/{id}")
async def get_job(job: NamedJob, backend: BackendOf, wait: Wait = 0) -> Job:
    """The job as it is now or, with `wait`, as soon as it has ended."""
    return Job.model_validate(await awaited(backend, job, wait))


@router.get(
    "/jobs/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}}},
)
async def follow_job(job: NamedJob, backend: BackendOf) -> StreamingResponse:
    """Server-sent events. Each one's `data` is the job, with its progress and cost."""

    async def events() -> AsyncIterator[str]:
        sent, sent_at = None, time.monotonic()
        async for latest in follow(backend, job, float("inf")):
            if latest != sent or time.monotonic() > sent_at + _KEEP_ALIVE_SECONDS:
                sent, sent_at = latest, time.monotonic()
                yield f"data: {Job.model_validate(latest).model_dump_json()}\n\n"

    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


@router.post("/jobs/{id}/cancel")
def cancel_job(job: NamedJob, backend: BackendOf) -> Job:
    """Stop a job, so that it publishes nothing. 409 if it has already succeeded or failed."""
    return Job.model_validate(backend.store.jobs.cancel(job.id))
