"""The routes that export and import models."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse

from service.api.auth.permissions import requires
from service.api.auth.visibility import require_training_data
from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.job_polling import Wait
from service.api.common.job_submission import (
    STARTS_JOB,
    IdempotencyKey,
    Submitter,
    idempotency_record,
)
from service.api.common.lookups import dataset_for, model_for
from service.api.common.schemas import FILE, ModelRef, attachment_headers
from service.api.http.checked_route import CheckedRoute
from service.api.http.uploads import file_body, receive_file, upload_path
from service.errors import InvalidError
from service.exchange.request import Format, ModelImportRequest
from service.jobs.payloads import ImportModelPayload
from service.store.references import check_name

router = APIRouter(tags=["Models"], route_class=CheckedRoute)

_BINARY = "application/octet-stream"
# The memory that an export takes for each byte of the model's file. Trees take most, as ONNX.
_MEMORY_PER_BYTE = {"fitserve": 2, "onnx": 30}


class ImportQuery(ModelImportRequest):
    wait: Wait = 0


def _scratch_file(backend: BackendOf) -> Iterator[Path]:
    """Yield a path that lasts until the answer has been sent."""
    with backend.store.scratch() as folder:
        yield folder / "model"


ScratchFile = Annotated[Path, Depends(_scratch_file)]


@router.get(
    "/models/{ref}/export",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {_BINARY: {"schema": FILE}}}},
)
@requires("write", "model")
async def export_model(
    ref: ModelRef,
    backend: BackendOf,
    caller: CallerOf,
    ticket: TicketOf,
    path: ScratchFile,
    format: Annotated[
        Format, Query(description="`fitserve` is for another installation, `onnx` for any runtime.")
    ] = "fitserve",
    with_rows: Annotated[
        bool, Query(description="Allow a model that cannot answer without training rows.")
    ] = False,
) -> Response:
    """Download one file with the model and its card, and no training rows.

    A model that needs rows to answer, such as a recommender, is refused unless `with_rows` is set.
    """
    from service.exchange.exporting import export  # It imports every algorithm.

    store, version = backend.store, await model_for(backend, caller, ref)
    await asyncio.to_thread(require_training_data, store, caller, version)
    memory = min(_MEMORY_PER_BYTE[format] * version.blob.size, store.settings.request_memory() / 2)
    await ticket.reserve(memory, "Exporting the model")
    await asyncio.to_thread(export, store, ref, version.ref, format, with_rows, path)
    headers = attachment_headers(f"{version.name}-{version.version}.{format}")
    return FileResponse(path, 200, headers, _BINARY)


@router.post(
    "/models/import", openapi_extra=file_body("An exported model or an ONNX file."), **STARTS_JOB
)
@requires("admin", "request")
async def import_model(
    request: Request,
    query: Annotated[ImportQuery, Query()],
    backend: BackendOf,
    caller: CallerOf,
    ticket: TicketOf,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Add a version from an exported model, or from an ONNX classifier or regressor.

    Send the file as the form field `file`, or as the raw body. A job checks it and tries it out.
    """
    caller.require_model(check_name(query.name))
    datasets = [await dataset_for(backend, caller, query.dataset)] if query.dataset else []
    async with upload_path(backend.store) as source:
        await receive_file(request, source, backend.settings.max_upload_mb)
        if not source.stat().st_size:
            raise InvalidError("Send the model's file, as in `curl -F file=@churn-1.fitserve`.")
        blob = await asyncio.to_thread(backend.store.blobs.put, source, "imports")
    record = None
    if idempotency_key:
        record = idempotency_record(request, idempotency_key, blob.checksum.encode())
    exact = {"dataset": datasets[0].ref if datasets else None}
    options = ModelImportRequest(**query.model_dump(exclude={"wait"}) | exact)
    submission = ImportModelPayload(file=blob, options=options).submission(query.name, datasets)
    return await Submitter(backend, caller, ticket, record, query.wait)(submission)
