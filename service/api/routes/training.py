"""The jobs that make and judge models: train, evaluate and diagnose."""

import asyncio

from fastapi import APIRouter, Response

from service.api.auth.permissions import requires
from service.api.auth.visibility import require_training_data
from service.api.backend import BackendOf, CallerOf
from service.api.common.job_submission import STARTS_JOB, Submit
from service.api.common.lookups import dataset_for, model_for
from service.api.http.checked_route import CheckedRoute
from service.errors import InvalidError
from service.jobs.payloads import DiagnosePayload, EvaluatePayload, PinnedModel, TrainPayload
from service.store.feedback import FeedbackLog
from service.store.models import Purpose
from service.tasks.request import Body, TrainRequest
from service.training.planning import plan_training

router = APIRouter(tags=["Training"], route_class=CheckedRoute)


class EvaluateRequest(Body):
    model: str
    """The model's reference."""
    dataset: str
    """A dataset with the model's inputs and its target."""


class DiagnoseRequest(Body):
    model: str
    """A classification, multi-label or regression model whose dataset still exists."""


@router.post("/train", **STARTS_JOB)
@requires("write", "request")
async def train(
    body: TrainRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Train a new version of a model, and measure it on held-out rows beside a baseline."""
    for ref in filter(None, (body.dataset, body.items)):
        caller.require_dataset(ref)
    caller.require_model(body.name or body.dataset or "")
    plan = await asyncio.to_thread(plan_training, backend.store, body)
    end = await asyncio.to_thread(FeedbackLog(backend.store, plan.name).end)
    payload = TrainPayload(train=plan.task.request, feedback_end=end)
    purpose = Purpose(plan.task.name, plan.task.target)
    return await submit(payload.submission(plan.name, plan.datasets, trains=purpose))


@router.post("/evaluate", **STARTS_JOB)
@requires("write", "request")
async def evaluate(
    body: EvaluateRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Measure a model on a dataset's rows, less those that it was trained on."""
    model = await model_for(backend, caller, body.model)
    dataset = await dataset_for(backend, caller, body.dataset)
    payload = EvaluatePayload(model=PinnedModel.of(body.model, model), dataset=dataset.ref)
    return await submit(payload.submission(model.name, [dataset], [model]))


@router.post("/diagnose", **STARTS_JOB)
@requires("write", "request")
async def diagnose(
    body: DiagnoseRequest, backend: BackendOf, caller: CallerOf, submit: Submit
) -> Response:
    """Tell high bias from high variance, and measure what each remedy would gain."""
    model = await model_for(backend, caller, body.model)
    await asyncio.to_thread(require_training_data, backend.store, caller, model)
    trained = TrainRequest.model_validate(model.card.request)
    # Rows that the model was not given a split for are split now, or nothing could be measured.
    changes = {"dataset": model.card.dataset, "split": trained.split or TrainRequest().split}
    plan = await asyncio.to_thread(plan_training, backend.store, trained.model_copy(update=changes))
    if not plan.task.references():
        raise InvalidError(f"A diagnosis needs a target to predict, which {model.task} lacks.")
    payload = DiagnosePayload(model=model.ref, train=plan.task.request)
    return await submit(payload.submission(model.name, plan.datasets, [model]))
