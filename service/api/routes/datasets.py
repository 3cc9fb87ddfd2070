"""The routes that upload, describe and download datasets."""

import asyncio
import re
from contextlib import ExitStack
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import Field
from starlette.types import Receive, Scope, Send

from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.ingest import ingest_upload
from service.api.common.job_submission import IdempotencyKey, idempotency_record
from service.api.common.lookups import require_writable
from service.api.common.pagination import Page, PaginationOf
from service.api.common.schemas import FILE, DatasetName, DatasetRef, Schema, attachment_headers
from service.api.common.table_reads import READS_TABLE
from service.api.http.checked_route import CheckedRoute
from service.api.http.uploads import file_body, receive_file, upload_path
from service.errors import InvalidError
from service.store import blobs, datasets, references
from service.tables import export
from service.tables.schema import Column, ReadOptions
from service.wording import columns_of

router = APIRouter(tags=["Datasets"], route_class=CheckedRoute)

_MAX_PAGE_BYTES = 8 * 2**20
_PARQUET = "application/vnd.apache.parquet"
_EXTENSIONS = re.compile(r"(\.\w+)?(\.gz)?$", re.IGNORECASE)


class Dataset(Schema):
    """One immutable version of a table."""

    name: str
    """The name that all its versions share."""
    version: int
    """The version's number, which counts from 1 and is never reused."""
    ref: str
    """`name:version`, which always means these rows."""
    rows: int
    """How many rows it has."""
    columns: list[Column]
    """Each column's type and statistics."""
    notes: list[str]
    """Every guess that was made, and every line that was set aside."""
    note_columns: list[list[str]]
    """For each note, the columns that it concerns. Release 0.1.0 recorded none."""
    options: ReadOptions
    """The overrides that it was read with, which the next version keeps."""
    bytes: int
    """The size of its files. After an append it shares most of them with the version before."""
    created_at: datetime
    """When it was stored."""

    @classmethod
    def of(cls, stored: datasets.Dataset) -> Self:
        own = {
            key: getattr(stored, key) for key in ("name", "version", "ref", "bytes", "created_at")
        }
        own["note_columns"] = stored.info.note_columns or columns_of(stored.info.notes)
        return cls.model_validate(dict(stored.info) | own)


class Correlation(Schema):
    """How the numeric columns vary together; null where that is undefined."""

    columns: list[str]
    """The rows and columns of both matrices."""
    covariance: list[list[float | None]]
    """Sample covariances, each over the rows that have both values."""
    correlation: list[list[float | None]]
    """Pearson correlations, over the same rows."""


class UploadOptions(ReadOptions):
    name: str | None = Field(
        None, description="A known name gets its next version. Default: the file's name."
    )


def _named_dataset(ref: DatasetRef, backend: BackendOf) -> datasets.Dataset:
    return backend.store.datasets.get(ref)


NamedDataset = Annotated[datasets.Dataset, Depends(_named_dataset)]


