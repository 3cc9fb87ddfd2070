"""Sample datasets, so that there is something to try at once."""

import asyncio

from fastapi import APIRouter

from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.ingest import ingest_upload
from service.api.common.lookups import require_writable
from service.api.common.pagination import Page
from service.api.http.checked_route import CheckedRoute
from service.api.http.uploads import upload_path
from service.api.routes.datasets import Dataset
from service.samples import tables
from service.tables.schema import ReadOptions

router = APIRouter(tags=["Datasets"], route_class=CheckedRoute)


@router.post("/samples")
@requires("write", "request")
async def load_samples(backend: BackendOf, caller: CallerOf, ticket: TicketOf) -> Page[Dataset]:
    """Add small generated datasets named `sample-…`, on which every example here runs.

    A name that exists is left as it is.
    """
    store, names = backend.store, {f"sample-{table}": table for table in tables.TABLES}
    for name in names:
        await require_writable(backend, caller, name)
    found = await asyncio.to_thread(store.datasets.latest, list(names))
    loaded = {dataset.name: dataset for dataset in found}
    for name in names.keys() - loaded.keys():
        async with upload_path(store) as source:
            source.write_text(await asyncio.to_thread(tables.as_csv, names[name]))
            loaded[name] = await ingest_upload(
                store, caller, ticket, name, source, ReadOptions(), None
            )
    return Page(items=[Dataset.of(loaded[name]) for name in names], next=None)
