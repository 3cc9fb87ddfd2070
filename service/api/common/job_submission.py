"""Queues a job for a route, and handles its `wait`, its `Idempotency-Key` and its answer."""

import asyncio
import hashlib
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Header, Request, Response

from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.job_polling import Job, Wait, wait_for_job
from service.store.idempotency import IdempotencyRecord
from service.store.jobs import Submission
from service.store.references import feedback_dataset_name

STARTS_JOB: dict[str, Any] = {
    "status_code": 202,
    "response_model": Job,
    "response_description": "The job has been accepted; `Location` is its address.",
    "responses": {200: {"model": Job, "description": "The job ended in `wait`: see its `status`."}},
}
IdempotencyKey = Annotated[
    str | None,
    Header(
        max_length=255,
        description="Any unique text. For a week, repeating the request with it changes nothing.",
    ),
]


def idempotency_record(request: Request, key: str, content: bytes) -> IdempotencyRecord:
    """Fingerprint a request, without its `wait`. Each API key has its own idempotency keys."""
    query = sorted(pair for pair in request.query_params.multi_items() if pair[0] != "wait")
    asked = repr((request.url.path, query)).encode()
    owner = request.state.call.caller.name
    return IdempotencyRecord(f"{owner} {key}", hashlib.sha256(asked + content).hexdigest())


async def _idempotency(
    request: Request, idempotency_key: IdempotencyKey = None
) -> IdempotencyRecord | None:
    if not idempotency_key:
        return None
    return idempotency_record(request, idempotency_key, await request.body())


IdempotencyOf = Annotated[IdempotencyRecord | None, Depends(_idempotency)]


@dataclass
class Submitter:
    """The dependency that a route calls to queue its job and get the response."""

    backend: BackendOf
    caller: CallerOf
    ticket: TicketOf
    idempotency: IdempotencyOf
    wait: Wait = 0

    async def __call__(self, submission: Submission, writes: str | None = None) -> Response:
        """Queue a job that the caller may run. `writes` names the dataset of its answers."""
        if self.caller.models:
            await asyncio.to_thread(self._authorize, submission, writes)
        job = await asyncio.to_thread(self.backend.store.jobs.submit, submission, self.idempotency)
        job = await wait_for_job(self.backend, self.ticket, job, self.wait)
        return Response(
            Job.model_validate(job).model_dump_json(),
            status_code=200 if job.ended and self.wait else 202,
            headers={"location": f"/jobs/{job.id}"},
            media_type="application/json",
        )

    def _authorize(self, submission: Submission, writes: str | None) -> None:
        caller, owners, name = self.caller, self.backend.store.owners, submission.model or ""
        for model in (name, *(version.name for version in submission.models)):
            caller.require_model(model)
        for dataset in submission.datasets:
            caller.require_dataset(dataset.name)
        if writes:
            reads = [
                f"{read.kind} {read.ref}" for read in (*submission.datasets, *submission.models)
            ]
            owners.require_writable(writes, caller.models, reads)
        if submission.trains and submission.request.get("feedback_end"):
            owners.require_free_or_owned(feedback_dataset_name(name), name)


Submit = Annotated[Submitter, Depends(Submitter)]
