"""Uvicorn's HTTP connection, with fewer system calls, a stall timeout and no protocol upgrades."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api.http import problems
from service.errors import RequestTimeoutError

_MAX_BUFFERED_BYTES = 16 * 1024


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, stall_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stall_seconds = stall_seconds
        self._activity = 0
        """Counts the reads, and the times that the caller has caught up with our writes."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._writer = _CoalescingTransport(transport, self.loop)
        super().connection_made(cast(asyncio.Transport, self._writer))
        # Uvicorn starts this timer only after a first answer.
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )
        self._watchdog = self.loop.call_later(self._stall_seconds / 4, self._watch, None, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._activity += 1
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                break
            except httptools.HttpParserUpgrade as upgrade:
                if self.scope["method"] == "CONNECT":
                    break
                data = self._restart_without_upgrade() + data[upgrade.args[0] :]
        return self.send_400_response("Invalid HTTP request received.")

    def eof_received(self) -> None:
        """Flush, because a caller who has closed only its sending half still reads the answer."""
        self._writer.flush()

    def resume_writing(self) -> None:
        self._activity += 1
        super().resume_writing()

    def _should_upgrade(self) -> bool:
        """Keep Uvicorn from starting a request that asks for an upgrade: it is parsed again."""
        return True

    def _restart_without_upgrade(self) -> bytes:
        """Start a new parser, and return the current request's head without `Upgrade`.

        Java's HttpClient and `curl --http2` offer `Upgrade: h2c`. A server may ignore the offer
        (RFC 9110, section 7.8), but httptools would skip the request's body.
        """
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines))

    def _watch(self, previous: tuple[int, int] | None, quiet_checks: int) -> None:
        """End the connection once the caller has kept us waiting through four checks in a row.

        One timer for each connection costs a request nothing, unlike a timeout on each read.
        """
        unsent = self.transport.get_write_buffer_size()
        progress = self._activity, unsent
        stalled = progress == previous and (unsent or self._awaits_request())
        quiet_checks = quiet_checks + 1 if stalled else 0
        if quiet_checks >= 4 and unsent:
            return self.transport.abort()
        if quiet_checks >= 4:
            self._time_out()
        self._watchdog = self.loop.call_later(
            self._stall_seconds / 4, self._watch, progress, quiet_checks
        )
        return None

    def _awaits_request(self) -> bool:
        """Whether a request has begun to arrive, and the caller is free to send the rest."""
        if self.cycle is None or self.cycle.response_complete:
            return self.timeout_keep_alive_task is None
        held_back = self.flow.read_paused or self.cycle.waiting_for_100_continue
        return self.cycle.more_body and not held_back

    def _time_out(self) -> None:
        if self.cycle is not None and not self.cycle.response_started:
            detail = f"Nothing more of the body came for {self._stall_seconds:g} s: send it again."
            body, _, headers = problems.render(RequestTimeoutError(detail), self.scope["path"], "")
            headers += [(b"content-length", b"%d" % len(body)), (b"connection", b"close")]
            head = b"".join(b"%s: %s\r\n" % header for header in headers)
            self.transport.write(b"HTTP/1.1 408 Request Timeout\r\n%s\r\n%s" % (head, body))
        self.transport.close()


class _CoalescingTransport:
    """A transport that holds small writes until the event loop's next turn.

    Uvicorn writes an answer's head and body apart, and each system call takes as long as a
    prediction does.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._buffer = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._buffer:
            self._loop.call_soon(self.flush)
        self._buffer += data
        if len(self._buffer) > _MAX_BUFFERED_BYTES:
            self.flush()

    def flush(self) -> None:
        data, self._buffer = self._buffer, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()
