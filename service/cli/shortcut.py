"""Answers a small prediction request as it is read, without ASGI.

Uvicorn's task, messages and timer for one request take longer than a prediction does. A request
that cannot be answered on the spot is handed to Uvicorn as though it had never been held back.
"""

import re
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from service.cli.connections import HttpProtocol

_MAX_BODY_BYTES = 16 * 1024
_is_plain_path = re.compile(rb"/[\w/.:@-]*").fullmatch
_UNUSUAL_HEADERS = frozenset({b"content-encoding", b"expect", b"transfer-encoding", b"upgrade"})


class ShortcutProtocol(HttpProtocol):
    """Tries `Middleware.answer_at_once` on the first request of each read, if that holds all of it.

    Later requests of a read take their turns in Uvicorn, so one caller cannot hold the event loop.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._answer_at_once = self.app_state["answer_at_once"]
        self._may_hold = False
        self._held: dict[bytes, bytes] | None = None
        """The headers of the request that is being held back from Uvicorn."""
        self._body = b""
        self._answered_at = 0.0
        self._answered: object = None
        """The scope of the last request that was answered here."""

    def data_received(self, data: bytes) -> None:
        # Only an idle connection has this timer. Restarting it is slow, so it is left running.
        timer, self.timeout_keep_alive_task = self.timeout_keep_alive_task, None
        self._may_hold = timer is not None and self._answer_at_once is not None
        self._answered = None
        super().data_received(data)
        if self._held is not None:
            self._hand_over()
        if timer and self._answered is self.scope:
            self.timeout_keep_alive_task = timer
        elif timer:
            timer.cancel()

    def timeout_keep_alive_handler(self) -> None:
        if (left := self._answered_at + self.timeout_keep_alive - monotonic()) > 0:
            self.timeout_keep_alive_task = self.loop.call_later(
                left, self.timeout_keep_alive_handler
            )
        else:
            super().timeout_keep_alive_handler()

    def on_headers_complete(self) -> None:
        may_hold, self._may_hold, parser = self._may_hold, False, self.parser
        if may_hold and parser.get_method() == b"POST" and _is_plain_path(self.url):
            headers = dict(self.headers)
            if (
                0 < int(headers.get(b"content-length", 0)) <= _MAX_BODY_BYTES
                and _UNUSUAL_HEADERS.isdisjoint(headers)
                and parser.get_http_version() == "1.1"
                and parser.should_keep_alive()
                and not self.flow.write_paused
                and monotonic() < self.deadline
            ):
                self._held, self._body = headers, b""
                return
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._body += body

    def on_message_complete(self) -> None:
        if self._held is not None:
            path = self.url.decode()
            if response := self._answer_at_once(self.scope, path, self._held, self._body):
                body, status, headers = response
                lines = [b"%s: %s\r\n" % one for one in self.server_state.default_headers + headers]
                self.transport.write(b"".join([STATUS_LINE[status], *lines, b"\r\n", body]))
                self._held, self._answered, self._answered_at = None, self.scope, monotonic()
                return
            self._hand_over()
        super().on_message_complete()

    def _hand_over(self) -> None:
        self._held = None
        super().on_headers_complete()
        super().on_body(self._body)
