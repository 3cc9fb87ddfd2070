"""Turns any exception into a response: problem details, another protocol's error, or a page."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from algorithms.errors import suggestion
from service import logs
from service.admission import ClientDisconnectedError
from service.api.auth.permissions import Permission
from service.api.http import problems
from service.api.http.checked_route import checked_routes
from service.api.http.fast_routes import FastRequest, FastResponse
from service.api.pages.rendering import error_page
from service.errors import NotFoundError, ServiceError
from service.store.references import UnknownNameError

CLIENT_LEFT = 499
"""The status under which a request is counted if its caller hung up, as in nginx."""


def add_error_handlers(app: FastAPI) -> None:
    for kind in (Exception, RequestValidationError):
        app.add_exception_handler(kind, _handle_error)
    app.add_exception_handler(HTTPException, _handle_routing_error)


def error_response(error: Exception, call: FastRequest, path: str) -> FastResponse:
    """Describe an error to the caller. If the fault is ours, log it and say only where it is."""
    if isinstance(error, ClientDisconnectedError | ClientDisconnect):
        return FastResponse(b"", CLIENT_LEFT)
    route, request_id = call.route, call.id.decode()
    body_type: Any = route.body_field.field_info.annotation if route and route.body_field else None
    if not (problem := problems.explain(error, body_type)):
        logs.failure("request failed", error, request_id=request_id)
        problem = ServiceError(f"fitserve met a fault: its log has it under {request_id}.")
    if isinstance(problem, UnknownNameError) and call.caller.models:
        problem.detail = f"{problem.fact}."
    # Java's default client accepts HTML too, so a path with no route needs a browser's own type.
    wanted = b"text/html" if route else b"application/xhtml+xml"
    is_page = not route or route.response_class is HTMLResponse
    if is_page and wanted in call.headers.get(b"accept", b""):
        return error_page(call.backend.settings.root_path, problem)
    return FastResponse(*problems.render(problem, path, request_id))


async def _handle_error(request: Request, error: Exception) -> Response:
    body, status, headers = error_response(error, request.state.call, _route_path(request))
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})


async def _handle_routing_error(request: Request, error: Exception) -> Response:
    """Say which path or method may have been meant, but only to a caller with a key."""
    call: FastRequest = request.state.call
    if call.route:
        return await _handle_error(request, error)
    try:
        permission = Permission("any", "none")
        call.backend.authenticator.authenticate(request.scope, call.headers, permission)
    except ServiceError as refusal:
        return await _handle_error(request, refusal)
    routes, path = checked_routes(request.app), _route_path(request)
    matching = [route for route in routes if route.path_regex.match(path)]
    if methods := sorted({method for route in matching for method in route.methods or ()}):
        detail = f"This path takes the method {' or '.join(methods)}: see /docs."
        response = await _handle_error(request, HTTPException(405, detail))
        response.headers["allow"] = ", ".join(methods)
        return response
    hint = suggestion(path, [route.path for route in routes if "{" not in route.path], "see /docs")
    return await _handle_error(request, NotFoundError(f"There is nothing at this path{hint}"))


def _route_path(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(request.scope["root_path"])
