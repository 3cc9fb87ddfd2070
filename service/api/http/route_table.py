"""What the guard knows of each of the app's routes, before FastAPI has seen the request."""

import re
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.routing import RouteContext, iter_route_contexts

from service.api.auth.permissions import Scope
from service.api.http.fast_routes import Handler

_SWAGGER = re.compile(r"/docs(/.*)?|/openapi\.json")
_NAMES_PER_MODEL = re.compile(r"(?:/v2)?/models/{(\w+)}")
_NAMES_PER_DATASET = re.compile(r"/datasets/{(\w+)}")


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    pattern: re.Pattern[str]
    need: Scope
    lean: Handler | None = None
    streams: bool = False
    body: Any = None
    """The type of its JSON body."""
    query: frozenset[str] | None = None
    """Its query parameters, if others are to be refused."""
    model_param: str | None = None
    dataset_param: str | None = None
    page: bool = False


# Labels every request that matches nothing, so that callers cannot add series to the metrics.
UNKNOWN = Route("", "", re.compile(""), "any", streams=True)


class RouteTable:
    def __init__(self, app: FastAPI) -> None:
        self.routes = [
            _describe(context, method)
            for context in iter_route_contexts(app.routes)
            for method in sorted(context.methods or ["GET"])
        ]
        fixed = [(route.method, route.path) for route in self.routes if "{" not in route.path]
        self._fixed = {key: self._search(*key) for key in fixed}

    def find(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        """The route that FastAPI would pick, and the parameters in its path."""
        return self._fixed.get((method, path)) or self._search(method, path)

    def fixed_paths(self) -> list[str]:
        return [path for _, path in self._fixed]

    def methods_at(self, path: str) -> list[str]:
        return sorted({route.method for route in self.routes if route.pattern.match(path)})

    def _search(self, method: str, path: str) -> tuple[Route, dict[str, str]]:
        for route in self.routes:
            if route.method == method and (match := route.pattern.match(path)):
                return route, match.groupdict()
        return self._search("GET", path) if method == "HEAD" else (UNKNOWN, {})


def _describe(context: RouteContext, method: str) -> Route:
    path, marks = context.path_format or "", getattr(context.endpoint, "__dict__", {})
    body = getattr(context, "body_field", None)
    model, dataset = _NAMES_PER_MODEL.match(path), _NAMES_PER_DATASET.match(path)
    need: Scope = "open" if _SWAGGER.fullmatch(path) else marks.get("need", "write")
    return Route(
        method,
        path,
        context.path_regex,
        need,
        lean=marks.get("lean"),
        streams=marks.get("streams", False),
        body=body and body.field_info.annotation,
        query=None if need == "open" else frozenset(_query_names(context.dependant)),
        model_param=model[1] if model else None,
        dataset_param=dataset[1] if dataset else None,
        page=getattr(context, "response_class", None) is HTMLResponse,
    )


def _query_names(dependant: Any) -> list[str]:
    names = [name for inner in dependant.dependencies for name in _query_names(inner)]
    for parameter in dependant.query_params:
        names += getattr(parameter.field_info.annotation, "model_fields", [parameter.alias])
    return names
