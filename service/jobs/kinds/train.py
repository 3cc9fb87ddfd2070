"""The job of `POST /train`."""

from functools import partial
from typing import Any

from algorithms.base import stage
from service.feedback.policy import feedback_policy
from service.jobs.context import JobContext, NewModel, Outcome
from service.jobs.kinds.feedback_rows import with_feedback
from service.jobs.kinds.reading import read_table, read_task
from service.jobs.kinds.results import plain_json
from service.jobs.payloads import TrainPayload
from service.store.cards import ModelCard
from service.tasks import model_file
from service.tasks.base import Task
from service.training import loop, promotion


def train(job: JobContext, payload: TrainPayload) -> Outcome:
    request = payload.train
    table = read_table(job, request.dataset)
    task = read_task(job, request, table)
    rows, dataset, result = with_feedback(job, task, table, payload.feedback_end)
    if rows is not table:
        task, table = read_task(job, request, rows), rows
    task.warnings += result.get("warnings", [])
    trained = loop.train(task, table, stage(job.progress, 0.02, 0.97))
    trained.model.feedback_end = payload.feedback_end
    path = job.scratch / "model.safetensors"
    model_file.save(trained.model, path)
    # This proves the file, and compiles here the kernels that the API would otherwise wait for.
    model_file.load(path).warm()
    needs = [column.name for column in trained.model.inputs]
    model = NewModel(
        name=str(request.name),
        path=path,
        task=task.name,
        target=task.target,
        card=_card(task, trained),
        needs=needs,
        judge=partial(promotion.judge, request.promote, needs, trained.beats_baseline),
        feedback_policy=feedback_policy(trained.model, request.online),
    )
    return Outcome(result | model.card.model_dump(include={"metrics", "warnings"}), model, dataset)


def _card(task: Task[Any], trained: loop.Trained) -> ModelCard:
    model, request = trained.model, task.request
    # The request that trains the same candidate again, with no search and no race.
    settled = request.model_dump(
        mode="json", exclude_defaults=True, exclude={"search", "preprocess"}
    )
    card = {
        "algorithm": trained.candidate.algorithm,
        "params": model.params,
        "dataset": request.dataset,
        "columns": {role: column.name for role, column in task.assigned.items()},
        "inputs": [{"name": column.name, "type": column.type} for column in model.inputs],
        "example": {"rows": [model.example()]},
        "metrics": trained.metrics,
        "summary": trained.summary,
        "positive": trained.summary.get("positive"),
        "feedback": model.feedback_end,
        "learns_online": feedback_policy(model, request.online) == "learn_online",
        "warnings": list(dict.fromkeys(task.warnings)),
        "request": settled | trained.candidate.as_request(),
    }
    return ModelCard.model_validate(plain_json(card))
