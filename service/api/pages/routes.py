"""The routes of the pages. They only read: the script makes every change through the API."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from service.api.auth.permissions import requires
from service.api.backend import BackendOf
from service.api.http.checked_route import CheckedRoute
from service.api.pages import dataset_routes, model_routes
from service.api.pages.controls import controls, take
from service.api.pages.rendering import page
from service.api.pages.view import PAGE, ViewOf
from service.api.routes.datasets import UploadOptions
from service.api.routes.jobs import NamedJob
from service.errors import NotFoundError
from service.exchange.request import ModelImportRequest
from service.sources.request import DatasetImportRequest

router = APIRouter(route_class=CheckedRoute)
router.include_router(dataset_routes.router)
router.include_router(model_routes.router)

_STATIC = Path(__file__).with_name("static")
_ASSETS = {path.name for path in _STATIC.iterdir()}
_MAX_NAMES = 200


@router.get("/", **PAGE)
@requires("open", "none")
def get_shell(backend: BackendOf) -> HTMLResponse:
    return page(backend.settings.root_path, "layout.html")


@router.get("/static/{file}", include_in_schema=False)
@requires("open", "none")
def get_asset(file: str) -> FileResponse:
    if file not in _ASSETS:
        raise NotFoundError("The pages have no such file.")
    return FileResponse(_STATIC / file, headers={"cache-control": "no-cache"})


@router.get("/overview", **PAGE)
@requires("any", "listing")
def get_overview(view: ViewOf) -> HTMLResponse:
    fetch = controls(DatasetImportRequest, choices={"source": view.sources})
    adopt = controls(ModelImportRequest, choices={"dataset": view.datasets})
    upload = controls(UploadOptions)
    return view.page(
        "overview.html",
        models=view.store.models.current(view.models[:_MAX_NAMES]),
        datasets=view.store.datasets.latest(view.datasets[:_MAX_NAMES]),
        upload=[*take(upload, "name"), *upload.values()],
        fetch=(take(fetch, "source", "name", "query", "path"), list(fetch.values())),
        adopt=(take(adopt, "name", "promote", "dataset"), list(adopt.values())),
    )


@router.get("/overview/changes", include_in_schema=False)
@requires("any", "listing")
def get_changes(view: ViewOf) -> JSONResponse:
    """An open page polls this, which costs far less than drawing the page again."""
    progress = {job.id: job.progress for job in view.jobs if not job.ended}
    return JSONResponse({"stamp": view.stamp, "progress": progress})


@router.get("/jobs/{id}/page", **PAGE)
@requires("write", "job")
def get_job_page(view: ViewOf, job: NamedJob) -> HTMLResponse:
    return view.page("job.html", job=job)
