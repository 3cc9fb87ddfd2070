"""Lists each route's errors by their status, since Swagger UI does not match a range like 4XX."""

from collections.abc import Iterator
from typing import Any

from service.api.http import problems
from service.api.http.checked_route import CheckedRoute

_MEANINGS = {
    "400": "The request cannot be read.",
    "401": "The API key is missing, unknown or revoked. In Swagger UI, press Authorize.",
    "403": "The key lacks the scope, or is limited to other models.",
    "404": "Something that the request names does not exist.",
    "409": "The request conflicts with what is stored, or with a job.",
    "413": "The request is past a limit of size.",
    "415": "The body's format or encoding is not supported.",
    "422": "A field, a parameter or a cell is wrong. `detail` says which, and what to do.",
    "429": "There are too many requests or queued jobs. Try again after `Retry-After` seconds.",
    "503": "The service is busy or stopping, or cannot reach its database or files.",
    "507": "The disk is full.",
    "4XX": "The request cannot be met for another reason.",
    "5XX": "The service has failed.",
}


def replace_error_schemas(components: dict[str, Any]) -> None:
    """Put the schema of our errors in the place of FastAPI's."""
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    components["schemas"]["Problem"] = problems.Problem.model_json_schema()
    components["responses"] = {}


def add_errors(
    operation: dict[str, Any], method: str, route: CheckedRoute, components: dict[str, Any]
) -> None:
    """Give the operation its errors. Each is described once, among the `components`."""
    statuses = set(_statuses(operation, method, route))
    name, content = "Problem", _content(problems.MEDIA_TYPE, "Problem")
    if fields := problems.protocol_error_fields(route.path):
        name = "InferenceError" if len(fields) == 1 else "MLflowError"
        content = _content("application/json", name)
        components["schemas"][name] = _protocol_error(fields)
        statuses = {"400" if status == "422" else status for status in statuses}
    operation["responses"].pop("422", None)
    for status in filter(statuses.__contains__, _MEANINGS):
        response = {"description": _MEANINGS[status], "content": content}
        components["responses"][name + status] = response
        operation["responses"][status] = {"$ref": f"#/components/responses/{name}{status}"}


def _statuses(operation: dict[str, Any], method: str, route: CheckedRoute) -> Iterator[str]:
    scope, body = route.permission.scope, operation.get("requestBody")
    yield from ("503", "4XX", "5XX")
    if scope != "open":
        yield from ("401", "403", "422", "429")
    if body or route.param_convertors:
        yield "404"
    if body:
        yield from ("400", "413")
    if body and (len(body["content"]) > 1 or problems.protocol_error_fields(route.path)):
        yield "415"
    if method != "GET" and scope != "predict":
        yield from ("409", "507")


def _content(media_type: str, schema: str) -> dict[str, Any]:
    return {media_type: {"schema": {"$ref": f"#/components/schemas/{schema}"}}}


def _protocol_error(fields: tuple[str, ...]) -> dict[str, Any]:
    properties = {field: {"type": "string", "description": "What went wrong."} for field in fields}
    return {"type": "object", "required": list(fields), "properties": properties}
