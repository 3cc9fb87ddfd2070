"""Compresses and decompresses bodies. The size limit also applies to the unpacked body."""

import asyncio
import gzip
import io
import zlib

from service.api.http.fast_routes import FastRequest, FastResponse
from service.errors import MalformedError, TooLargeError, UnsupportedMediaError
from service.settings import MEGABYTE

_PIECE_BYTES = MEGABYTE
_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}


async def unpack(call: FastRequest) -> bool:
    """Replace a compressed body by its content, and say whether it was one."""
    coding = call.headers.get(b"content-encoding", b"identity").lower()
    if coding == b"identity":
        return False
    if coding not in _WINDOW_BITS:
        raise UnsupportedMediaError("Content-Encoding must be gzip or deflate.")
    call.body = await _inflate(call, coding)
    await call.reserve_decoded(call.body)
    return True


async def pack(call: FastRequest, reply: FastResponse) -> FastResponse:
    """Return the response in gzip, if the caller accepts that."""
    if b"gzip" not in map(bytes.strip, call.headers.get(b"accept-encoding", b"").split(b",")):
        return reply
    body = await asyncio.to_thread(gzip.compress, reply.body, 1)
    return FastResponse(body, reply.status, [*reply.headers, (b"content-encoding", b"gzip")])


async def _inflate(call: FastRequest, coding: bytes) -> bytes:
    """Decompress the body piece by piece, and reserve memory for each piece."""
    stream, content, rest = zlib.decompressobj(_WINDOW_BITS[coding]), io.BytesIO(), call.body
    damaged = MalformedError(f"The body is not one whole {coding.decode()} stream.")
    megabytes = call.backend.settings.max_request_mb
    while not stream.eof:
        try:
            piece = await asyncio.to_thread(stream.decompress, rest, _PIECE_BYTES)
        except zlib.error:
            raise damaged from None
        if not piece and not stream.eof:
            raise damaged
        if content.tell() + len(piece) > megabytes * MEGABYTE:
            raise TooLargeError(
                f"Unpacked, the body is larger than the limit of {megabytes:,g} MB: "
                "send fewer rows."
            )
        await call.ticket.reserve(len(piece), "Unpacking the body")
        content.write(piece)
        rest = stream.unconsumed_tail
    if stream.unused_data:
        raise damaged
    return content.getvalue()
