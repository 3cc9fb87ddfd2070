"""The jobs that make and judge models: train, retrain, evaluate and diagnose."""

import asyncio
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Response
from pydantic import Field, model_validator

from service.api.auth.permissions import requires
from service.api.auth.visibility import require_training_data
from service.api.backend import BackendOf, CallerOf
from service.api.common.job_submission import STARTS_JOB, Submit
from service.api.common.lookups import (
    dataset_for,
    model_for,
    require_inputs,
    require_training_tables,
)
from service.api.common.schemas import ModelName
from service.api.http.checked_route import CheckedRoute
from service.errors import InvalidError
from service.jobs.payloads import DiagnosePayload, EvaluatePayload, PinnedModel
from service.jobs.training_submission import training_submission
from service.tasks.request import Body, TrainRequest
from service.tasks.tabular.supervised import SupervisedTask
from service.training.planning import plan_training, retraining_request

router = APIRouter(tags=["Training"], route_class=CheckedRoute)


class EvaluateRequest(Body):
    """Give `model`, or `models`."""

    model: str | None = None
    """The model's reference."""
    models: Annotated[list[str], Field(min_length=1, max_length=20)] | None = None
    """The references of several versions, which are all measured on the same rows."""
    dataset: str
    """A dataset with the model's inputs and its target."""
    rows: Literal["new", "all"] = "new"
    """`new` leaves out the rows that are shown to be training rows."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.model is None) == (self.models is None):
            raise ValueError("give either `model` or `models`")
        return self


class DiagnoseRequest(Body):
    model: str
    """A classification, multi-label or regression model whose dataset still exists."""


@router.post("/train", **STARTS_JOB)
@requires("write", "request")
async def train(
    body: TrainRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Train a new version of a model, and measure it on held-out rows beside a baseline.

    The job's `model` names the version. Its `result` has the `metrics` and `warnings`, and says
    whether the version went live (`promoted`) and why (`promotion`).
    """
    return await _submit_training(body, backend, caller, submit)


@router.post("/models/{name}/retrain", **STARTS_JOB)
@requires("write", "model")
async def retrain(
    name: ModelName,
    backend: BackendOf,
    caller: CallerOf,
    submit: Submit,
    body: TrainRequest | None = None,
) -> Response:
    """Repeat the live version's training request, on the newest data and the feedback.

    The body is optional. Its fields replace those of that request.
    """
    live = await asyncio.to_thread(backend.store.models.current_version, name)
    request = retraining_request(live, body or TrainRequest())
    return await _submit_training(request, backend, caller, submit)


async def _submit_training(
    request: TrainRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    require_training_tables(caller, request)
    caller.require_model(request.name or request.dataset or "")
    return await submit(await asyncio.to_thread(training_submission, backend.store, request))


@router.post("/evaluate", **STARTS_JOB)
@requires("write", "request")
async def evaluate(
    body: EvaluateRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Measure one or several versions on the rows of a dataset that they were not trained on.

    The job's `result` has the first version's `metrics`, and every version's under `models`. It
    counts the `rows` that were measured, and the `trained_rows` that a version had seen.
    """
    refs = body.models or [body.model or ""]
    versions = [await model_for(backend, caller, ref) for ref in refs]
    dataset = await dataset_for(backend, caller, body.dataset)
    for version in versions:
        require_inputs(dataset, version, with_target=True)
    first, *others = map(PinnedModel.of, refs, versions)
    payload = EvaluatePayload(
        model=first, others=others, dataset=dataset.ref, all_rows=body.rows == "all"
    )
    return await submit(payload.submission(versions[0].name, [dataset], versions))


@router.post("/diagnose", **STARTS_JOB)
@requires("write", "request")
async def diagnose(
    body: DiagnoseRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Find out whether a model is too simple or overfits, and what would improve it.

    The job's `result` has a `verdict`: `high_bias` (too simple), `high_variance` (overfits) or
    `good_fit`. It also has learning and validation curves, and `remedies`. Each remedy has the
    `gain` by which it lowered the loss, and as its `request` the `/train` body that applies it.
    That is null for `more_rows`, since only you can supply those.
    """
    model = await model_for(backend, caller, body.model)
    await asyncio.to_thread(require_training_data, backend.store, caller, model)
    if model.card.dataset is None:
        raise InvalidError(
            f"{model.ref} has no training rows to diagnose: it was imported, or given in `params`."
        )
    trained = TrainRequest.model_validate(model.card.request)
    # A model trained with `split: null` gets the default one, or nothing is measured.
    changes = {"dataset": model.card.dataset, "split": trained.split or TrainRequest().split}
    plan = await asyncio.to_thread(plan_training, backend.store, trained.model_copy(update=changes))
    if not isinstance(plan.task, SupervisedTask):
        raise InvalidError(f"A diagnosis is for classes, labels or regression, not {model.task}.")
    payload = DiagnosePayload(model=model.ref, train=plan.task.request)
    return await submit(payload.submission(model.name, plan.datasets, [model]))
