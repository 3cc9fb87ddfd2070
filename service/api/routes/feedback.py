"""A model name's feedback log: new rows, changes to items, and erasing a user."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query
from pydantic import Field

from service.api.auth.caller import Caller
from service.api.auth.permissions import requires
from service.api.backend import Backend, BackendOf, CallerOf, TicketOf
from service.api.common.job_submission import IdempotencyOf
from service.api.common.pagination import Page, PaginationOf
from service.api.common.schemas import Deleted, ModelName, RowId, Schema
from service.api.http.checked_route import CheckedRoute
from service.errors import InvalidError, TooLargeError
from service.feedback import intake
from service.feedback.rows import RowObjects
from service.monitoring import outcomes
from service.monitoring.actuals import add_actuals
from service.serving.cache import Served
from service.serving.capabilities import require
from service.serving.pool import Steps
from service.store.feedback import Entry, EntryKind, FeedbackLog, Span
from service.store.idempotency import IdempotencyRecord
from service.store.models import FeedbackPolicy
from service.store.references import Reference
from service.tables.cells import RowCells
from service.tasks.forecast.model import ForecastModel
from service.tasks.model import PLAIN, Model
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.request import Body

router = APIRouter(tags=["Feedback"], route_class=CheckedRoute)

_LAST_POSITION = 2**62
Applied = Literal["now", "soon", "next_training"]
_APPLIED: dict[FeedbackPolicy, Applied] = {
    "overlay": "now",
    "learn_online": "soon",
    "keep": "next_training",
}
_NOTES: dict[Applied, str] = {
    "now": "The rows count from now on, and the next training under this name includes them.",
    "soon": "A worker applies the rows to its aliases, and the next training includes them.",
    "next_training": "The rows are stored, and wait for the next training under this name.",
}


class NewRows(Body):
    rows: list[Any] = Field(min_length=1)
    """Objects keyed by column, or arrays in the order of `columns`."""
    columns: list[str] | None = None
    """The names of the cells, when rows are arrays."""

    def objects(self, backend: Backend) -> list[dict[str, Any]]:
        """Check the number and the shape of the rows, and return each as an object."""
        if len(self.rows) > (limit := backend.settings.max_request_rows):
            raise TooLargeError(f"Send at most {limit:,} rows at a time, not {len(self.rows):,}.")
        names = RowCells(self.rows, self.columns).names()
        if isinstance(self.rows[0], dict):
            return self.rows
        return [dict(zip(names, row, strict=True)) for row in self.rows]


class FeedbackRequest(NewRows):
    """Rows in the columns that the model was trained on, its target included."""

    model: str
    """The model whose columns the rows have. They are logged under its name."""
    ids: list[RowId] | None = None
    """The id that each row was predicted with. A row then needs only the target."""


class ItemsRequest(NewRows):
    """Each row has an item's id, and whichever attributes or `available` are to change."""


class Logged(Schema):
    """What was added to the log. It is on disk."""

    model: str
    """The exact version that the rows were checked against."""
    accepted: int
    """How many rows were added."""
    first: int | None
    """The position of the first row in the log; null if none was added."""
    feedback: int
    """The last row's position. An answer whose `feedback` is at least this reflects them all."""


class Accepted(Logged):
    applied: Applied
    """When the rows begin to change answers."""
    note: str
    """What `applied` means, as a sentence."""
    unknown: list[str | int] = []
    """The `ids` that the prediction log does not hold. Their rows were not added."""


class LogEntry(Schema):
    position: int
    """The entry's number in the model's log, which counts from 1."""
    kind: EntryKind
    """A training row, a change to an item, an erased user, or a range that was taken back."""
    user: str | None
    """For a recommender, the user whom it concerns."""
    row: dict[str, Any]
    """What was logged, as it was understood."""
    created_at: datetime
    """When it was logged."""

    @classmethod
    def of(cls, entry: Entry) -> "LogEntry":
        return cls.model_validate(entry._asdict() | {"row": entry.payload})


class Erased(Deleted):
    feedback: int
    """The erasure's position in the log."""


def _position(description: str) -> Any:
    return Query(ge=0, le=_LAST_POSITION, description=description)


@router.post("/feedback")
@requires("feedback", "request")
async def send_feedback(
    body: FeedbackRequest,
    backend: BackendOf,
    caller: CallerOf,
    ticket: TicketOf,
    idempotency: IdempotencyOf,
) -> Accepted:
    """Store new rows. Recommenders, forecasters and online learners use them as they serve."""
    caller.require_model(body.model)
    served, rows = await backend.predictions.get(body.model), body.objects(backend)
    first: int | None
    unknown: list[RowId] = []
    if isinstance(served.model, ForecastModel):
        if body.ids is not None:
            raise InvalidError("A forecaster's rows go by series and time: leave out `ids`.")
        first, last = await asyncio.to_thread(_add_actuals, backend, served, rows, idempotency)
    elif body.ids is not None:
        first, last, unknown = await _join(backend, caller, served, body.ids, rows, idempotency)
    else:
        if served.reads_images:
            await backend.predictions.pool.run(_decode_images(served.model, rows), ticket)
        first, last = await asyncio.to_thread(
            intake.add_rows, backend.store, served.ref, served.model, rows, idempotency
        )
    applied = _APPLIED[served.resolution.policy]
    return Accepted(
        model=served.ref,
        accepted=0 if first is None else last - first + 1,
        unknown=unknown,
        first=first,
        feedback=last,
        applied=applied,
        note=_NOTES[applied],
    )


