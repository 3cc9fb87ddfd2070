"""How a model is doing in use, and the log of its predictions."""

import asyncio
import time
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import TypeAdapter, ValidationError

from service.api.auth.permissions import requires
from service.api.auth.visibility import may_read_training_data
from service.api.backend import BackendOf, CallerOf
from service.api.common.pagination import BAD_CURSOR, Page, PaginationOf
from service.api.common.schemas import Deleted, ModelName, RowKey, Schema
from service.api.http.checked_route import CheckedRoute
from service.errors import InvalidError
from service.monitoring import outcomes
from service.monitoring.report import MonitorReport, report
from service.store.monitoring import DAY_SECONDS
from service.store.outcomes import truths
from service.store.prediction_log import PredictionLog

router = APIRouter(tags=["Monitoring"], route_class=CheckedRoute)

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}
_MAX_WINDOWS = 2000
_CURSOR = TypeAdapter(tuple[float, str, int])


class LoggedPrediction(Schema):
    """One version's answer to a row that was sent with an id."""

    id: str | int
    """The caller's id."""
    time: datetime
    """When it was answered."""
    version: int
    """The version that answered."""
    shadow: bool
    """Whether it answered as a shadow, so that the caller never saw this answer."""
    inputs: dict[str, Any]
    """The row as it was sent."""
    answer: dict[str, Any]
    """The `prediction`, and what came with it, such as `probabilities`."""
    outcome: dict[str, Any] | None = None
    """The target that `/feedback` gave for this id."""


@router.get("/models/{name}/monitor")
@requires("any", "model")
def monitor_model(
    name: ModelName,
    backend: BackendOf,
    caller: CallerOf,
    since: Annotated[datetime | None, Query(description="Default: 7 days before `until`.")] = None,
    until: Annotated[datetime | None, Query(description="Default: now. UTC unless stated.")] = None,
    every: Annotated[
        str,
        Query(pattern=r"^[1-9][0-9]{0,4}[smhdw]$", description="A window's length, such as `6h`."),
    ] = "1d",
) -> MonitorReport:
    """Report traffic, drift, and real and estimated performance, also by version and by window."""
    backend.store.models.current_version(name)
    end = _seconds(until) if until else time.time()
    start = _seconds(since) if since else end - 7 * DAY_SECONDS
    if not 0 <= start < end < 2**33:
        raise InvalidError("`since` must come before `until`, and both between 1970 and 2240.")
    seconds = int(every[:-1]) * _UNIT_SECONDS[every[-1]]
    stored = backend.settings.monitor_window_seconds
    if seconds % stored:
        raise InvalidError(f"`every` must be a multiple of the stored window, {stored} seconds.")
    if (end - start) / seconds > _MAX_WINDOWS:
        raise InvalidError(f"That is over {_MAX_WINDOWS:,} windows: give a longer `every`.")
    backend.recorder.flush()
    is_open = partial(may_read_training_data, backend.store, caller, name)
    return report(backend.store, name, start, end, seconds, is_open)


@router.get("/models/{name}/predictions")
@requires("write", "model")
def list_predictions(
    name: ModelName,
    backend: BackendOf,
    caller: CallerOf,
    paging: PaginationOf,
    id: Annotated[RowKey | None, Query(description="Only the answers for this id.")] = None,
) -> Page[LoggedPrediction]:
    """List the predictions that were asked for with ids, newest first."""
    backend.store.models.current_version(name)
    try:
        before = _CURSOR.validate_json(paging.cursor) if paging.cursor else None
    except ValidationError:
        raise InvalidError(BAD_CURSOR) from None
    backend.recorder.flush()
    found = PredictionLog(backend.store, name, caller.models).page(before, paging.limit + 1, id)
    rows, following = paging.cut(found, lambda row: _CURSOR.dump_json(row.place).decode())
    with backend.store.database.read() as connection:
        known = truths(connection, name, [row.key for row in rows])
    items = [
        LoggedPrediction.model_validate(row).model_copy(update={"outcome": known.get(row.key)})
        for row in rows
    ]
    return Page(items=items, next=following)


@router.delete("/models/{name}/predictions")
@requires("write", "model")
async def erase_predictions(
    name: ModelName,
    backend: BackendOf,
    id: Annotated[list[RowKey], Query(description="An id to erase. Repeat it for several.")],
) -> Deleted:
    """Erase the logged rows of some ids, with their outcomes and the feedback made from them.

    `deleted` counts the ids that were known.
    """
    await asyncio.to_thread(backend.store.models.current_version, name)
    await backend.recorder.wait_for_other_processes()
    return Deleted(deleted=await asyncio.to_thread(outcomes.erase, backend.store, name, id))


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
