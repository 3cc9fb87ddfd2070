"""Grants: which datasets the keys that are limited to a model may use."""

from typing import Annotated

from fastapi import APIRouter, Path

from service.api.auth.permissions import requires
from service.api.backend import BackendOf
from service.api.http.checked_route import CheckedRoute

router = APIRouter(tags=["Datasets"], route_class=CheckedRoute)

DatasetName = Annotated[str, Path(description="The dataset's name. It need not exist yet.")]
OwnerName = Annotated[str, Path(description="The model that the keys are limited to.")]


@router.put("/datasets/{name}/owners/{model}", status_code=204)
@requires("admin", "installation")
def grant_dataset(name: DatasetName, model: OwnerName, backend: BackendOf) -> None:
    """Let the keys that are limited to a model use every version of a dataset."""
    backend.store.owners.grant(name, model)


@router.delete("/datasets/{name}/owners/{model}", status_code=204)
@requires("admin", "installation")
def withdraw_dataset(name: DatasetName, model: OwnerName, backend: BackendOf) -> None:
    """Close a dataset, and all that jobs made from it, to the keys that are limited to a model."""
    backend.store.owners.withdraw(name, model)
