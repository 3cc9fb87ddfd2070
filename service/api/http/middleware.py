"""The one way in: request ids, access, body limits, errors, counters and the log.

Lean routes are answered from here, and all others are passed on to FastAPI.
"""

import re
import secrets
from itertools import count
from time import perf_counter
from urllib.parse import parse_qs

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send
from starlette.types import Scope as ASGIScope

from algorithms.errors import suggestion
from service import logs
from service.api.backend import Backend
from service.api.http import problems
from service.api.http.bodies import BodyLimit, parse_json
from service.api.http.fast_routes import FastRequest, FastResponse
from service.api.http.route_table import Route, RouteTable
from service.api.pages.rendering import refusal
from service.errors import InvalidError, ServiceError
from service.store.references import UnknownNameError

_FIT_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}").fullmatch
_CLIENT_LEFT = 499


class Middleware:
    def __init__(self, app: FastAPI, backend: Backend) -> None:
        # Without Starlette's error handlers in between, every error comes back here.
        self._app = AsyncExitStackMiddleware(app.router)
        self._fastapi = app
        self._backend = backend
        self._routes = RouteTable(app)
        self._limit = BodyLimit(
            backend.settings.max_request_mb,
            "send fewer rows at once, or upload them and use /predict/batch",
        )
        self._id_format = secrets.token_hex(6).encode() + b"-%x"
        self._numbers = count()
        self._logs_all = backend.settings.log_level == "debug"

    async def __call__(self, scope: ASGIScope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._live(receive, send)
        started = perf_counter()
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not request_id or not _FIT_REQUEST_ID(request_id):
            request_id = self._id_format % next(self._numbers)
        route, params = self._routes.find(scope["method"], scope["path"])
        call, reply = FastRequest(self._backend, headers, params), None
        try:
            call.caller = caller = self._backend.authenticator.admit(headers, route.need)
            if route.model_param:
                caller.require_model(params[route.model_param])
            if route.lean:
                call.body = await self._limit.read(receive, headers.get(b"content-length"))
                reply = await route.lean(call)
            else:
                await self._pass_on(route, call, scope, receive, _tagging(send, scope, request_id))
        except ClientDisconnect:
            scope["status"] = _CLIENT_LEFT
        except Exception as error:
            reply = self._problem(error, route, call, scope["path"], request_id.decode())
            if "status" in scope:  # Half an answer has gone: the caller must see it break off.
                raise
        if reply:
            body, status, own = reply
            tags = (b"content-length", b"%d" % len(body)), (b"x-request-id", request_id)
            await send({"type": "http.response.start", "status": status, "headers": [*own, *tags]})
            await send({"type": "http.response.body", "body": body})
        else:
            status = scope.get("status", _CLIENT_LEFT)
        seconds = perf_counter() - started
        labels = route.method, route.path, status, call.model_name
        self._backend.request_metrics.count(labels, call.rows, seconds)
        # A line costs as much as a prediction does.
        if status >= 400 or self._logs_all or not (route.lean or route.need == "open"):
            _log(route, call, status, seconds, request_id)
        return None

    async def _pass_on(
        self, route: Route, call: FastRequest, scope: ASGIScope, receive: Receive, send: Send
    ) -> None:
        if route.dataset_param:
            call.caller.require_dataset(call.params[route.dataset_param])
        if route.query is not None:
            _check_query(scope["query_string"], route.query)
        if not route.streams:
            body = await self._limit.read(receive, call.headers.get(b"content-length"))
            receive = _replaying(body, receive)
            if body and route.body:
                parse_json(body)
                # `curl -d` calls its JSON a form.
                headers = call.headers | {b"content-type": b"application/json"}
                scope["headers"] = list(headers.items())
        scope.update(app=self._fastapi, backend=self._backend, caller=call.caller)
        await self._app(scope, receive, send)

    def _problem(
        self, error: Exception, route: Route, call: FastRequest, path: str, request_id: str
    ) -> FastResponse:
        if not (problem := problems.explain(error, route.body)):
            logs.failure("request failed", error, request_id=request_id)
            problem = ServiceError(f"fitserve met a fault: its log has it under {request_id}.")
        if isinstance(problem, UnknownNameError) and call.caller.models:
            problem.detail = f"{problem.fact}."
        if route.page and b"text/html" in call.headers.get(b"accept", b""):
            return refusal(problem)
        allowed = []
        if isinstance(error, HTTPException) and error.status_code == 404:
            hint = suggestion(path, self._routes.fixed_paths(), "see /docs")
            problem.detail = f"There is nothing at this path{hint}"
        elif isinstance(error, HTTPException) and error.status_code == 405:
            methods = self._routes.methods_at(path)
            problem.detail = f"This path takes the method {' or '.join(methods)}: see /docs."
            allowed = [(b"allow", ", ".join(methods).encode())]
        body, status, headers = problems.render(problem, path, request_id)
        return FastResponse(body, status, headers + allowed)

    async def _live(self, receive: Receive, send: Send) -> None:
        """ASGI's lifespan protocol."""
        await receive()
        async with self._backend.running():
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})


def _check_query(query: bytes, known: frozenset[str]) -> None:
    for name in parse_qs(query.decode("latin-1"), keep_blank_values=True):
        if name not in known:
            hint = suggestion(name, sorted(known))
            raise InvalidError(f"The query parameter `{name[:100]}` is unknown{hint}")


def _tagging(send: Send, scope: ASGIScope, request_id: bytes) -> Send:
    """Add the request id to an answer, and note its status in the scope."""

    async def tagged(message: Message) -> None:
        if message["type"] == "http.response.start":
            scope["status"] = message["status"]
            tags = (b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")
            message["headers"] = [*message["headers"], *tags]
        await send(message)

    return tagged


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def _log(route: Route, call: FastRequest, status: int, seconds: float, request_id: bytes) -> None:
    """The route stands for the path, which may name one of the caller's users."""
    logs.info(
        "request",
        request_id=request_id.decode(),
        method=route.method,
        route=route.path,
        status=status,
        seconds=round(seconds, 6),
        model=call.model_name or None,
        key_name=call.caller.name if hasattr(call, "caller") else None,
    )
