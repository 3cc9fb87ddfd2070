"""Fills a template, and sends it under a policy that lets only our own files run."""

import json
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from fastapi.responses import HTMLResponse

from service.api.http.fast_routes import FastResponse
from service.errors import ServiceError

if TYPE_CHECKING:
    from jinja2 import Environment

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "cache-control": "no-store",
}


def page(template: str, **context: Any) -> HTMLResponse:
    return HTMLResponse(_environment().get_template(template).render(context), headers=_HEADERS)


def refusal(problem: ServiceError) -> FastResponse:
    """A browser cannot send a key with an address, so it gets the shell, which then can."""
    locked = problem.status == 401
    shell = page("layout.html", source="") if locked else page("problem.html", problem=problem)
    headers = [header for header in shell.raw_headers if header[0] != b"content-length"]
    challenge = [(b"www-authenticate", b"Bearer")] if locked else []
    return FastResponse(bytes(shell.body), problem.status, headers + challenge)


def shown(value: Any) -> str:
    """A measured value, rounded for reading."""
    match value:
        case None:
            return "–"
        case str():
            return value
        case bool() | list() | dict():
            return _json(value)
        case float() if not 1000 <= abs(value) < 1e12:
            return f"{value:.4g}"
    return f"{round(value):,}"


def spelled(value: Any) -> str:
    """A cell or a label, exactly."""
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=shown, spelled=spelled, json=_json, moment=_moment)
    return environment
