"""The job of `POST /train`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from algorithms.base import stage
from algorithms.errors import DamagedModelError, FitError
from service.errors import InvalidError, NotFoundError
from service.feedback.policy import feedback_policy
from service.jobs.context import JobContext, JobOutcome, NewModel
from service.jobs.kinds.feedback_rows import with_feedback
from service.jobs.kinds.reading import read_model, read_table, read_task
from service.jobs.kinds.results import plain_json
from service.jobs.payloads import TrainPayload
from service.monitoring.profiling import HeldOut, make_profile
from service.store.blobs import DamagedBlobError
from service.store.cards import ModelCard
from service.store.models import ModelVersion, Promotion
from service.tasks import model_file
from service.tasks.request import TrainRequest
from service.training import loop, promotion
from service.training.comparison import LiveVersion, OpenLive
from service.wording import about, warning_fields


def train(job: JobContext, payload: TrainPayload) -> JobOutcome:
    request = payload.train
    task = read_task(job, request)
    table = read_table(job, request.dataset, task.columns_read)
    rows, dataset, result = with_feedback(job, task, table, payload.feedback_end)
    if rows is not table:
        task = task.for_table(rows)
    trained = loop.train(task, rows, stage(job.progress, 0.02, 0.9))
    trained.model.feedback_end = payload.feedback_end
    path = job.scratch / "model.safetensors"
    planned = map(about, payload.warning_columns, payload.warnings)
    card = _card(trained, payload, [*planned, *result.get("warnings", [])])
    served = trained.data.table.where(trained.served_rows)
    held_out = HeldOut(trained.measured, trained.data.held_out)
    # Writing a large model takes about as long as profiling it, so the two are done side by side.
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(model_file.save, trained.model, path)
        profile = make_profile(trained.model, served, card, held_out)
    saving.result()
    # This proves the file, and compiles here the kernels that the API would otherwise wait for.
    model_file.load(path).warm()
    judge = judging_once(job, str(request.name), partial(promotion.judge, trained, card))
    model = NewModel(
        name=str(request.name),
        path=path,
        task=task.name,
        target=task.target,
        card=card,
        needs=[column.name for column in trained.model.inputs],
        judge=judge,
        profile=profile.model_dump(mode="json"),
        feedback_policy=feedback_policy(trained.model, request.online),
    )
    result |= card.model_dump(include={"metrics", "warnings", "warning_columns"})
    return JobOutcome(result, model, dataset)


def judging_once(
    job: JobContext,
    name: str,
    decide: Callable[[ModelVersion | None, OpenLive], Promotion],
) -> Callable[[ModelVersion | None], Promotion]:
    """Judge a new version against the live one now, and return a judge that remembers verdicts.

    Judging fits a model, so it happens here, under the job's limits. Publication judges again only
    if another version has gone live since.
    """
    verdicts: dict[str | None, Promotion] = {}

    def judge(live: ModelVersion | None) -> Promotion:
        if (ref := live.ref if live else None) not in verdicts:
            verdicts[ref] = decide(live, partial(_open_live, job))
        return verdicts[ref]

    judge(job.store.models.find(name))
    return judge


def _open_live(job: JobContext, live: ModelVersion) -> LiveVersion | None:
    """Open the live version for a comparison, or return None if its file is damaged."""
    # The version is compared as it was trained, since feedback may have shown it the new rows.
    try:
        model = read_model(job, live.ref)
    except (NotFoundError, DamagedBlobError, DamagedModelError):
        return None
    # The same request splits the same dataset as it did before, which gives its held-out rows.
    with suppress(NotFoundError, DamagedBlobError, InvalidError, FitError):
        if live.card.dataset and live.card.metrics.held_out:
            body = live.card.request | {"dataset": live.card.dataset, "items": None}
            task = read_task(job, TrainRequest.model_validate(body), live.card.positive)
            table = read_table(job, live.card.dataset, task.columns_read)
            return LiveVersion(live, model, (task, task.prepare(table)))
    return LiveVersion(live, model, None)


def _card(trained: loop.Trained, payload: TrainPayload, warnings: list[str]) -> ModelCard:
    task, model, request, target = trained.task, trained.model, payload.train, trained.data.target
    # The request that trains the same candidate again, with no search and nothing left to choose.
    stated = task.request.model_copy(update={"split": trained.data.rule}).model_dump(
        mode="json", exclude_defaults=True, exclude={"search", "preprocess"}
    )
    card = {
        "algorithm": trained.candidate.algorithm,
        "params": model.params,
        "dataset": request.dataset,
        "columns": {role: column.name for role, column in task.assigned.items()},
        "inputs": [{"name": column.name, "type": column.type} for column in model.inputs],
        "example": {"rows": [model.example()]},
        "metrics": trained.metrics.model_dump(),
        "summary": trained.report.summary,
        **warning_fields([*trained.report.warnings, *warnings]),
        "request": stated | trained.candidate.as_request(),
        "submitted": payload.submitted or request.model_dump(mode="json", exclude_defaults=True),
        "feedback": model.feedback_end,
        "rows": int(trained.served_rows.sum()),
        "classes": target.classes,
        "positive": target.positive_label,
        "leaks": trained.report.leaks,
    }
    return ModelCard.model_validate(plain_json(card))
