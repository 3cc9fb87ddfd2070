"""Other questions for a model: to draw samples, match facts, or choose rows to label."""

import asyncio
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, StrictInt

from algorithms.selection.active import Strategy
from service.api.answering import to_json
from service.api.auth.permissions import requires
from service.api.auth.visibility import require_training_data
from service.api.backend import BackendOf, CallerOf, TicketOf
from service.api.common.lookups import dataset_for, model_for
from service.api.common.schemas import ModelRef, Schema
from service.api.http.checked_route import CheckedRoute
from service.serving.capabilities import require
from service.serving.labelling import rows_to_label
from service.serving.pool import in_one_step
from service.tasks.capabilities import MAX_SAMPLED_VALUES, FactStore, Sampler
from service.tasks.outputs import Outputs
from service.tasks.request import Body

router = APIRouter(tags=["Predictions"], route_class=CheckedRoute)

Term = StrictInt | Annotated[str, Field(min_length=1)]

# The memory that one value of a sample or a match takes, as an object and as JSON together.
_VALUE_BYTES = 200


class SampleRequest(Body):
    """What to draw: up to a million values in all."""

    n: int = Field(1, ge=1, le=1_000_000)
    """How many sequences or rows."""
    length: int = Field(10, ge=1, le=1_000_000)
    """The steps of each sequence."""
    seed: int | None = Field(None, ge=0, lt=2**32)
    """The same seed gives the same samples."""


class Samples(Schema):
    """New data that follows the model."""

    model: str
    """The exact version that drew them."""
    samples: list[Any]
    """For a sequence model, lists of observations; for an inference model, rows."""
    states: list[list[Any]] | None = None
    """For a sequence model, the state behind each observation."""
    approximate: bool | None = None
    """For an inference model, whether it is too large to sample exactly."""


class MatchRequest(Body):
    """Patterns that must all be stored facts."""

    patterns: list[Annotated[list[Term], Field(min_length=3, max_length=3)]] = Field(
        min_length=1,
        max_length=32,
        examples=[[["?part", "fits", "?car"], ["?car", "made_by", "Fiat"]]],
    )
    """Each is `[head, relation, tail]`. `?name` is a variable; write `??x` for the value `?x`."""
    limit: int = Field(100, ge=0, le=100_000)
    """The most matches to list."""


class Matches(Schema):
    """The ways to fill in the variables."""

    model: str
    """The exact version whose facts were searched."""
    matches: list[dict[str, int | str]]
    """Each maps the variables' names, without the `?`, to their values."""
    total: int
    """How many matches there are, listed or not."""
    warnings: list[str] | None = None
    """What may be wrong with the request, such as a value that no fact names."""


class LabelQuery(Body):
    dataset: str
    """The rows to choose from. Those with a label are passed over or, if all have one, those that
    the model was trained on."""
    n: int = Field(10, ge=1, le=10_000)
    """How many rows to choose."""
    strategy: Strategy = "margin"
    """The closest calls, the least sure answers, or those that a committee disagrees on."""


class RowsToLabel(Schema):
    model: str
    """The exact version that chose."""
    rows: list[int]
    """The rows' numbers, counted from 0, with the most useful first."""
    scores: list[float]
    """How unsure the model is of each row. Higher is less sure."""
    feedback: int | None = None
    """The last entry of the feedback log that the answer reflects."""


@router.post("/models/{ref}/sample", response_model=Samples)
@requires("predict", "model")
async def sample(
    ref: ModelRef, body: SampleRequest, backend: BackendOf, ticket: TicketOf
) -> Response:
    """Draw new sequences from a sequence model, or new rows from an inference model."""
    served = await backend.predictions.get(ref)
    draw = partial(require(served, Sampler).sample, body.n, body.length, body.seed)
    values = min(body.n * max(body.length, len(served.model.inputs)), MAX_SAMPLED_VALUES)
    steps = in_one_step(draw, values * _VALUE_BYTES)
    return await backend.predictions.answer_in_pool(served, body.n, steps, ticket, _response)


@router.post("/models/{ref}/match", response_model=Matches)
@requires("predict", "model")
async def match(
    ref: ModelRef, body: MatchRequest, backend: BackendOf, ticket: TicketOf
) -> Response:
    """Find the values that make triple patterns true among a knowledge graph's stored facts."""
    served = await backend.predictions.get(ref)
    search = partial(require(served, FactStore).match, body.patterns, body.limit)
    variables = {term for one in body.patterns for term in one if str(term).startswith("?")}
    steps = in_one_step(search, body.limit * len(variables) * _VALUE_BYTES)
    return await backend.predictions.answer_in_pool(served, 1, steps, ticket, _response)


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


def _response(answer: Outputs) -> Response:
    return Response(to_json(answer), media_type="application/json")
