"""Questions for models that hold more than one answer a row: samples, and patterns of facts."""

import asyncio
from typing import Annotated, Any, Protocol, runtime_checkable

from fastapi import APIRouter, Response
from pydantic import Field, StrictInt

from service.api.answering import to_json
from service.api.auth.permissions import requires
from service.api.backend import BackendOf
from service.api.common.schemas import ModelRef, Schema
from service.api.http.checked_route import CheckedRoute
from service.errors import InvalidError
from service.tasks.model import Outputs
from service.tasks.request import Body

router = APIRouter(tags=["Predictions"], route_class=CheckedRoute)

Term = StrictInt | Annotated[str, Field(min_length=1)]


@runtime_checkable
class Generative(Protocol):
    def sample(self, count: int, length: int, seed: int | None) -> Outputs: ...


@runtime_checkable
class Factual(Protocol):
    def match(self, asked: list[list[Any]], limit: int) -> Outputs: ...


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
    """Such as a value that no fact names."""


@router.post("/models/{ref}/sample", response_model=Samples)
@requires("predict", "model")
async def sample(ref: ModelRef, body: SampleRequest, backend: BackendOf) -> Response:
    """Draw new sequences from a sequence model, or new rows from an inference model."""
    served = await backend.registry.get(ref)
    if not isinstance(model := served.model, Generative):
        raise InvalidError(
            f"{served.ref} is a {model.task} model: only sequence and inference ones have samples."
        )
    return _reply(served.ref, await asyncio.to_thread(model.sample, body.n, body.length, body.seed))


@router.post("/models/{ref}/match", response_model=Matches)
@requires("predict", "model")
async def match(ref: ModelRef, body: MatchRequest, backend: BackendOf) -> Response:
    """Find the values that make triple patterns true among a knowledge graph's stored facts."""
    served = await backend.registry.get(ref)
    if not isinstance(model := served.model, Factual):
        raise InvalidError(f"{served.ref} is a {model.task} model, which stores no facts.")
    return _reply(served.ref, await asyncio.to_thread(model.match, body.patterns, body.limit))


def _reply(ref: str, outputs: Outputs) -> Response:
    return Response(to_json({"model": ref, **outputs}), media_type="application/json")
