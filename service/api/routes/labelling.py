"""Active learning: which rows are most worth labelling."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel, Field

from algorithms.selection.active import Strategy
from service.api.auth.permissions import requires
from service.api.auth.visibility import require_training_data
from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.lookups import dataset_for, model_for
from service.api.common.schemas import ModelRef
from service.api.http.checked_route import CheckedRoute
from service.serving.labelling import rows_to_label
from service.tasks.request import Body

router = APIRouter(tags=["Predictions"], route_class=CheckedRoute)


class LabelQuery(Body):
    dataset: str
    """The rows to choose from. If only some have a target, those are passed over."""
    n: int = Field(10, ge=1, le=10_000)
    """How many rows to choose."""
    strategy: Strategy = "margin"
    """The closest calls, the least sure answers, or those that a committee disagrees on."""


class RowsToLabel(BaseModel):
    model: str = Field(description="The exact version that chose.")
    rows: list[int] = Field(description="Row numbers from 0, the most useful first.")
    scores: list[float] = Field(description="How unsure the model is of each; higher is less sure.")
    feedback: int | None = Field(None, description="The last entry of the log that it reflects.")


@router.post("/models/{ref}/query-labels", response_model_exclude_none=True)
@requires("write", "model")
async def query_labels(
    ref: ModelRef, body: LabelQuery, backend: BackendOf, caller: CallerOf, ticket: TicketOf
) -> RowsToLabel:
    """Choose the rows whose labels would teach a classifier most, without near-duplicates."""
    served = await backend.predictions.get(ref)
    pool = await dataset_for(backend, caller, body.dataset)
    if body.strategy == "committee":  # Its members are fitted on the model's own dataset.
        model = await model_for(backend, caller, served.ref)
        await asyncio.to_thread(require_training_data, backend.store, caller, model)
    steps = rows_to_label(backend.store, served, pool, body.n, body.strategy)
    render, feedback = RowsToLabel.model_validate, served.resolution.feedback
    return await backend.predictions.answer_in_pool(served, body.n, steps, ticket, render, feedback)
