"""Describes errors as RFC 9457 problem details, whose `detail` is one sentence."""

import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any, get_args

import orjson
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from algorithms.errors import FitError, suggestion
from service.api.common.schemas import Schema
from service.errors import InvalidError, ServiceError, TooLargeError
from service.store.blobs import full_disk
from service.wording import listed

MEDIA_TYPE = "application/problem+json"
Headers = list[tuple[bytes, bytes]]

# Pydantic puts the name of a union's member among the keys that lead to a fault.
_UNION_MEMBER = re.compile(r"(constrained-)?(int|float|str|bool)|.*\[.*\]|([A-Z][a-z]+)+")
_MLFLOW_PATH = re.compile(r"/models/.*/(invocations|ping)", re.DOTALL)
_MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}
_PLACES = {"query": "The query parameter", "header": "The header", "path": "In the path,"}


class Problem(Schema):
    """An error, as RFC 9457 problem details."""

    type: str
    """Always `about:blank`: the status says what kind of problem it is."""
    title: str
    """The status's name."""
    status: int
    """The HTTP status."""
    detail: str
    """What went wrong, and what to do about it."""
    request_id: str
    """Names this request in the service's log."""
    absent_column: str | None = None
    """A column that the request names and the table lacks, if that is the fault."""


class _HttpError(ServiceError):
    """An error of Starlette's, such as a 404 from its router."""

    def __init__(self, cause: HTTPException) -> None:
        super().__init__(cause.detail)
        vars(self)["status"] = cause.status_code


def explain(error: BaseException, body: type[BaseModel] | None = None) -> ServiceError | None:
    """Return the error to show the caller, or None if the fault is ours.

    `body` is the schema of the route's body, from which field names are suggested.
    """
    match error:
        case ServiceError():
            return error
        case FitError():
            return InvalidError(str(error))
        case RequestValidationError():
            return InvalidError(_describe_validation(error.errors(), body, located=True))
        case ValidationError():
            return InvalidError(_describe_validation(error.errors(), body, located=False))
        case HTTPException():
            return _HttpError(error)
        case MemoryError():
            return TooLargeError("The request needs more memory than there is: send less at once.")
    return full_disk(error)


def render(error: ServiceError, path: str, request_id: str) -> tuple[bytes, int, Headers]:
    """Return the body, status and headers of the error's response."""
    detail = _sendable(error.detail)
    headers = [(b"www-authenticate", b"Bearer")] if error.status == 401 else []
    if error.retry_after is not None:
        headers.append((b"retry-after", b"%d" % error.retry_after))
    if form := protocol_error_fields(path):
        status = 400 if error.status == 422 else error.status
        code = _MLFLOW_CODES.get(status, "BAD_REQUEST" if status < 500 else "INTERNAL_ERROR")
        body = {field: code if field == "error_code" else detail for field in form}
        return orjson.dumps(body), status, [*headers, (b"content-type", b"application/json")]
    problem = Problem(
        type="about:blank",
        title=HTTPStatus(error.status).phrase,
        status=error.status,
        detail=detail,
        request_id=request_id,
        absent_column=error.absent_column and _sendable(error.absent_column),
    )
    headers.append((b"content-type", MEDIA_TYPE.encode()))
    return problem.model_dump_json(exclude_none=True).encode(), error.status, headers


def _sendable(text: str) -> str:
    return text[:4000].encode(errors="replace").decode()


def protocol_error_fields(path: str) -> tuple[str, ...]:
    """Return an error's fields on a path of KServe's or MLflow's protocol, and none elsewhere."""
    if path == "/v2" or path.startswith("/v2/"):
        return ("error",)
    return ("error_code", "message") if _MLFLOW_PATH.fullmatch(path) else ()


def _describe_validation(faults: Sequence[Any], body: type[BaseModel] | None, located: bool) -> str:
    """Describe one validation error. An unknown field comes first: it may be the missing one."""
    fault = max(faults, key=lambda fault: (fault["type"] == "extra_forbidden", len(fault["loc"])))
    place, *keys = fault["loc"] if located else ("body", *fault["loc"])
    named = fault["type"] in ("extra_forbidden", "missing")
    last = keys[-1:] if named else []
    keys = [key for key in keys[: len(keys) - len(last)] if not _UNION_MEMBER.fullmatch(str(key))]
    steps = (f"[{key}]" if isinstance(key, int) else f".{key[:100]}" for key in keys + last)
    field = "".join(steps).removeprefix(".")
    subject = f"{_PLACES.get(place, 'The field')} `{field}`" if field else "The JSON body"
    if fault["type"] == "missing":
        return f"{subject} is required."
    if fault["type"] == "extra_forbidden":
        known = _fields_at(body, keys) if place == "body" else []
        if field == "wait":
            return "`wait` goes in the query, as in `/train?wait=60`, not in the body."
        return f"{subject} is unknown{suggestion(last[0], known, '/docs lists the fields')}"
    if fault["type"] in ("model_type", "model_attributes_type", "dict_type"):
        known = _fields_at(body, keys)
        fields = f", with fields such as {listed(known)}" if known else ""
        return f"{subject} should be an object{fields}."
    if fault["type"] == "list_type":
        return f"{subject} should be a list: write it in [ ], even with one entry."
    if fault["type"] in ("literal_error", "enum") and isinstance(fault["input"], str):
        choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
        return f"{subject} cannot be {fault['input'][:100]!r}{suggestion(fault['input'], choices)}"
    message = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if rest := re.match(r"\w+ (should .*)", message):
        return f"{subject} {rest[1]}."
    return f"{subject} is not valid: {message}."


def _fields_at(annotation: Any, keys: list[str | int]) -> list[str]:
    """Return the field names of the nested schema that these keys lead to."""
    for model in _models_in(annotation):
        names = [key for key in keys if isinstance(key, str)]
        if not names:
            return list(model.model_fields)
        if field := model.model_fields.get(names[0]):
            return _fields_at(field.annotation, [*names[1:]])
    return []


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
