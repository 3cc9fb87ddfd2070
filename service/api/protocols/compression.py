"""Bodies in gzip or deflate, held to the size limit once they are unpacked."""

import asyncio
import gzip
import zlib

from service.api.http.fast_routes import FastRequest, FastResponse
from service.errors import MalformedError, TooLargeError, UnsupportedMediaError
from service.settings import MEGABYTE

_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}


async def unpack(call: FastRequest) -> bool:
    """Replace a compressed body by its content, and say whether it was one."""
    coding = call.headers.get(b"content-encoding", b"identity").lower()
    if coding == b"identity":
        return False
    if coding not in _WINDOW_BITS:
        raise UnsupportedMediaError("Content-Encoding must be gzip or deflate.")
    megabytes = call.backend.settings.max_request_mb
    call.body = await asyncio.to_thread(_inflated, call.body, coding, megabytes)
    return True


async def pack(call: FastRequest, reply: FastResponse) -> FastResponse:
    """The reply in gzip, if the caller accepts that."""
    if b"gzip" not in map(bytes.strip, call.headers.get(b"accept-encoding", b"").split(b",")):
        return reply
    body = await asyncio.to_thread(gzip.compress, reply.body, 1)
    return FastResponse(body, reply.status, [*reply.headers, (b"content-encoding", b"gzip")])


def _inflated(body: bytes, coding: bytes, megabytes: float) -> bytes:
    stream, limit = zlib.decompressobj(_WINDOW_BITS[coding]), int(megabytes * MEGABYTE)
    damaged = MalformedError(f"The body is not one whole {coding.decode()} stream.")
    try:
        content = stream.decompress(body, limit + 1)
    except zlib.error:
        raise damaged from None
    if len(content) > limit:
        raise TooLargeError(
            f"Unpacked, the body is larger than the limit of {megabytes:,g} MB: send fewer rows."
        )
    if not stream.eof or stream.unused_data:
        raise damaged
    return content