@router.post(
    "/datasets",
    status_code=201,
    response_model=Dataset,
    openapi_extra=file_body("The table, in any of the formats above."),
)
@requires("write", "request")
async def upload_dataset(
    request: Request,
    query: Annotated[UploadOptions, Query()],
    backend: BackendOf,
    caller: CallerOf,
    ticket: TicketOf,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Store a table, which is sent as the form field `file` or as the raw body.

    It may be CSV or TSV (also gzipped), xlsx, xls, ods, Parquet, JSON records, JSON Lines, or a zip
    of images with a folder for each class. Leave the options empty, unless the answer's `notes`
    show a wrong guess.
    """
    if query.name is not None:
        await require_writable(backend, caller, references.check_name(query.name))
    sent = ReadOptions.model_fields.keys() & request.query_params.keys()
    options = ReadOptions(**query.model_dump(include=sent))
    async with upload_path(backend.store) as source:
        filename = await receive_file(request, source, backend.settings.max_upload_mb)
        if not (name := query.name or _name_of_file(filename)):
            raise InvalidError(
                "Give the dataset a name, as in `/datasets?name=churn`, or send a named file, "
                "as in `curl -F file=@churn.csv`, with the @."
            )
        await require_writable(backend, caller, name)
        record = None
        if idempotency_key:
            content = name + await asyncio.to_thread(blobs.checksum, source)
            record = idempotency_record(request, idempotency_key, content.encode())
        made = await ingest_upload(backend.store, caller, ticket, name, source, options, record)
    # FastAPI would write the answer on the event loop, which takes long for a wide table.
    answer = await asyncio.to_thread(lambda: Dataset.of(made).model_dump_json())
    headers = {"location": f"/datasets/{quote(made.ref, safe=':')}"}
    return Response(answer, 201, headers, "application/json")


def _name_of_file(filename: str) -> str:
    return references.name_from(_EXTENSIONS.sub("", re.split(r"[/\\]", filename)[-1][:255]))


@router.get("/datasets")
@requires("write", "listing")
def list_datasets(backend: BackendOf, caller: CallerOf, paging: PaginationOf) -> Page[Dataset]:
    """List the newest version of each dataset, in order of name."""
    stored = backend.store.datasets
    names, after = paging.names(list(filter(caller.may_use_dataset, stored.names())))
    return Page(items=[Dataset.of(dataset) for dataset in stored.latest(names)], next=after)


@router.get("/datasets/{ref}")
@requires("write", "dataset")
def get_dataset(dataset: NamedDataset) -> Dataset:
    """Show a dataset's columns, their statistics, and notes on how it was read."""
    return Dataset.of(dataset)


@router.get("/datasets/{name}/versions")
@requires("write", "dataset")
def list_dataset_versions(
    name: DatasetName,
    backend: BackendOf,
    paging: PaginationOf,
) -> Page[Dataset]:
    """List a dataset's versions, newest first."""
    found = backend.store.datasets.versions(name, paging.number, paging.limit + 1)
    items, after = paging.cut(found, lambda dataset: dataset.version)
    return Page(items=[Dataset.of(dataset) for dataset in items], next=after)


@router.get("/datasets/{ref}/rows", dependencies=READS_TABLE)
@requires("write", "dataset")
def list_rows(
    dataset: NamedDataset, backend: BackendOf, paging: PaginationOf
) -> Page[dict[str, Any]]:
    """List the rows as they were understood. A cursor is a row's number, from 0.

    A page of very large rows has fewer than `limit`: follow `next` until it is null.
    """
    table, start = backend.store.datasets.open(dataset), paging.number or 0
    count = min(paging.limit, int(_MAX_PAGE_BYTES // table.row_bytes(table.names)) + 1)
    rows, end = export.read_rows(table, start, count), start + count
    return Page(items=rows, next=str(end) if end < dataset.info.rows else None)


@router.get(
    "/datasets/{ref}/download",
    dependencies=READS_TABLE,
    response_class=Response,
    responses={200: {"content": {"text/csv": {"schema": FILE}, _PARQUET: {"schema": FILE}}}},
)
@requires("write", "dataset")
def download_dataset(
    dataset: NamedDataset,
    backend: BackendOf,
    format: Annotated[
        Literal["csv", "parquet"],
        Query(description="Parquet is exact. In CSV, no cell can run as a spreadsheet formula."),
    ] = "csv",
) -> Response:
    """Download the whole table, once its files have been checked for damage."""
    headers = attachment_headers(f"{dataset.name}-{dataset.version}.{format}")
    with ExitStack() as cleanup:
        store = backend.store
        # On a full disk, whatever needs no scratch space can still be downloaded.
        scratch = None if store.disk.is_full() else cleanup.enter_context(store.scratch())
        table = store.datasets.open(dataset, scratch)
        content: Response
        if format == "csv":
            content = StreamingResponse(export.csv_chunks(table), 200, headers, "text/csv")
        elif table.file:
            content = FileResponse(table.file, 200, headers, _PARQUET)
        else:
            path = export.parquet_file(table, scratch or cleanup.enter_context(store.scratch()))
            content = FileResponse(path, 200, headers, _PARQUET)
        return _ResponseWithCleanup(content, cleanup.pop_all())


class _ResponseWithCleanup(Response):
    """Sends another response and then cleans up, even if the caller hangs up halfway."""

    def __init__(self, content: Response, cleanup: ExitStack) -> None:
        super().__init__()
        self._content, self._cleanup = content, cleanup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._content(scope, receive, send)
        finally:
            await asyncio.to_thread(self._cleanup.close)


@router.get("/datasets/{ref}/correlation", dependencies=READS_TABLE)
@requires("write", "dataset")
def get_correlation(dataset: NamedDataset, backend: BackendOf) -> Correlation:
    """Compute the covariance and correlation of every pair of numeric columns."""
    return Correlation(**export.correlation(backend.store.datasets.open(dataset)))
