"""The routes that rank items: for users, by likeness to an item, or for everyone as a job."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Response
from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from algorithms.parallel import chunks
from service.api.answering import check_output_name, json_response, to_json
from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.job_submission import STARTS_JOB, Submit
from service.api.common.lookups import model_for
from service.api.common.schemas import Schema
from service.api.http.checked_route import CheckedRoute
from service.api.http.fast_routes import FastRequest, FastResponse, fast_route
from service.errors import InvalidError, TooLargeError
from service.jobs.payloads import PinnedModel, RecommendPayload
from service.serving.cache import Served
from service.serving.capabilities import require
from service.serving.pool import Steps, in_one_step
from service.tasks.capabilities import SimilaritySearch
from service.tasks.identifiers import Id as UserId
from service.tasks.outputs import Outputs
from service.tasks.recommendation.boosts import MAX_BOOSTS, Boost, Multipliers
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import RecommenderView, Scored, Source
from service.tasks.request import Body

router = APIRouter(tags=["Recommendations"], route_class=CheckedRoute)

_MAX_RECOMMENDATIONS = 1_000_000
# About what one recommendation takes, as objects and as JSON.
_RECOMMENDATION_BYTES = 320
# Past any of these, an answer could hold the event loop for more than about 2 ms.
_LOOP_SCORES, _LOOP_RECOMMENDATIONS, _LOOP_BYTES, _LOOP_USERS = 100_000, 1000, 16_384, 20

Id = StrictInt | StrictStr | StrictFloat


class Event(Body):
    """Something that the user has done. An item's id alone will do."""

    item: Id
    """The item's id."""
    rating: float | None = None
    """For a model without ratings it is an amount. Default: a clear liking."""
    event: StrictStr | StrictInt | None = None
    """For a model with the role `event`, what the user did, such as `purchase`."""


def _as_event(event: Any) -> Any:
    return event if isinstance(event, dict) else {"item": event}


class Ranking(Body):
    model: str
    """A name (its live version, with feedback), `name@alias`, or `name:3` (that version alone)."""
    n: int = Field(10, ge=1)
    """The most items to give."""
    exclude: list[Id] | None = None
    """Items to leave out; unknown ones are ignored."""
    candidates: list[Id] | None = None
    """Rank only these items. An empty list means none."""
    where: dict[str, Any] | None = None
    """Only items with these attributes, such as `{"genre": "jazz"}`; a list means any of them.
    `{"year": {"gte": 2010, "lt": 2020}}` is a range, and `{"genre": {"not": "jazz"}}` negates."""
    boost: list[Boost] | None = Field(None, max_length=MAX_BOOSTS)
    """Multiplies some items' scores, such as `[{"where": {"genre": "jazz"}, "by": 1.5}]`."""


class RecommendRequest(Ranking):
    """With no known user and no `history`, the answer is what is popular."""

    user: Id | None = None
    """The user's id, as in the training data."""
    users: list[Id] | None = Field(None, min_length=1)
    """Several users at once; the answer then has `results`."""
    history: list[Annotated[Event, BeforeValidator(_as_event)]] | None = None
    """Events to take into account for this answer only, oldest first, such as a basket."""
    include_seen: StrictBool = False
    """Also rank the items that the user has already had."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.users and (self.user is not None or self.history):
            raise ValueError("give `users`, or else `user` and `history`, not both")
        return self


class SimilarRequest(Ranking):
    item: Id
    """An item of a recommender, or an entity of a knowledge graph."""


class RecommendBatchRequest(Ranking):
    """Writes every user's best items as a dataset."""

    include_seen: StrictBool = False
    """Also rank the items that a user has already had."""
    name: str | None = None
    """The dataset's name. Default: the model's, with `-recommendations`."""


class Recommendation(Schema):
    item: int | str
    """The item's id, as the data spells it."""
    score: float
    """It only ranks: it is no predicted rating."""


class UserRecommendations(Schema):
    user: int | str | None
    """The user's id."""
    source: Source
    """What this user's ranking rests on."""
    recommendations: list[Recommendation]
    """Best first."""


class Recommendations(Schema):
    model: str
    """The exact version that answered."""
    source: Source | Literal["similar"] | None = None
    """What the ranking rests on: a known user, the request's `history`, or popularity alone."""
    recommendations: list[Recommendation] | None = None
    """Best first; fewer than `n` if there are no more."""
    results: list[UserRecommendations] | None = None
    """For `users`, in their order."""
    feedback: int | None = None
    """For an alias, the last entry of the feedback log that the answer reflects."""


@fast_route(router, "/recommend", body=RecommendRequest, response_model=Recommendations)
async def recommend(call: FastRequest) -> FastResponse:
    """Rank items for a user, a visitor's history, or several users."""
    body = RecommendRequest.model_validate(call.json())
    asked: Sequence[Any] = body.users if body.users else (body.user,)
    served, predictions = await call.model(body.model, asked), call.backend.predictions
    if len(asked) > (limit := call.backend.settings.max_request_rows):
        raise TooLargeError(f"Ask for at most {limit:,} users, or use /recommend/batch.")
    users = list(map(require(served, RecommendationModel).users.read, asked))
    view, position = predictions.cached_view(served, users) or await _view(call, served, users)
    if _is_quick(view, len(users), body, len(call.body)):
        outputs = _outputs(body, users, list(map(_ranker(view, body), users)))
        response = FastResponse(to_json(predictions.answer(served, len(users), outputs, position)))
    else:
        steps, heavy = _rank_in_steps(body, view, users), len(users) > _LOOP_USERS
        response = await predictions.answer_in_pool(
            served, len(users), steps, call.ticket, json_response, position, heavy=heavy
        )
    if served.shadow:
        predictions.shadow_ranking(served, asked, partial(_rank_in_steps, body))
    return response


