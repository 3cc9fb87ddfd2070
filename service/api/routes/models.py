"""The routes that list and show the versions of models."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Depends
from pydantic import ConfigDict

from service.api.auth.permissions import requires
from service.api.auth.visibility import as_seen_by
from service.api.backend import BackendOf, CallerOf
from service.api.common.pagination import Page, PaginationOf
from service.api.common.schemas import ModelName, ModelRef, Schema
from service.api.http.checked_route import CheckedRoute
from service.store.cards import CardMetrics, Comparison
from service.store.models import FeedbackPolicy, ModelVersion
from service.wording import columns_of

router = APIRouter(tags=["Models"], route_class=CheckedRoute)


class Model(Schema):
    """One immutable version of a model."""

    model_config = ConfigDict(extra="allow")

    name: str
    """The name that all its versions share."""
    version: int
    """The version's number, which counts from 1 and is never reused."""
    ref: str
    """`name:version`, which always means this model."""
    aliases: list[str]
    """The aliases whose main version it is."""
    task: str
    """What kind of answer it gives."""
    target: str | list[str] | None
    """The column, or columns, that it predicts."""
    algorithm: str
    """The algorithm that was fitted."""
    params: dict[str, Any]
    """The algorithm's parameters, defaults included."""
    dataset: str | None
    """The dataset version that it was trained on."""
    inputs: list[dict[str, Any]]
    """The columns that a row to predict must have, with their types."""
    example: dict[str, Any]
    """A `/predict` body that works, made of typical values."""
    metrics: CardMetrics
    """How well it does on each set of rows, beside a trivial baseline."""
    summary: dict[str, Any]
    """What it learned, in the data's own names and units."""
    warnings: list[str]
    """What to know before relying on it."""
    warning_columns: list[list[str]]
    """For each warning, the columns that it concerns. Release 0.1.0 recorded none."""
    request: dict[str, Any]
    """The `/train` body that fits the same model again, with every choice stated."""
    submitted: dict[str, Any]
    """The `/train` body as it was sent, which `/retrain` sends again."""
    promoted: bool | None
    """Whether it went live when it was published; null for a version made by 0.1.0."""
    promotion: str | None
    """Why it went live, or was held back."""
    comparison: Comparison | None
    """Its figures beside those of the version that was live, if the two were compared."""
    feedback_policy: FeedbackPolicy
    """What it does with feedback behind an alias: `keep` it for the next training, `learn_online`
    from it, or `overlay` it on its answers at once."""
    learns_online: bool
    """Whether that policy is `learn_online`."""
    bytes: int
    """The size of its file."""
    created_at: datetime
    """When it was published."""

    @classmethod
    def of(cls, stored: ModelVersion) -> Self:
        own = {name: getattr(stored, name) for name in cls.model_fields if hasattr(stored, name)}
        card = stored.card.model_dump(exclude={"format", "rows", "classes", "positive", "leaks"})
        derived = {
            "example": {"model": stored.ref} | stored.card.example,
            "warning_columns": stored.card.warning_columns or columns_of(stored.card.warnings),
            "learns_online": stored.feedback_policy == "learn_online",
            "bytes": stored.blob.size,
        }
        return cls.model_validate(card | own | derived)


def _describer(backend: BackendOf, caller: CallerOf) -> Callable[[ModelVersion], Model]:
    return lambda model: Model.of(as_seen_by(backend.store, caller, model))


Describe = Annotated[Callable[[ModelVersion], Model], Depends(_describer)]
"""Turns a stored version into the `Model` that the caller may see."""


@router.get("/models")
@requires("any", "listing")
def list_models(
    backend: BackendOf, caller: CallerOf, paging: PaginationOf, describe: Describe
) -> Page[Model]:
    """List the live version of each model, or its newest if none is live, in order of name."""
    names, after = paging.names(list(filter(caller.may_use_model, backend.store.models.names())))
    return Page(items=list(map(describe, backend.store.models.current(names))), next=after)


@router.get("/models/{ref}")
@requires("any", "model")
def get_model(ref: ModelRef, backend: BackendOf, describe: Describe) -> Model:
    """Show a model's inputs and metrics, and what it learned."""
    return describe(backend.store.models.get(ref))


@router.get("/models/{name}/versions")
@requires("any", "model")
def list_model_versions(
    name: ModelName, backend: BackendOf, paging: PaginationOf, describe: Describe
) -> Page[Model]:
    """List a model's versions, newest first."""
    found = backend.store.models.versions(name, paging.number, paging.limit + 1)
    items, after = paging.cut(found, lambda model: model.version)
    return Page(items=list(map(describe, items)), next=after)
