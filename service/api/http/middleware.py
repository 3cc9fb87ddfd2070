"""The middleware that every request passes: request ids, the path prefix, metrics and the log.

It also dispatches the fast routes. All other requests go on to FastAPI.
"""

import asyncio
import re
import secrets
from itertools import count
from time import perf_counter
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs
from service.api.backend import Backend
from service.api.http.bodies import SMALL_BODY_BYTES
from service.api.http.checked_route import CheckedRoute
from service.api.http.error_handling import CLIENT_LEFT, error_response
from service.api.http.fast_routes import FastRequest, Handler, WouldWaitError
from service.store.references import name_of

_is_request_id = re.compile(rb"[\w.:-]{1,128}").fullmatch
_PIECE_BYTES = 256 * 1024
_NO_PARAMETERS: dict[str, str] = {}

_Match = tuple[CheckedRoute, Handler, dict[str, str]]


class Middleware:
    def __init__(self, app: ASGIApp, backend: Backend, routes: list[CheckedRoute]) -> None:
        self._app = app
        self._backend = backend
        self._root = backend.settings.root_path
        fast = [
            (route, route.endpoint.fast_handler)
            for route in routes
            if hasattr(route.endpoint, "fast_handler")
        ]
        self._fast_patterns = [pair for pair in fast if "{" in pair[0].path]
        self._fast_paths: dict[str, _Match] = {
            route.path: (route, handler, _NO_PARAMETERS)
            for route, handler in fast
            if "{" not in route.path
        }
        self._small_body = min(SMALL_BODY_BYTES, backend.body_limit.max_bytes)
        self._id_format = secrets.token_hex(6).encode() + b"-%x"
        self._numbers = count()
        self._logs_all = backend.settings.log_level == "debug"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, backend = perf_counter(), self._backend
        headers, path = dict(scope["headers"]), scope["path"]
        call = FastRequest(backend, headers, receive, self._request_id(headers))
        path = self._without_root(path) if self._root else path
        fast = scope["method"] == "POST" and (self._fast_paths.get(path) or self._match(path))
        try:
            if not fast:
                status = await self._pass_on(call, path, scope, receive, send)
            else:
                route, handler, call.params = fast
                call.route = route
                try:
                    call.caller = scope.get("caller") or backend.authenticator.authenticate(
                        scope, headers, route.permission
                    )
                    # A caller that sent `Expect` waits to hear whether its body is too large.
                    first = None if b"expect" in headers else await receive()
                    if (
                        first
                        and first.get("more_body") is False
                        and len(first["body"]) < self._small_body
                    ):
                        call.body = first["body"]
                    else:
                        call.body = await call.read_body(first)
                    body, status, own = await handler(call)
                except Exception as error:
                    body, status, own = error_response(error, call, path)
                own = [*own, (b"content-length", b"%d" % len(body)), (b"x-request-id", call.id)]
                await send({"type": "http.response.start", "status": status, "headers": own})
                if len(body) <= _PIECE_BYTES:
                    await send({"type": "http.response.body", "body": body})
                else:
                    await _send_in_pieces(send, body, more_body=False)
        finally:
            if call.issued_ticket:
                call.issued_ticket.release()
        return self._record(call, scope["method"], status, started, is_fast=bool(fast))

    def answer_at_once(
        self, scope: Scope, path: str, headers: dict[bytes, bytes], body: bytes
    ) -> tuple[bytes, int, list[tuple[bytes, bytes]]] | None:
        """Answer a POST to a fast route without waiting: give the body, status and headers.

        The result is None if the request has to be left for `__call__`.
        """
        started = perf_counter()
        path = self._without_root(path) if self._root else path
        fast = self._fast_paths.get(path) or self._match(path)
        if not fast or len(body) >= self._small_body:
            return None
        call = FastRequest(self._backend, headers, None, self._request_id(headers))
        route, handler, call.params = fast
        call.route, call.body = route, body
        try:
            # The scope keeps the caller, so that a second attempt does not count against its rate.
            call.caller = scope["caller"] = self._backend.authenticator.authenticate(
                scope, headers, route.permission
            )
            handler(call).send(None)
        except StopIteration as end:
            body, status, own = end.value
        except WouldWaitError:
            return None
        except Exception as error:
            body, status, own = error_response(error, call, path)
        else:
            raise RuntimeError(f"{route.path} waited without calling `prepare_to_wait`.")
        self._record(call, "POST", status, started, is_fast=True)
        length = b"content-length", b"%d" % len(body)
        return body, status, [*own, length, (b"x-request-id", call.id)]

    def _request_id(self, headers: dict[bytes, bytes]) -> bytes:
        given = headers.get(b"x-request-id")
        return given if given and _is_request_id(given) else self._id_format % next(self._numbers)

    def _without_root(self, path: str) -> str:
        """Some proxies take the prefix off, and others leave it on."""
        has_root = f"{path}/".startswith(f"{self._root}/")
        return path.removeprefix(self._root) or "/" if has_root else path

    def _record(
        self, call: FastRequest, method: str, status: int, started: float, is_fast: bool
    ) -> None:
        """Count a request that has ended, and log it."""
        seconds = perf_counter() - started
        # Requests that match no route share one label, so that callers cannot add series.
        method, label = (method, call.route.path_format) if call.route else ("", "")
        self._backend.request_metrics.count((method, label, status, call.model_ref), seconds)
        # A log line takes as long as a prediction does.
        if status >= 400 or self._logs_all or not (is_fast or _is_open(call)):
            logs.info(
                "request",
                request_id=call.id.decode(),
                method=method,
                route=label,  # The path itself may name one of the caller's users.
                status=status,
                seconds=round(seconds, 6),
                model=name_of(call.model_ref) or None,
                key_name=call.caller.name if hasattr(call, "caller") else None,
            )

    def _match(self, path: str) -> _Match | None:
        for route, handler in self._fast_patterns:
            if match := route.path_regex.match(path):
                return route, handler, match.groupdict()
        return None

    async def _pass_on(
        self, call: FastRequest, path: str, scope: Scope, receive: Receive, send: Send
    ) -> int:
        """Let FastAPI answer, with our headers added, and return the status."""
        status, complete = CLIENT_LEFT, False

        async def send_with_headers(message: Message) -> None:
            nonlocal status, complete
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = [
                    (name, quote(self._root).encode() + value if name == b"location" else value)
                    for name, value in message["headers"]
                ]
                headers += [(b"x-request-id", call.id), (b"x-content-type-options", b"nosniff")]
                await send({**message, "headers": headers})
            else:
                complete = not message.get("more_body")
                await _send_in_pieces(send, message.get("body", b""), more_body=not complete)

        state = {**scope.get("state", {}), "call": call}
        scope = {**scope, "path": self._root + path, "root_path": self._root, "state": state}
        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            # Starlette raises an error again after its handler has answered it. Only an answer
            # that was cut short is the server's concern: it must break the connection.
            if not complete:
                raise
        return status


async def _send_in_pieces(send: Send, body: bytes, more_body: bool) -> None:
    """Send no faster than the caller reads, so that its ticket covers the unsent bytes."""
    for start in range(0, len(body) or 1, _PIECE_BYTES):
        end = start + _PIECE_BYTES
        more = more_body or end < len(body)
        await send({"type": "http.response.body", "body": body[start:end], "more_body": more})
        if more:
            await asyncio.sleep(0)  # `send` never waits for a caller who reads quickly.


def _is_open(call: FastRequest) -> bool:
    return isinstance(call.route, CheckedRoute) and call.route.permission.scope == "open"
