"""The routes that retrain a model on a schedule."""

from datetime import datetime
from typing import Any, Self

from fastapi import APIRouter
from pydantic import ConfigDict, Field

from service.api.auth.caller import Caller
from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.lookups import require_importable, require_training_tables
from service.api.common.schemas import ModelName, Schema
from service.api.http.checked_route import CheckedRoute
from service.sources.request import DatasetImportRequest
from service.store import schedules
from service.store.references import check_name
from service.tasks.request import Body, TrainRequest
from service.training.planning import retraining_request

router = APIRouter(tags=["Training"], route_class=CheckedRoute)


class ScheduleRequest(Body):
    """When to retrain."""

    cron: str = Field(max_length=200, examples=["0 3 * * *"])
    """The minute, hour, day of the month, month and day of the week, as in a crontab."""
    timezone: str = Field("UTC", max_length=100)
    """The time zone of those times, such as `Europe/Paris`."""
    import_request: DatasetImportRequest | None = Field(None, alias="import")
    """A body for `/datasets/import`. Each run then imports first, and trains if that succeeds."""


class ScheduledRun(Schema):
    """What a schedule did when its time came."""

    at: datetime
    """When it ran."""
    job: str | None
    """The id of the import or training that it started last, if any."""
    reason: str | None
    """Why it started none."""


class Schedule(Schema):
    """The times at which a model is retrained."""

    model_config = ConfigDict(validate_by_name=True)

    name: str
    """The model's name."""
    cron: str
    """The times, as in a crontab."""
    timezone: str
    """The time zone of those times."""
    key: str | None
    """The name of the API key that set it."""
    next_run_at: datetime
    """When it runs next."""
    last_run: ScheduledRun | None
    """Its latest run, if it has had one."""
    import_request: dict[str, Any] | None = Field(alias="import")
    """What each run imports first. A key that may not use the source sees only its name."""

    @classmethod
    def of(cls, stored: schedules.Schedule, caller: Caller) -> Self:
        if (body := stored.import_request) and not caller.may_use_source(body["source"]):
            stored = stored._replace(import_request={"source": body["source"]})
        return cls.model_validate(stored)


@router.put("/models/{name}/schedule")
@requires("write", "model")
def set_schedule(
    name: ModelName, body: ScheduleRequest, backend: BackendOf, caller: CallerOf
) -> Schedule:
    """Call `/retrain` at these times, whenever there is new data or feedback."""
    store = backend.store
    for live in store.models.current([check_name(name)]):
        require_training_tables(caller, retraining_request(live, TrainRequest()))
    imports = None
    if body.import_request:
        require_importable(backend, caller, body.import_request)
        imports = body.import_request.model_dump(exclude_unset=True)
    key, limits = caller.name or None, sorted(caller.models)
    stored = store.schedules.put(name, body.cron, body.timezone, key, limits, imports)
    return Schedule.of(stored, caller)


@router.get("/models/{name}/schedule")
@requires("any", "model")
def get_schedule(name: ModelName, backend: BackendOf, caller: CallerOf) -> Schedule:
    """Show the schedule, its next run, and what its last run did."""
    return Schedule.of(backend.store.schedules.get(check_name(name)), caller)


@router.delete("/models/{name}/schedule", status_code=204)
@requires("write", "model")
def delete_schedule(name: ModelName, backend: BackendOf) -> None:
    """Stop retraining. A training that has been queued goes on."""
    backend.store.schedules.delete(check_name(name))
