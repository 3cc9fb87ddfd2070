"""Finds the stored versions that a request's body names, if its key may use them."""

from starlette.concurrency import run_in_threadpool

from service.api.access import Caller
from service.api.backend import Backend
from service.store.datasets import Dataset
from service.store.models import ModelVersion
from service.store.references import name_of


async def model_for(backend: Backend, caller: Caller, ref: str) -> ModelVersion:
    caller.require_model(name_of(ref))
    return await run_in_threadpool(backend.store.models.get, ref)


async def dataset_for(backend: Backend, caller: Caller, ref: str) -> Dataset:
    caller.require_dataset(name_of(ref))
    return await run_in_threadpool(backend.store.datasets.get, ref)
