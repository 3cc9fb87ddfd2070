"""The routes that list, follow and cancel jobs."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query
from fastapi.responses import StreamingResponse

from service.api.auth.permissions import requires
from service.api.auth.visibility import newest_jobs
from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.job_polling import Job, Wait, follow, wait_for_job
from service.api.common.pagination import Page, PaginationOf
from service.api.http.checked_route import CheckedRoute
from service.store import jobs
from service.store.jobs import Status

router = APIRouter(tags=["Jobs"], route_class=CheckedRoute)

_KEEP_ALIVE_SECONDS = 15


async def _named_job(
    id: Annotated[
        str, Path(description="The `id` from the answer that started it, or from `GET /jobs`.")
    ],
    backend: BackendOf,
) -> jobs.Job:
    return await backend.job_reader.get(id)


NamedJob = Annotated[jobs.Job, Depends(_named_job)]


@router.get("/jobs")
@requires("write", "listing")
def list_jobs(
    backend: BackendOf,
    caller: CallerOf,
    paging: PaginationOf,
    status: Annotated[Status | None, Query(description="Only jobs in this state.")] = None,
) -> Page[Job]:
    """List the jobs, newest first."""
    found = newest_jobs(backend.store, caller, paging.limit + 1, paging.number, status)
    backend.store.changes.try_refresh()
    items, after = paging.cut(found, lambda job: job.number)
    return Page(items=[Job.model_validate(job) for job in items], next=after)


@router.get("/jobs/{id}")
@requires("write", "job")
async def get_job(job: NamedJob, backend: BackendOf, ticket: TicketOf, wait: Wait = 0) -> Job:
    """Show the job as it is now or, with `wait`, as soon as it has ended."""
    return Job.model_validate(await wait_for_job(backend, ticket, job, wait))


@router.get(
    "/jobs/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}}},
)
@requires("write", "job")
async def follow_job(job: NamedJob, backend: BackendOf) -> StreamingResponse:
    """Follow a job as server-sent events, each with the job as its `data`, until it ends."""

    async def events() -> AsyncIterator[str]:
        sent, sent_at = None, time.monotonic()
        async for latest in follow(backend, job, float("inf")):
            if latest != sent or time.monotonic() > sent_at + _KEEP_ALIVE_SECONDS:
                sent, sent_at = latest, time.monotonic()
                yield f"data: {Job.model_validate(latest).model_dump_json()}\n\n"

    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


@router.post("/jobs/{id}/cancel")
@requires("write", "job")
def cancel_job(job: NamedJob, backend: BackendOf) -> Job:
    """Stop a job, so that it publishes nothing. The answer is 409 if it succeeded or failed."""
    return Job.model_validate(backend.store.jobs.cancel(job.id))
