"""Writes an upload's body to a file, in bounded memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from service.api.common.schemas import FILE
from service.api.http.bodies import BodyLimit
from service.errors import InvalidError, MalformedError
from service.settings import MEGABYTE
from service.store.store import Store


def file_body(description: str) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that calls `receive_file`."""
    field = FILE | {"description": description}
    form = {"type": "object", "required": ["file"], "properties": {"file": field}}
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": FILE},
    }
    return {"requestBody": {"required": True, "content": content}}


@asynccontextmanager
async def upload_path(store: Store) -> AsyncIterator[Path]:
    """Yield a path in a scratch folder. Removing a large file takes long, so a thread does it."""
    cleanup = ExitStack()
    try:
        yield cleanup.enter_context(store.scratch()) / "upload"
    finally:
        await asyncio.to_thread(cleanup.close)


async def receive_file(request: Request, target: Path, megabytes: float) -> str:
    """Write the multipart field `file`, or else the raw body, and return the file's own name."""
    limit = BodyLimit(megabytes, "gzip it, append it in parts, or raise FITSERVE_MAX_UPLOAD_MB")
    headers = request.headers
    pieces = limit.stream(request.receive, headers.get("content-length"))
    media_type, _ = parse_options_header(headers.get("content-type"))
    with target.open("wb") as file:
        if media_type.lower() == b"multipart/form-data":
            return await _FileFormParser(headers, pieces, file).write_file()
        async for batch in _batched(pieces):
            await asyncio.to_thread(file.writelines, batch)
    _, disposition = parse_options_header(headers.get("content-disposition"))
    return disposition.get(b"filename", b"").decode(errors="replace")


async def _batched(pieces: AsyncGenerator[bytes]) -> AsyncGenerator[list[bytes]]:
    """Gather the pieces, since handing one to a thread takes longer than writing it."""
    batch, size = [], 0
    async for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece)) >= MEGABYTE:
            yield batch
            batch, size = [], 0
    yield batch


class _FileFormParser(MultiPartParser):
    """Starlette's parser, made to write to our file rather than the system's temporary folder."""

    def __init__(self, headers: Headers, pieces: AsyncGenerator[bytes], file: BinaryIO) -> None:
        super().__init__(headers, pieces)
        self._upload = UploadFile(file)
        self._complete = False

    async def write_file(self) -> str:
        try:
            await self.parse()
        except MultiPartException:
            self._complete = False
        if not self._complete:
            raise MalformedError("The multipart body is damaged or cut short: send it again.")
        if not self.items:
            raise InvalidError("The form needs a field `file`, as in `curl -F file=@data.csv`.")
        return self._upload.filename or ""

    def on_headers_finished(self) -> None:
        super().on_headers_finished()
        part = self._current_part
        if part.field_name != "file" or self.items:
            raise InvalidError(
                f"The form takes one field, `file`, but has {part.field_name[:100]!r}: send the "
                "table as `file`, and options in the query, as in `/datasets?name=churn`."
            )
        if part.file:
            self._upload.filename = part.file.filename
            part.file.file.close()
        part.file = self._upload

    def on_end(self) -> None:
        self._complete = True
