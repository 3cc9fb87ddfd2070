"""Finds the stored versions that a request's body names, if its key may use them."""

import asyncio

from service.api.auth.caller import Caller
from service.api.backend import Backend
from service.store.datasets import Dataset
from service.store.models import ModelVersion


async def model_for(backend: Backend, caller: Caller, ref: str) -> ModelVersion:
    caller.require_model(ref)
    return await asyncio.to_thread(backend.store.models.get, ref)


async def require_writable(backend: Backend, caller: Caller, name: str) -> None:
    """Raise unless the caller may upload a version of the dataset with this name."""
    if caller.models:
        await asyncio.to_thread(backend.store.owners.require_writable, name, caller.models, [])


async def dataset_for(backend: Backend, caller: Caller, ref: str) -> Dataset:
    caller.require_dataset(ref)
    return await asyncio.to_thread(backend.store.datasets.get, ref)
