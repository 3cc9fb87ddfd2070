"""Renders templates, under a content security policy that lets only our own files run."""

import json
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from fastapi.responses import HTMLResponse

from service import glossary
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


def page(root: str, template: str, **context: Any) -> HTMLResponse:
    """Render a template. `root` is the path prefix that its links start with."""
    return HTMLResponse(_environment(root).get_template(template).render(context), headers=_HEADERS)


def error_page(root: str, problem: ServiceError) -> FastResponse:
    """Show an error. For a 401, send the empty page, whose script asks for a key and retries."""
    locked = problem.status == 401
    shell = page(root, "layout.html" if locked else "problem.html", problem=problem)
    headers = [header for header in shell.raw_headers if header[0] != b"content-length"]
    if locked:
        headers.append((b"www-authenticate", b"Bearer"))
    return FastResponse(bytes(shell.body), problem.status, headers)


def shown(value: Any) -> str:
    """Format a measured value, rounded for reading."""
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
    """Format a cell or a label: text as it is, None as nothing, and any other value as JSON."""
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _moment(when: float | datetime) -> str:
    seconds = when.timestamp() if isinstance(when, datetime) else when
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


@cache
def _environment(root: str) -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=shown, spelled=spelled, json=_json, moment=_moment)
    environment.globals.update(root=root, glossary=glossary)
    return environment
