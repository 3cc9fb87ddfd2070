"""Fast routes: FastAPI documents them, but the middleware calls their handlers directly.

FastAPI's routing, dependencies and validation take several times as long as a prediction.

A small request is first tried on the spot, outside any task. If it turns out to need a thread or a
query, that attempt is dropped and the handler is called again. So a handler must change nothing
before it waits, and must call `ticket` or `prepare_to_wait` first.
"""

import io
import re
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from fastapi import APIRouter
from fastapi.routing import APIRoute
from starlette.types import Message, Receive

from service.admission import Ticket
from service.api.auth.caller import Caller
from service.api.auth.permissions import Scope, requires
from service.api.backend import Backend
from service.api.common.schemas import ModelName, ModelRef, VersionNumber
from service.api.http.bodies import SMALL_BODY_BYTES, decoded_size, parse_json
from service.serving.cache import Served
from service.settings import MEGABYTE

JSON = ((b"content-type", b"application/json"),)
_IN_PATH = {"ref": ModelRef, "name": ModelName, "version": VersionNumber}


class WouldWaitError(Exception):
    """Ends an attempt to answer a request on the spot."""


class FastRequest:
    """The state of one request. Other routes reach it through their dependencies."""

    body: bytes
    caller: Caller
    params: dict[str, str]
    """The parameters in the path."""
    route: APIRoute | None = None
    model_ref = ""
    issued_ticket: Ticket | None = None

    def __init__(
        self, backend: Backend, headers: dict[bytes, bytes], receive: Receive | None, id: bytes
    ) -> None:
        self.backend = backend
        self.headers = headers
        """The headers, by their names in lower case."""
        self.id = id
        self._receive = receive

    def prepare_to_wait(self) -> Receive:
        """End the attempt, if this is one. Otherwise return the source of the ASGI messages."""
        if self._receive is None:
            raise WouldWaitError
        return self._receive

    @property
    def ticket(self) -> Ticket:
        """The request's share of the memory budget. Small requests never ask for one."""
        if not self.issued_ticket:
            disconnected = partial(_disconnect, self.prepare_to_wait())
            self.issued_ticket = Ticket(self.backend.budget, disconnected)
        return self.issued_ticket

    async def read_body(self, first: Message | None = None) -> bytes:
        """Read the body, and reserve memory for it as it arrives and for what it decodes to."""
        declared, content = self.headers.get(b"content-length"), io.BytesIO()
        async for piece in self.backend.body_limit.stream(self.prepare_to_wait(), declared, first):
            if content.tell() + len(piece) >= SMALL_BODY_BYTES:
                await self.ticket.reserve(len(piece), "The body")
            if content.tell() >= MEGABYTE:
                await self.backend.budget.give_way()
            content.write(piece)
        await self.reserve_decoded(body := content.getvalue())
        return body

    async def reserve_decoded(self, body: bytes) -> None:
        """Reserve the memory that parsing this body will take, unless its caller has gone."""
        if len(body) >= SMALL_BODY_BYTES:
            reserving = self.ticket.reserve(decoded_size(body), "Decoding the body")
            await self.ticket.while_connected(reserving)

    def json(self) -> Any:
        return parse_json(self.body)

    async def model(self, ref: str, ids: Sequence[object] | None = None) -> Served:
        """Return the version that answers, if the caller may use it, and count the request there.

        The first of `ids`, which are the rows' ids or the users, decides if a canary answers.
        """
        if self.caller.models:
            self.caller.require_model(ref)
        predictions = self.backend.predictions
        if not (served := predictions.cache.loaded(ref)) or served.resolution.trial:
            self.prepare_to_wait()
            served, routing_key = await predictions.get(ref), ids[0] if ids else None
            if served.resolution.trial:
                served = await predictions.route(served, routing_key, len(self.body))
        self.model_ref = served.ref
        return served


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class FastResponse(NamedTuple):
    body: bytes
    status: int = 200
    headers: Sequence[tuple[bytes, bytes]] = JSON


Handler = Callable[[FastRequest], Coroutine[Any, Any, FastResponse]]


def fast_route(
    router: APIRouter, path: str, *, body: Any = None, scope: Scope = "predict", **described: Any
) -> Callable[[Handler], Handler]:
    """Declare a POST route that the middleware hands straight to the decorated handler.

    `body` and `described`, which go to FastAPI's `post`, only document the route. The handler
    validates the body itself, and gets its model from `call.model`, which checks the key.
    """

    def declare(handler: Handler) -> Handler:
        def declaration() -> None:
            raise RuntimeError("A fast route is answered by the middleware.")

        types: dict[str, Any] = {name: _IN_PATH[name] for name in re.findall(r"{(\w+)}", path)}
        types |= {"body": body} if body else {}
        parameters = [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind) for name, kind in types.items()
        ]
        vars(declaration).update(fast_handler=handler, __signature__=Signature(parameters))
        declaration.__name__, declaration.__doc__ = handler.__name__, handler.__doc__
        permit = requires(scope, "model" if "{" in path else "request")
        router.post(path, **described)(permit(declaration))
        return handler

    return declare
