"""Serves the OpenAPI document and Swagger UI, whose files come from a package and not a CDN."""

from importlib.resources import files
from string import Template
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from service.api.auth.permissions import requires
from service.api.backend import BackendOf
from service.api.http.checked_route import CheckedRoute

router = APIRouter(include_in_schema=False, route_class=CheckedRoute)


@router.get("/openapi.json")
@requires("open", "none")
def get_openapi(request: Request, backend: BackendOf) -> JSONResponse:
    root = backend.settings.root_path
    return JSONResponse(request.app.openapi() | ({"servers": [{"url": root}]} if root else {}))


@router.get("/docs")
@requires("open", "none")
def get_swagger_ui(backend: BackendOf) -> HTMLResponse:
    page = Template((files(__package__) / "swagger.html").read_text())
    return HTMLResponse(page.substitute(root=backend.settings.root_path))


@router.get("/docs/assets/{file}")
@requires("open", "none")
def get_swagger_asset(
    file: Literal["swagger-ui-bundle.js", "swagger-ui.css", "favicon.png"],
) -> FileResponse:
    return FileResponse(str(files("fastapi_offline") / "static" / file))
