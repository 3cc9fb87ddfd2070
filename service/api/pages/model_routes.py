"""A model's pages: its report, its versions and releases, and its monitor."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from fastapi.responses import HTMLResponse

from service.api.auth.permissions import requires
from service.api.auth.visibility import as_seen_by, may_read_training_data, newest_jobs
from service.api.backend import BackendOf
from service.api.common.schemas import ModelRef
from service.api.http.checked_route import CheckedRoute
from service.api.pages.controls import Control, controls, take
from service.api.pages.figures import diagnosis_figures, model_figures, towards_positive
from service.api.pages.monitoring import DAYS, monitor_figures, recent_report
from service.api.pages.trial import trials
from service.api.pages.view import PAGE, ViewOf
from service.api.routes.releases import AliasTarget
from service.api.routes.schedules import Schedule, ScheduleRequest
from service.errors import NotFoundError, ServiceError
from service.store.models import ModelVersion
from service.store.references import LIVE, name_of
from service.tables.schema import ReadOptions

router = APIRouter(tags=["Models"], route_class=CheckedRoute)

_MAX_VERSIONS = 30
_MAX_ALIAS_CHANGES = 20
_SEARCHED_JOBS = 500
_DIAGNOSED_TASKS = ("classification", "multilabel", "regression")


class ModelView:
    """What the heading of each of a model's pages shows. Templates have it as `this`."""

    def __init__(self, view: ViewOf, ref: ModelRef) -> None:
        self.view, store = view, view.store
        self.model = model = as_seen_by(store, view.caller, store.models.get(ref))
        self.live = store.models.find(model.name)
        self.aliases = store.models.aliases(model.name)
        self.may_read_data = partial(may_read_training_data, store, view.caller, model.name)
        self.is_open = self.may_read_data(model.version)
        """Whether the key may see what quotes this version's dataset."""
        source = model.card.dataset and model.card.submitted.get("dataset")
        self.source = name_of(source) if source and view.has_dataset(source) else None
        """The dataset on which the reader can train it again, if there is one."""

    @staticmethod
    def extra_inputs(version: ModelVersion, other: ModelVersion) -> list[str]:
        """Name the inputs that `version` needs and `other` does not."""
        return sorted(set(version.needs) - set(other.needs))

    def page(self, template: str, **context: Any) -> HTMLResponse:
        return self.view.page(template, this=self, model=self.model, **context)


ModelViewOf = Annotated[ModelView, Depends(ModelView)]


@router.get("/models/{ref}/report", response_class=HTMLResponse)
@requires("any", "model")
def get_report(this: ModelViewOf, backend: BackendOf) -> HTMLResponse:
    """The model's page, for a browser: its metrics and plots, and a form to try it."""
    model, view = this.model, this.view
    forms, fault = [], None
    try:
        if "predict" in view.caller.scopes:
            served = backend.predictions.cache.load(model.ref)
            forms = trials(served.model, model.card, this.is_open)
    except ServiceError as error:
        fault = error.detail
    # A diagnosis is a job's result, which only those who may see jobs may read.
    diagnosis = _latest_diagnosis(this) if view.writes else None
    return this.page(
        "report.html",
        summary=towards_positive(model.card.summary),
        figures=list(model_figures(model.card.summary)),
        trials=forms,
        fault=fault,
        upload=list(controls(ReadOptions).values()),
        diagnosable=model.task in _DIAGNOSED_TASKS and view.has_dataset(model.card.dataset),
        diagnosis=diagnosis,
        diagnosis_figures=list(diagnosis_figures(diagnosis)) if diagnosis else [],
    )


@router.get("/models/{ref}/report/versions", **PAGE)
@requires("any", "model")
def get_versions_page(this: ModelViewOf, against: str | None = None) -> HTMLResponse:
    """`against` is the version to set this one beside. Default: the live one, or an earlier."""
    model, view, store = this.model, this.view, this.view.store
    newest = store.models.versions(model.name, None, _MAX_VERSIONS)
    by_number = {one.version: one for one in (*newest, this.live, model) if one}
    versions = [by_number[number] for number in sorted(by_number, reverse=True)]
    others = [one for one in versions if one.version != model.version]
    others.sort(
        key=lambda one: (one.ref != against, LIVE not in one.aliases, one.version > model.version)
    )
    schedule = None
    with suppress(NotFoundError):
        schedule = Schedule.of(store.schedules.get(model.name), view.caller)
    planned = schedule.model_dump(by_alias=True) if schedule else {}
    timing = controls(ScheduleRequest, planned, {"import.source": view.sources})
    return this.page(
        "versions.html",
        versions=versions,
        other=next(iter(others), None),
        differences=_differences(model, others[0]) if others else [],
        release=_release_controls(this, [one.version for one in versions]),
        history=store.models.alias_history(model.name, None, _MAX_ALIAS_CHANGES),
        schedule=schedule,
        timing=take(timing, "cron", "timezone"),
        importing=take(timing, "import.source", "import.name", "import.query", "import"),
    )


@router.get("/models/{ref}/report/monitor", **PAGE)
@requires("any", "model")
def get_monitor_page(this: ModelViewOf, backend: BackendOf) -> HTMLResponse:
    backend.recorder.flush()
    found = recent_report(backend.store, this.model.name, this.may_read_data)
    figures = list(monitor_figures(found, this.model))
    return this.page("monitor.html", report=found, days=DAYS, figures=figures)


def _latest_diagnosis(this: ModelView) -> dict[str, Any] | None:
    view, model = this.view, this.model
    jobs = newest_jobs(view.store, view.caller, _SEARCHED_JOBS, None, "succeeded", [model.name])
    for job in jobs:
        if job.kind == "diagnose" and job.result and job.result["model"] == model.ref:
            return job.result
    return None


def _release_controls(this: ModelView, numbers: list[int]) -> list[Control]:
    live = this.aliases.get(LIVE)
    target = live.as_json() if live else {"version": this.model.version}
    choices = dict.fromkeys(("version", "canary.version", "shadow"), numbers)
    advice = "`live`, or any other name such as `staging`."
    alias = Control(("alias",), "alias", advice, LIVE, required=True)
    return [alias, *controls(AliasTarget, target, choices).values()]


def _differences(model: ModelVersion, other: ModelVersion) -> list[tuple[str, Any, Any]]:
    """List what the two versions do not have in common, as a name and each one's value."""

    def facts(one: ModelVersion, beside: ModelVersion) -> dict[str, Any]:
        card = one.card
        # Two algorithms' parameters have nothing to do with each other.
        params = card.params if card.algorithm == beside.card.algorithm else {}
        asked = {k: v for k, v in card.request.items() if k not in ("params", "promote")}
        return {
            **asked,
            "dataset": card.dataset,
            "rows": card.rows,
            "algorithm": card.algorithm,
            "inputs that only it has": ModelView.extra_inputs(one, beside),
            "classes": card.classes,
            "positive": card.positive,
            **{f"params.{name}": value for name, value in params.items()},
        }

    ours, theirs = facts(model, other), facts(other, model)
    rows = [(name, ours.get(name), theirs.get(name)) for name in ours | theirs]
    return [row for row in rows if row[1] != row[2]]
