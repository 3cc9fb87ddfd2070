"""Uvicorn's HTTP connection, made to send a small answer in one packet.

Uvicorn writes an answer's head and its body apart, and each system call costs as much as a
prediction does.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HELD_BYTES = 16 * 1024


class GatheringProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._gatherer = _Gatherer(transport, self.loop)
        super().connection_made(cast(asyncio.Transport, self._gatherer))

    def eof_received(self) -> None:
        """A caller who has closed only its sending half still reads the answer."""
        self._gatherer.flush()


class _Gatherer:
    """A transport that holds small writes until the event loop's next turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held += data
        if len(self._held) > _MAX_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()
