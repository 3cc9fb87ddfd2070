"""Releasing a model: its aliases with their canaries and shadows, and their history."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import Field

from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.pagination import Page, PaginationOf
from service.api.common.schemas import ModelName, Schema
from service.api.http.checked_route import CheckedRoute
from service.api.routes.models import Describe, Model
from service.store import aliases
from service.tasks.request import Body

router = APIRouter(tags=["Models"], route_class=CheckedRoute)

AliasName = Annotated[str, Path(description="`live`, or any other name such as `staging`.")]
Version = Annotated[int, Field(ge=1, lt=2**31, strict=True)]


class Canary(Body):
    """A version that answers some of the requests."""

    version: Version
    """One of the name's versions."""
    share: float = Field(gt=0, le=1, strict=True)
    """Its share of the requests. The same first id, or `user`, always gets the same version."""


class AliasVersions(Body):
    """The versions behind an alias."""

    version: Version
    """The main version: it answers every request that the canary does not, and all jobs."""
    canary: Canary | None = None
    """A version to try on some of the requests."""
    shadow: Version | None = None
    """A version that is asked the same questions afterwards. Only the monitor sees its answers."""


class AliasTarget(AliasVersions):
    """Where an alias is to point. A body with only `version` ends any canary and shadow."""

    reason: str | None = Field(None, max_length=1000, pattern=r"^[^\x00]*$")
    """Why the alias changes, which its history records."""


class Alias(AliasVersions):
    """An alias as it stands."""

    alias: str
    """Its name."""


class AliasChange(Schema):
    """One change to an alias."""

    number: int
    """The change's number, among all changes to this model's aliases."""
    alias: str
    """The alias that changed."""
    before: AliasVersions | None
    """What it pointed to; null if it was new."""
    after: AliasVersions | None
    """What it was pointed to; null if it was removed."""
    key: str | None
    """The name of the API key that changed it, if one did."""
    job: str | None
    """The id of the training that changed it, if one did."""
    reason: str | None
    """Why the training promoted its version, or the `reason` that the caller gave."""
    created_at: datetime
    """When it changed."""


@router.get("/models/{name}/aliases")
@requires("any", "model")
def list_aliases(name: ModelName, backend: BackendOf, paging: PaginationOf) -> Page[Alias]:
    """List each alias with its versions, in order of name."""
    targets = backend.store.models.aliases(name)
    names, after = paging.names(sorted(targets))
    return Page(items=[Alias(alias=one, **targets[one].as_json()) for one in names], next=after)


@router.put("/models/{name}/aliases/{alias}")
@requires("write", "model")
def set_alias(
    name: ModelName,
    alias: AliasName,
    body: AliasTarget,
    backend: BackendOf,
    caller: CallerOf,
    describe: Describe,
) -> Model:
    """Promote, roll back, or try a canary or a shadow. Every process follows within a second."""
    canary = aliases.Canary(body.canary.version, body.canary.share) if body.canary else None
    target = aliases.AliasTarget(body.version, canary, body.shadow)
    cause = aliases.Cause(key=caller.name or None, reason=body.reason)
    return describe(backend.store.models.set_alias(name, alias, target, cause))


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
@requires("write", "model")
def delete_alias(name: ModelName, alias: AliasName, backend: BackendOf, caller: CallerOf) -> None:
    """Remove any alias but `live`."""
    backend.store.models.delete_alias(name, alias, aliases.Cause(key=caller.name or None))


@router.get("/models/{name}/history")
@requires("any", "model")
def list_alias_changes(
    name: ModelName, backend: BackendOf, paging: PaginationOf
) -> Page[AliasChange]:
    """List every change to the model's aliases, newest first."""
    found = backend.store.models.alias_history(name, paging.number, paging.limit + 1)
    items, after = paging.cut(found, lambda change: change.number)
    return Page(items=list(map(AliasChange.model_validate, items)), next=after)
