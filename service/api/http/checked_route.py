"""The class of every route: it checks the key, the query and the body before the handler runs."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from functools import cached_property
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, iter_route_contexts

from algorithms.errors import suggestion
from service.api.auth.permissions import Permission
from service.api.backend import get_caller
from service.api.http.bodies import SMALL_BODY_BYTES, parse_json
from service.api.http.fast_routes import FastRequest
from service.errors import InvalidError

_PATH_PARAMETERS = {"model": ("ref", "name"), "dataset": ("ref", "name"), "job": ("id",)}


class CheckedRoute(APIRoute):
    @cached_property
    def permission(self) -> Permission:
        """What the route declares with `requires`. Raises if that does not fit the route."""
        permission = getattr(self.endpoint, "permission", None)
        if not isinstance(permission, Permission):
            raise TypeError(f"The route {self.path} must declare its permission with @requires.")
        resource, first = permission.resource, next(iter(self.param_convertors), None)
        if resource in _PATH_PARAMETERS:
            fits = first in _PATH_PARAMETERS[resource]
        elif resource in ("request", "listing") and not hasattr(self.endpoint, "fast_handler"):
            fits = any(part.call is get_caller for part in _with_dependencies(self.dependant))
        else:
            fits = resource == "installation" or first not in ("ref", "name", "id")
        if not fits:
            raise TypeError(f"The route {self.path} cannot check the resource {resource!r}.")
        return permission

    @cached_property
    def _query_parameters(self) -> list[str]:
        return sorted(
            name
            for part in _with_dependencies(self.dependant)
            for field in part.query_params
            for name in getattr(field.field_info.annotation, "model_fields", [field.alias])
        )

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_and_handle(request: Request) -> Response:
            call: FastRequest = request.state.call
            call.route, authenticator = self, call.backend.authenticator
            call.caller = authenticator.authenticate(request.scope, call.headers, self.permission)
            name = next(iter(request.path_params.values()), "")
            call.caller = await authenticator.authorize(call.caller, self.permission, name)
            if self.permission.scope != "open":
                self._check_query(request)
            if self.body_field:
                request = await _JsonRequest.read(request, call)
            return await handle(request)

        return check_and_handle

    def _check_query(self, request: Request) -> None:
        for name in request.query_params:
            if name not in self._query_parameters:
                hint = suggestion(name, self._query_parameters)
                raise InvalidError(f"The query parameter `{name[:100]}` is unknown{hint}")


def checked_routes(app: FastAPI) -> list[CheckedRoute]:
    """Return all of the app's routes. Raises if one of them would go unchecked."""
    routes = []
    for context in iter_route_contexts(app.routes):
        if not (isinstance(route := context.original_route, CheckedRoute) and route.permission):
            raise TypeError(f"The router of {context.path} needs route_class=CheckedRoute.")
        routes.append(route)
    return routes


class _JsonRequest(Request):
    """A request whose body has been read within the limits and parsed, whatever its media type."""

    _content: bytes
    _parsed: Any

    @classmethod
    async def read(cls, original: Request, call: FastRequest) -> "_JsonRequest":
        body = await call.read_body()
        # `curl -d` calls its JSON a form.
        headers = call.headers | {b"content-type": b"application/json"}
        request = cls({**original.scope, "headers": list(headers.items())}, original.receive)
        request._content = body
        if len(body) >= SMALL_BODY_BYTES:
            request._parsed = await asyncio.to_thread(parse_json, body)
        elif body:
            request._parsed = parse_json(body)
        return request

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._parsed


def _with_dependencies(dependant: Dependant) -> Iterator[Dependant]:
    yield dependant
    for dependency in dependant.dependencies:
        yield from _with_dependencies(dependency)
