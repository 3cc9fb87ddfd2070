"""From an upload's body to a file on disk, in bounded memory."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from service.api.http.bodies import BodyLimit
from service.errors import InvalidError, MalformedError

_WRITE_BYTES = 1 << 20


async def receive_file(request: Request, target: Path, megabytes: float) -> str:
    """Write the multipart field `file`, or else the raw body. Returns the file's own name."""
    limit = BodyLimit(megabytes, "gzip it, append it in parts, or raise FITSERVE_MAX_UPLOAD_MB")
    pieces = limit.stream(request.receive, request.headers.get("content-length"))
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() == b"multipart/form-data":
        form = _Form()
        await _write(form.file_in(pieces, options.get(b"boundary", b"")), target)
        return form.filename or ""
    await _write(pieces, target)
    return _filename(parse_options_header(request.headers.get("content-disposition"))[1])


async def _write(pieces: AsyncIterator[bytes], target: Path) -> None:
    buffer = bytearray()
    with target.open("wb") as file:
        async for piece in pieces:
            buffer += piece
            if len(buffer) >= _WRITE_BYTES:
                await asyncio.to_thread(file.write, buffer)
                buffer.clear()
        file.write(buffer)


def _filename(disposition: dict[bytes, bytes]) -> str:
    return disposition.get(b"filename", b"").decode(errors="replace")


class _Form:
    """Starlette's parser would spool the file to the system's temporary folder first."""

    def __init__(self) -> None:
        self.filename: str | None = None
        self._header = bytearray()
        self._disposition: dict[bytes, bytes] = {}
        self._content: list[bytes] = []
        self._complete = False

    async def file_in(self, body: AsyncIterator[bytes], boundary: bytes) -> AsyncIterator[bytes]:
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._on_header,
                    "on_header_value": self._on_header,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_part,
                    "on_part_data": lambda data, start, end: self._content.append(data[start:end]),
                    "on_end": self._on_end,
                },
            )
            async for piece in body:
                parser.write(piece)
                yield b"".join(self._content)
                self._content.clear()
        except FormParserError:
            self._complete = False
        if not self._complete:
            raise MalformedError("The multipart body is damaged or cut short: send it again.")
        if self.filename is None:
            raise InvalidError("The form needs a field `file`, as in `curl -F file=@data.csv`.")

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        header, name = bytes(self._header), b"content-disposition"
        if header.lower().startswith(name):
            self._disposition = parse_options_header(header[len(name) :])[1]
        self._header.clear()

    def _on_part(self) -> None:
        field = self._disposition.get(b"name", b"").decode(errors="replace")
        if field != "file" or self.filename is not None:
            raise InvalidError(
                f"The form takes one field, `file`, but has {field[:100]!r}: send the table as "
                "`file`, and options in the query, as in `/datasets?name=churn`."
            )
        self.filename = _filename(self._disposition)

    def _on_end(self) -> None:
        self._complete = True
