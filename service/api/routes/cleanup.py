"""The routes that delete datasets and models: one version, all of them, or the old ones."""

from typing import Annotated

from fastapi import APIRouter, Query

from service.api.auth.permissions import requires
from service.api.backend import BackendOf, CallerOf
from service.api.common.schemas import DatasetName, DatasetRef, ModelName, ModelRef, Schema
from service.api.http.checked_route import CheckedRoute
from service.store.pruning import prune_datasets, prune_models
from service.store.references import check_name

router = APIRouter(tags=["Cleanup"], route_class=CheckedRoute)

AllVersions = Annotated[
    bool, Query(alias="all", description="Delete every version. The path then gives a bare name.")
]
Keep = Annotated[int, Query(ge=1, description="How many of the newest versions to keep.")]


class Pruned(Schema):
    """What became of the versions that were old enough to go, oldest first."""

    deleted: list[str]
    """The references of those that were deleted."""
    needed: list[str]
    """The references of those that stay, because an alias or a job needs them."""


@router.delete("/datasets/{ref}", status_code=204)
@requires("admin", "dataset")
def delete_dataset(ref: DatasetRef, backend: BackendOf, everything: AllVersions = False) -> None:
    """Delete an exact version, or a whole name. The answer is 409 while a job is using it."""
    backend.store.datasets.delete(ref, everything)


@router.delete("/datasets/{name}/versions")
@requires("admin", "dataset")
def prune_dataset(name: DatasetName, keep: Keep, backend: BackendOf) -> Pruned:
    """Delete old versions, except those that a job reads or an aliased model was trained on."""
    return Pruned.model_validate(prune_datasets(backend.store, check_name(name), keep))


@router.delete("/models/{ref}", status_code=204)
@requires("admin", "model")
def delete_model(
    ref: ModelRef, backend: BackendOf, caller: CallerOf, everything: AllVersions = False
) -> None:
    """Delete an exact version, or a whole name with its aliases and feedback.

    The answer is 409 for a version that an alias points to, or that a job is using.
    """
    backend.store.models.delete(ref, everything, caller.name or None)


@router.delete("/models/{name}/versions")
@requires("admin", "model")
def prune_model(name: ModelName, keep: Keep, backend: BackendOf) -> Pruned:
    """Delete old versions, except those that an alias or a job needs."""
    return Pruned.model_validate(prune_models(backend.store, check_name(name), keep))
