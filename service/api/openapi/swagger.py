"""Serves the OpenAPI document and Swagger UI, whose files come from a package and not a CDN."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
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
async def get_swagger_ui(backend: BackendOf) -> HTMLResponse:
    root = backend.settings.root_path
    return get_swagger_ui_html(
        openapi_url=f"{root}/openapi.json",
        title="fitserve - Swagger UI",
        swagger_js_url=f"{root}/docs/assets/swagger-ui-bundle.js",
        swagger_css_url=f"{root}/docs/assets/swagger-ui.css",
        swagger_favicon_url=f"{root}/docs/assets/favicon.png",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )


@router.get("/docs/assets/{file}")
@requires("open", "none")
def get_swagger_asset(
    file: Literal["swagger-ui-bundle.js", "swagger-ui.css", "favicon.png"],
) -> FileResponse:
    return FileResponse(str(files("fastapi_offline") / "static" / file))