@router.get("/models/{name}/feedback")
@requires("write", "model")
def list_feedback(
    name: ModelName, backend: BackendOf, caller: CallerOf, paging: PaginationOf
) -> Page[LogEntry]:
    """List a name's feedback log, oldest first."""
    entries = _log(backend, name).page(paging.number or 0, paging.limit + 1)
    if caller.models:
        backend.store.owners.require_feedback_readable(name, caller.models)
    page, following = paging.cut(entries, lambda entry: entry.position)
    return Page(items=list(map(LogEntry.of, page)), next=following)


@router.delete("/models/{name}/feedback")
@requires("write", "model")
def delete_feedback(
    name: ModelName,
    backend: BackendOf,
    first: Annotated[int | None, _position("The first position to take back.")] = None,
    last: Annotated[
        int | None, _position("The last position to take back. Default: the end of the log.")
    ] = None,
    everything: Annotated[bool, Query(alias="all", description="Take it all back.")] = False,
) -> Deleted:
    """Take back a range of rows and item changes. A version that was trained on them keeps them."""
    if everything == (first is not None) or (everything and last is not None):
        raise InvalidError(
            "Give `first` and perhaps `last`, the positions to delete, or `all=true`."
        )
    span = Span(first or 0, _LAST_POSITION if last is None else last)
    if span.first > span.last:
        raise InvalidError("`first` must not come after `last`.")
    log = _log(backend, name)
    span = Span(span.first, min(span.last, log.end()))
    deleted = log.retract(span)
    outcomes.forget(backend.store, name, span)
    return Deleted(deleted=deleted)


@router.put("/models/{name}/items")
@requires("feedback", "model")
async def change_items(name: ModelName, body: ItemsRequest, backend: BackendOf) -> Logged:
    """Add items to a recommender, change their attributes, or make them unavailable."""
    served, rows = await _current(backend, name), body.objects(backend)
    log, model = FeedbackLog(backend.store, name), require(served, RecommendationModel)
    first, last = await asyncio.to_thread(intake.change_items, log, model, rows)
    return Logged(model=served.ref, accepted=len(rows), first=first, feedback=last)


@router.delete("/models/{name}/users/{user:path}")
@requires("write", "model")
async def erase_user(
    name: ModelName, user: Annotated[str, Path(description="The user's id.")], backend: BackendOf
) -> Erased:
    """Delete a user's feedback and logged predictions. Aliases and trainings then leave them out.

    `deleted` counts what the logs held, so it is 0 for a user who is only in the dataset. The
    answer is 404 if neither the model nor its logs know the id. The erasure still holds after the
    model is deleted.
    """
    model = require(await _current(backend, name), RecommendationModel)
    log = FeedbackLog(backend.store, name)
    await asyncio.to_thread(backend.recorder.flush)
    user_id = intake.read_user(model, user)
    logged = await asyncio.to_thread(outcomes.erase_user, backend.store, name, str(user_id))
    deleted, position = await asyncio.to_thread(intake.erase_user, log, model, user_id, logged)
    return Erased(deleted=deleted, feedback=position)


async def _join(
    backend: Backend,
    caller: Caller,
    served: Served,
    ids: list[RowId],
    rows: list[dict[str, Any]],
    idempotency: IdempotencyRecord | None,
) -> outcomes.Joined:
    """Join outcomes to predictions by id. If one is unknown, wait for other processes' logs."""
    if len(ids) != len(rows):
        raise InvalidError(f"`ids` needs one id for each of {len(rows):,} rows, not {len(ids):,}.")
    sent = list(zip(ids, rows, strict=True))
    join = partial(
        outcomes.join, backend.store, served.ref, served.model, sent, idempotency, caller.models
    )
    await asyncio.to_thread(backend.recorder.flush)
    if not (joined := await asyncio.to_thread(join, allow_unknown=False)):
        await backend.recorder.wait_for_other_processes()
        joined = await asyncio.to_thread(join, allow_unknown=True)
    assert joined
    return joined


def _add_actuals(
    backend: Backend, served: Served, rows: RowObjects, idempotency: IdempotencyRecord | None
) -> Span:
    """Score the version as an alias serves it, and any canary and shadow beside it."""
    trial = served.resolution.trial
    numbers = trial.versions if trial else [served.resolution.version]
    versions = [backend.predictions.cache.load(Reference(served.name, one)) for one in numbers]
    return add_actuals(backend.store, versions, rows, idempotency)


def _decode_images(model: Model, rows: list[dict[str, Any]]) -> Steps[None]:
    """Check the rows' images by decoding them, since a bad one would fail every later training."""
    cells = RowCells(rows)
    yield model.memory(cells, PLAIN)
    model.predict(cells)


async def _current(backend: Backend, name: str) -> Served:
    version = await asyncio.to_thread(backend.store.models.current_version, name)
    return await backend.predictions.get(version.ref)


def _log(backend: Backend, name: str) -> FeedbackLog:
    return FeedbackLog(backend.store, backend.store.models.current_version(name).name)
