"""The routes that list the operator's sources, and import a dataset from one."""

import asyncio

from fastapi import APIRouter, Response

from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.job_submission import STARTS_JOB, Submit
from service.api.common.lookups import require_importable
from service.api.common.pagination import Page, PaginationOf
from service.api.common.schemas import Schema
from service.api.http.checked_route import CheckedRoute
from service.jobs.import_submission import import_submission
from service.sources.request import DatasetImportRequest, SourceKind, kind_of

router = APIRouter(tags=["Datasets"], route_class=CheckedRoute)


class Source(Schema):
    """A database or a bucket from which datasets can be imported."""

    name: str
    """What `source` calls it."""
    kind: SourceKind
    """A `sql` source takes a `query`, and a `storage` source a `path`."""


@router.get("/sources")
@requires("write", "listing")
def list_sources(backend: BackendOf, caller: CallerOf, paging: PaginationOf) -> Page[Source]:
    """List the sources that this key may import from."""
    urls = backend.settings.sources
    names, after = paging.names(sorted(filter(caller.may_use_source, urls)))
    items = [Source(name=name, kind=kind_of(urls[name].get_secret_value())) for name in names]
    return Page(items=items, next=after)


@router.post("/datasets/import", **STARTS_JOB)
@requires("write", "request")
async def import_dataset(
    body: DatasetImportRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Start a job that reads a query's rows, or a file in a bucket, into a dataset.

    Its `result` has the new version as `dataset`, and its number of `rows`. If there is nothing to
    append, it has the newest version, and `changed` is false.
    """
    await asyncio.to_thread(require_importable, backend, caller, body)
    return await submit(import_submission(body, caller.models, caller.model_for_dataset(body.name)))
