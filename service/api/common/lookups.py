"""Finds the stored versions that a request's body names, if its key may use them."""

import asyncio

from service.api.auth.caller import Caller
from service.api.backend import Backend
from service.sources.request import ImportRequest
from service.store.datasets import Dataset
from service.store.keys import SourceForbiddenError
from service.store.models import ModelVersion


async def model_for(backend: Backend, caller: Caller, ref: str) -> ModelVersion:
    caller.require_model(ref)
    return await asyncio.to_thread(backend.store.models.get, ref)


async def require_writable(backend: Backend, caller: Caller, name: str) -> None:
    """Raise unless the caller may upload a version of the dataset with this name."""
    if caller.models:
        await asyncio.to_thread(backend.store.owners.require_writable, name, caller.models, [])


def require_importable(backend: Backend, caller: Caller, request: ImportRequest) -> None:
    """Raise unless the request can work, and the caller may read its source and add its version."""
    if not caller.may_use_source(request.source):
        raise SourceForbiddenError(request.source)
    request.checked_url(backend.settings)
    if caller.models:
        backend.store.owners.require_writable(request.name, caller.models, [])


async def dataset_for(backend: Backend, caller: Caller, ref: str) -> Dataset:
    caller.require_dataset(ref)
    return await asyncio.to_thread(backend.store.datasets.get, ref)