async def _view(
    call: FastRequest, served: Served, users: Sequence[UserId | None]
) -> tuple[RecommenderView, int | None]:
    call.prepare_to_wait()
    return await call.backend.predictions.view(served, users)


def _rank_in_steps(
    body: RecommendRequest, view: RecommenderView, users: list[UserId | None]
) -> Steps[Outputs]:
    yield len(users) * (1 + min(body.n, view.recommender.item_count)) * _RECOMMENDATION_BYTES
    rank = _ranker(view, body)
    rankings: list[Outputs] = []
    for step in chunks(len(users), _LOOP_USERS):
        rankings += map(rank, users[step])
        yield 0
    return _outputs(body, users, rankings)


def _ranker(view: RecommenderView, body: RecommendRequest) -> Callable[[UserId | None], Outputs]:
    """Read what the request asks of every ranking, and return the function that makes one."""
    allowed = view.allowed(body.where, body.candidates, body.exclude)
    boosts, value = Multipliers.of(body.boost, view.catalogue), view.columns.asked_value
    events = [(event.item, value(event.rating, event.event)) for event in body.history or ()]

    def rank(user: UserId | None) -> Outputs:
        source, best = view.recommend(user, body.n, allowed, events, body.include_seen, boosts)
        return {"source": source, "recommendations": _listed(best)}

    return rank


def _outputs(
    body: RecommendRequest, users: list[UserId | None], rankings: list[Outputs]
) -> Outputs:
    if not body.users:
        return rankings[0]
    return {"results": [{"user": user, **one} for user, one in zip(users, rankings, strict=True)]}


@fast_route(router, "/similar", body=SimilarRequest, response_model=Recommendations)
async def similar(call: FastRequest) -> FastResponse:
    """Rank the items most like one item."""
    body = SimilarRequest.model_validate(call.json())
    served, predictions = await call.model(body.model, [body.item]), call.backend.predictions
    if served.resolution.policy == "overlay":
        view, position = predictions.cached_view(served, ()) or await _view(call, served, ())
        find = partial(_similar_items, view, body)
        if _is_quick(view, 1, body, len(call.body)):
            return FastResponse(to_json(predictions.answer(served, 1, find(), position)))
    else:
        find, position = partial(_similar_entities, require(served, SimilaritySearch), body), None
    steps = in_one_step(find, min(body.n, _MAX_RECOMMENDATIONS) * _RECOMMENDATION_BYTES)
    return await predictions.answer_in_pool(
        served, 1, steps, call.ticket, json_response, position, heavy=False
    )


def _similar_items(view: RecommenderView, body: SimilarRequest) -> Outputs:
    allowed = view.allowed(body.where, body.candidates, body.exclude)
    best = view.similar(body.item, body.n, allowed, Multipliers.of(body.boost, view.catalogue))
    return {"source": "similar", "recommendations": _listed(best)}


def _similar_entities(model: SimilaritySearch, body: SimilarRequest) -> Outputs:
    if body.where or body.boost or body.exclude or body.candidates is not None:
        raise InvalidError(
            "`where`, `boost`, `exclude` and `candidates` are only for recommenders."
        )
    return {"source": "similar", "recommendations": _listed(model.similar(body.item, body.n))}


@router.post("/recommend/batch", **STARTS_JOB)
@requires("write", "request")
async def recommend_batch(
    body: RecommendBatchRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Write every user's best items in a job. `result.dataset` has a row for each user and rank."""
    caller.require_model(body.model)
    served = await backend.predictions.get(body.model)
    view, _ = await backend.predictions.view(served, ())
    await asyncio.to_thread(view.allowed, body.where)
    await asyncio.to_thread(Multipliers.of, body.boost, view.catalogue)
    model = await model_for(backend, caller, served.ref)
    name = check_output_name(body.name or f"{model.name[:112]}-recommendations", model)
    fields = body.model_dump() | {"model": PinnedModel.of(body.model, model), "name": name}
    return await submit(
        RecommendPayload(**fields).submission(model.name, models=[model]), writes=name
    )


def _is_quick(view: RecommenderView, users: int, body: Ranking, size: int) -> bool:
    """Say whether to answer on the event loop, and refuse an answer that is too large."""
    items = view.recommender.item_count
    if (listed := users * min(body.n, items)) > _MAX_RECOMMENDATIONS:
        raise TooLargeError(
            f"The answer would hold {listed:,} recommendations, past the limit of "
            f"{_MAX_RECOMMENDATIONS:,}: lower `n`, or use /recommend/batch."
        )
    # Each boost may double the number of groups of items that are ranked apart.
    rankings = users << len(body.boost or ())
    little = rankings <= _LOOP_USERS and rankings * items <= _LOOP_SCORES
    return little and listed <= _LOOP_RECOMMENDATIONS and size <= _LOOP_BYTES


def _listed(best: Scored) -> list[dict[str, Any]]:
    return [{"item": item, "score": score} for item, score in best]
