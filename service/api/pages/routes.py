"""The routes of the web pages. They only read: the script makes every change through the API."""

from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse

from algorithms import catalogue
from service.api.auth.caller import Caller
from service.api.auth.permissions import requires
from service.api.auth.visibility import as_seen_by, newest_jobs
from service.api.backend import BackendOf, CallerOf
from service.api.common.schemas import ModelRef
from service.api.common.table_reads import READS_TABLE
from service.api.http.checked_route import CheckedRoute
from service.api.pages.figures import diagnosis_figures, model_figures
from service.api.pages.monitoring import monitor_figures
from service.api.pages.rendering import page
from service.api.routes.datasets import NamedDataset, UploadOptions
from service.store.models import ModelVersion
from service.store.store import Store
from service.tables import export
from service.tables.schema import TableInfo
from service.tasks.registry import TASK_NAMES, task_class
from service.tasks.roles import plays_roles

router = APIRouter(tags=["Models"], route_class=CheckedRoute)

_STATIC = Path(__file__).with_name("static")
_MAX_NAMES = 200
_MAX_VERSIONS = 30
_RECENT_JOBS = 8
_SEARCHED_JOBS = 500
_SHOWN_ROWS = 5
_DIAGNOSED_TASKS = ("classification", "multilabel", "regression")


@router.get("/", response_class=HTMLResponse, include_in_schema=False)
@requires("open", "none")
def get_shell(backend: BackendOf) -> HTMLResponse:
    return page(backend.settings.root_path, "layout.html", source="/overview")


@router.get("/static/{file}", include_in_schema=False)
@requires("open", "none")
def get_asset(file: Literal["pages.css", "pages.js", "icon.svg"]) -> FileResponse:
    return FileResponse(_STATIC / file, headers={"cache-control": "no-cache"})


@router.get("/overview", response_class=HTMLResponse, include_in_schema=False)
@requires("any", "listing")
def get_overview(backend: BackendOf, caller: CallerOf) -> HTMLResponse:
    store, writes = backend.store, "write" in caller.scopes
    # The jobs are read first, so that the lists include what any finished job has made.
    jobs = newest_jobs(store, caller, _RECENT_JOBS) if writes else []
    models = list(filter(caller.may_use_model, store.models.names()))
    datasets = list(filter(caller.may_use_dataset, store.datasets.names())) if writes else []
    return page(
        backend.settings.root_path,
        "overview.html",
        scopes=caller.scopes,
        models=store.models.current(models[:_MAX_NAMES]),
        model_count=len(models),
        datasets=store.datasets.latest(datasets[:_MAX_NAMES]),
        dataset_count=len(datasets),
        jobs=jobs,
        job_limit=_RECENT_JOBS,
        options=UploadOptions.model_fields,
    )


@router.get(
    "/datasets/{ref}/page",
    dependencies=READS_TABLE,
    response_class=HTMLResponse,
    include_in_schema=False,
)
@requires("write", "dataset")
def get_dataset_page(dataset: NamedDataset, backend: BackendOf) -> HTMLResponse:
    info = dataset.info
    return page(
        backend.settings.root_path,
        "dataset.html",
        dataset=dataset,
        info=info,
        target=_likely_target(info),
        rows=export.read_rows(backend.store.datasets.open(dataset), 0, _SHOWN_ROWS),
        algorithms=list(catalogue.CATALOGUE),
        tasks=TASK_NAMES,
    )


@router.get("/models/{ref}/report", response_class=HTMLResponse)
@requires("any", "model")
def get_report(ref: ModelRef, backend: BackendOf, caller: CallerOf) -> HTMLResponse:
    """The model's page, for a browser: its inputs, metrics, plots and versions."""
    model = as_seen_by(backend.store, caller, backend.store.models.get(ref))
    live = backend.store.models.find(model.name)
    # A diagnosis is a job's result, which only those who may see jobs may read.
    diagnosis = (
        _latest_diagnosis(backend.store, caller, model) if "write" in caller.scopes else None
    )
    return page(
        backend.settings.root_path,
        "report.html",
        scopes=caller.scopes,
        model=model,
        figures=[*monitor_figures(backend.store, model), *model_figures(model.card.summary)],
        types={column["name"]: column["type"] for column in model.card.inputs},
        versions=_compared_versions(backend.store, model, live or model),
        live=live and live.version,
        diagnosable=model.task in _DIAGNOSED_TASKS and "write" in caller.scopes,
        diagnosis=diagnosis,
        diagnosis_figures=list(diagnosis_figures(diagnosis)) if diagnosis else [],
    )


def _likely_target(info: TableInfo) -> str | None:
    """Suggest the last column, unless the table holds events or facts, which need no target."""
    if any(plays_roles(task_class(name).roles, info.columns) for name in TASK_NAMES):
        return None
    return next((column.name for column in reversed(info.columns) if not column.identifier), None)


def _compared_versions(store: Store, model: ModelVersion, live: ModelVersion) -> list[ModelVersion]:
    """Return the newest versions, plus the live one and this one however old they are."""
    newest = store.models.versions(model.name, None, _MAX_VERSIONS)
    by_number = {one.version: one for one in (*newest, live, model)}
    return [by_number[number] for number in sorted(by_number, reverse=True)]


def _latest_diagnosis(store: Store, caller: Caller, model: ModelVersion) -> dict[str, Any] | None:
    for job in newest_jobs(store, caller, _SEARCHED_JOBS, None, "succeeded", [model.name]):
        if job.kind == "diagnose" and job.result and job.result["model"] == model.ref:
            return job.result
    return None
