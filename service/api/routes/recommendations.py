"""Ranked items: for users, like an item, or for everyone as a job."""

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

from service.api.answering import to_json
from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.job_submission import STARTS_JOB, Submit
from service.api.common.lookups import model_for
from service.api.common.schemas import Schema
from service.api.http.checked_route import CheckedRoute
from service.api.http.fast_routes import FastRequest, FastResponse, fast_route
from service.errors import InvalidError, TooLargeError
from service.jobs.payloads import PinnedModel, RecommendPayload
from service.serving.feedback import Feedback, recommender_of
from service.store.references import check_name
from service.tasks.recommendation.model import RecommendationModel
from service.tasks.recommendation.view import RecommenderView, Scored, Source
from service.tasks.request import Body

router = APIRouter(tags=["Recommendations"], route_class=CheckedRoute)

_MAX_RECOMMENDATIONS = 1_000_000
# Past any of these, an answer could hold the event loop for more than about 2 ms.
_LOOP_SCORES, _LOOP_RECOMMENDATIONS, _LOOP_BYTES, _LOOP_USERS = 100_000, 1000, 16_384, 20

Id = StrictInt | StrictStr | StrictFloat


class Event(Body):
    """Something that the user has done. An item's id alone will do."""

    item: Id
    """The item's id."""
    rating: float | None = None
    """Default: a clear liking."""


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
    """Only items with these attributes, such as `{"genre": "jazz"}`; a list means any of them."""


class RecommendRequest(Ranking):
    """With no known user and no `history`, the answer is what is popular."""

    user: Id | None = None
    """The user's id, as in the training data."""
    users: list[Id] | None = Field(None, min_length=1)
    """Several users at once; the answer then has `results`."""
    history: list[Annotated[Event, BeforeValidator(_as_event)]] | None = None
    """Events to take into account for this answer only, such as a visitor's basket."""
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
    served = await call.model(body.model)
    asked: Sequence[Any] = body.users if body.users else (body.user,)
    users = list(map(recommender_of(served).users.read, asked))
    if len(users) > (limit := call.backend.settings.max_request_rows):
        raise TooLargeError(f"Ask for at most {limit:,} users, or use /recommend/batch.")
    advisor, position = await call.backend.shared(Feedback).advisor(served, users)
    call.rows = len(users)

    def answer() -> dict[str, Any]:
        allowed = advisor.allowed(body.where, body.candidates, body.exclude)
        events = [(event.item, event.rating) for event in body.history or ()]
        lists = []
        for user in users:
            source, best = advisor.recommend(user, body.n, allowed, events, body.include_seen)
            lists.append({"source": source, "recommendations": _listed(best)})
        if not body.users:
            return lists[0]
        return {"results": [{"user": user, **one} for user, one in zip(users, lists, strict=True)]}

    quick = _is_quick(advisor, len(users), body.n, len(call.body))
    return await _reply(served.ref, position, answer, quick)


@fast_route(router, "/similar", body=SimilarRequest, response_model=Recommendations)
async def similar(call: FastRequest) -> FastResponse:
    """Rank the items most like one item."""
    body = SimilarRequest.model_validate(call.json())
    served, position, quick = await call.model(body.model), None, False
    find: Callable[[], Scored]
    if isinstance(model := served.model, RecommendationModel):
        advisor, position = await call.backend.shared(Feedback).advisor(served, ())
        quick = _is_quick(advisor, 1, body.n, len(call.body))

        def find() -> Scored:
            allowed = advisor.allowed(body.where, body.candidates, body.exclude)
            return advisor.similar(body.item, body.n, allowed)

    elif not hasattr(model, "similar"):
        raise InvalidError(f"{served.ref} is a {model.task} model, which has no similar items.")
    elif body.where or body.exclude or body.candidates is not None:
        raise InvalidError("`where`, `exclude` and `candidates` apply only to recommenders.")
    else:
        find = partial(model.similar, body.item, body.n)
    call.rows = 1

    def answer() -> dict[str, Any]:
        return {"source": "similar", "recommendations": _listed(find())}

    return await _reply(served.ref, position, answer, quick)


@router.post("/recommend/batch", **STARTS_JOB)
@requires("write", "request")
async def recommend_batch(
    body: RecommendBatchRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Write every user's best items in a job. `result.dataset` has a row for each user and rank."""
    caller.require_model(body.model)
    served = await backend.registry.get(body.model)
    advisor, _ = await backend.shared(Feedback).advisor(served, ())
    await asyncio.to_thread(advisor.allowed, body.where)
    model = await model_for(backend, caller, served.ref)
    name = check_name(body.name or f"{model.name[:112]}-recommendations")
    fields = body.model_dump() | {"model": PinnedModel.of(body.model, model), "name": name}
    return await submit(
        RecommendPayload(**fields).submission(model.name, models=[model]), writes=name
    )


def _is_quick(advisor: RecommenderView, users: int, n: int, size: int) -> bool:
    """Whether to answer on the event loop. An answer too large for any request is refused."""
    items = advisor.recommender.item_count
    if (listed := users * min(n, items)) > _MAX_RECOMMENDATIONS:
        raise TooLargeError(
            f"The answer would hold {listed:,} recommendations, past the limit of "
            f"{_MAX_RECOMMENDATIONS:,}: lower `n`, or use /recommend/batch."
        )
    little = users <= _LOOP_USERS and users * items <= _LOOP_SCORES
    return little and listed <= _LOOP_RECOMMENDATIONS and size <= _LOOP_BYTES


async def _reply(
    ref: str, position: int | None, answer: Callable[[], dict[str, Any]], quick: bool
) -> FastResponse:
    fields = {"model": ref, **(answer() if quick else await asyncio.to_thread(answer))}
    return FastResponse(to_json(fields if position is None else fields | {"feedback": position}))


def _listed(best: Scored) -> list[dict[str, Any]]:
    return [{"item": item, "score": score} for item, score in best]
