"""Finds the models and datasets that a request's body names, and checks that it may use them."""

import asyncio

from service.api.auth.caller import Caller
from service.api.backend import Backend
from service.errors import InvalidError
from service.sources.request import DatasetImportRequest
from service.store.datasets import Dataset
from service.store.keys import SourceForbiddenError
from service.store.models import ModelVersion
from service.tables.schema import match_names
from service.tasks.request import TrainRequest
from service.wording import listed

# Their tables need not have all of the card's `inputs`, so only the job can check them.
_TASKS_WITH_SEVERAL_LAYOUTS = ("sequence", "link_prediction", "forecast")


async def model_for(backend: Backend, caller: Caller, ref: str) -> ModelVersion:
    caller.require_model(ref)
    return await asyncio.to_thread(backend.store.models.get, ref)


async def dataset_for(backend: Backend, caller: Caller, ref: str) -> Dataset:
    caller.require_dataset(ref)
    return await asyncio.to_thread(backend.store.datasets.get, ref)


def require_training_tables(caller: Caller, request: TrainRequest) -> None:
    """Raise unless the caller may use the datasets that a training would read."""
    for ref in filter(None, (request.dataset, request.items)):
        caller.require_dataset(ref)


async def require_writable(backend: Backend, caller: Caller, name: str) -> None:
    """Raise unless the caller may upload a version of the dataset with this name."""
    if caller.models:
        await asyncio.to_thread(backend.store.owners.require_writable, name, caller.models, [])


def require_importable(backend: Backend, caller: Caller, request: DatasetImportRequest) -> None:
    """Raise unless the request can work, and the caller may read its source and add its version."""
    if not caller.may_use_source(request.source):
        raise SourceForbiddenError(request.source)
    request.checked_url(backend.settings)
    if caller.models:
        backend.store.owners.require_writable(request.name, caller.models, [])


def require_inputs(dataset: Dataset, model: ModelVersion, with_target: bool = False) -> None:
    """Refuse a dataset that lacks columns which the model reads, and name all of them."""
    if model.task in _TASKS_WITH_SEVERAL_LAYOUTS:
        return
    wanted = [input["name"] for input in model.card.inputs]
    # An anomaly detector whose labels marked no anomaly does not read them.
    if with_target and model.target and model.task != "anomaly":
        wanted += model.target if isinstance(model.target, list) else [model.target]
    found = match_names(wanted, [column.name for column in dataset.info.columns])
    if lacking := [name for name in wanted if name not in found]:
        raise InvalidError(
            f"{dataset.ref} lacks {listed(lacking, most=50)}, which {model.ref} needs: add or "
            "rename columns, and upload it again.",
            absent_column=lacking[0],
        )
