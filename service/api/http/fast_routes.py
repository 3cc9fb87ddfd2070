"""Routes that FastAPI describes but does not answer: its machinery costs more than a prediction."""

import re
from collections.abc import Awaitable, Callable, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from fastapi import APIRouter

from service.api.auth.caller import Caller
from service.api.auth.permissions import Scope, requires
from service.api.backend import Backend
from service.api.common.schemas import ModelName, ModelRef, VersionNumber
from service.api.http.bodies import parse_json
from service.serving.registry import Served

JSON = ((b"content-type", b"application/json"),)
_IN_PATH = {"ref": ModelRef, "name": ModelName, "version": VersionNumber}


class FastRequest:
    """One request, as the guard has let it in."""

    __slots__ = ("backend", "body", "caller", "headers", "model_name", "params", "rows")

    body: bytes
    caller: Caller

    def __init__(self, backend: Backend, headers: dict[bytes, bytes], params: dict[str, str]):
        self.backend = backend
        self.headers = headers
        """By lower-case name."""
        self.params = params
        """The parameters in the path."""
        self.model_name = ""
        self.rows = 0
        """How many rows were answered, for the metrics."""

    def json(self) -> Any:
        return parse_json(self.body)

    async def model(self, ref: str) -> Served:
        """The model, if the caller may use it. The request is counted under its name."""
        if self.caller.models:
            self.caller.require_model(ref)
        served = await self.backend.registry.get(ref)
        self.model_name = served.name
        return served


class FastResponse(NamedTuple):
    body: bytes
    status: int = 200
    headers: Sequence[tuple[bytes, bytes]] = JSON


Handler = Callable[[FastRequest], Awaitable[FastResponse]]


def fast_route(
    router: APIRouter, path: str, *, body: Any = None, scope: Scope = "predict", **described: Any
) -> Callable[[Handler], Handler]:
    """Declare a POST route that the guard hands straight to the decorated handler.

    `body` and `described`, which FastAPI's `post` takes, only document it: the handler validates.
    """

    def declare(handler: Handler) -> Handler:
        def declaration() -> None:
            raise RuntimeError("A lean route is answered by the guard.")

        types: dict[str, Any] = {name: _IN_PATH[name] for name in re.findall(r"{(\w+)}", path)}
        types |= {"body": body} if body else {}
        parameters = [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind) for name, kind in types.items()
        ]
        vars(declaration).update(lean=handler, __signature__=Signature(parameters))
        declaration.__name__, declaration.__doc__ = handler.__name__, handler.__doc__
        router.post(path, **described)(requires(scope)(declaration))
        return handler

    return declare
