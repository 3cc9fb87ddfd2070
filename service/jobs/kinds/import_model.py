"""The job of `POST /models/import`. No API process loads a file until it has passed this."""

from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from service.errors import InvalidError
from service.exchange import exported_file
from service.exchange.exported_file import Manifest
from service.exchange.request import ONNX_FIELDS, ModelImportRequest
from service.feedback.policy import feedback_policy
from service.jobs.context import JobContext, JobOutcome, NewModel
from service.jobs.kinds.reading import read_table
from service.jobs.kinds.results import plain_json
from service.jobs.kinds.train import judging_once
from service.jobs.payloads import ImportModelPayload
from service.monitoring.profiling import HeldOut, make_profile
from service.store.blobs import DamagedBlobError
from service.store.cards import ModelCard
from service.store.feedback import FeedbackLog
from service.store.models import ModelVersion
from service.tables.rows.table import Table
from service.tasks import model_file
from service.tasks.model import Model
from service.tasks.onnx_model import require_extra
from service.training import promotion
from service.wording import about, warning_fields

_UNKNOWN_ROWS = (
    "This version was imported, so it cannot recognise its training rows: measure it on new ones."
)
_PROMOTE: dict[str, bool | str] = {"safe": "safe", "true": True, "false": False}


def import_model(job: JobContext, payload: ImportModelPayload) -> JobOutcome:
    request, name = payload.options, payload.options.name
    try:
        source = job.store.blobs.verified(payload.file)
    except DamagedBlobError as error:
        raise InvalidError(f"The uploaded file is {error.fault}: import it again.") from error
    rows = read_table(job, request.dataset, as_written=True).whole() if request.dataset else None
    if exported_file.is_exported(source):
        model, manifest = _read_exported(source, request)
    else:
        model, manifest = _read_onnx(source, request, job.store.models.current([name]), rows)

    # Positions in another log mean nothing here. A recommender follows this one from its start, so
    # that earlier erasures hold for it too.
    policy = feedback_policy(model, manifest.learns_online)
    model.feedback_end = FeedbackLog(job.store, name).end() if policy == "learn_online" else 0
    model.fingerprints = model.row_keys = None
    card = _local_card(manifest.card, model, request)
    profile = manifest.profile
    if rows is not None:
        metrics = card.metrics.model_copy(update={"test": plain_json(model.measure(rows))})
        said = _warnings_with(card, model.label_warnings(rows))
        sizes = card.summary.get("rows", {}) | {"test": int(model.labelled_rows(rows).sum())}
        summary = card.summary | {"rows": sizes}
        card = card.model_copy(update={"metrics": metrics, "summary": summary, **said})
        profile = make_profile(model, rows, card, HeldOut(model, rows))
    path = job.scratch / "model.safetensors"
    model_file.save(model, path)
    model_file.load(path).warm()
    judge = judging_once(job, name, partial(promotion.judge_imported, model, card, rows))
    needs = [column.name for column in model.inputs]
    reference = profile.model_dump(mode="json") if profile else None
    new = NewModel(name, path, model.task, manifest.target, card, needs, judge, policy, reference)
    return JobOutcome(card.model_dump(include={"metrics", "warnings", "warning_columns"}), new)


def _read_exported(source: Path, request: ModelImportRequest) -> tuple[Model, Manifest]:
    for field in ONNX_FIELDS:
        if getattr(request, field) is not None:
            raise InvalidError(f"`{field}` is for ONNX, and this is an exported model: remove it.")
    return exported_file.read(source)


def _read_onnx(
    source: Path, request: ModelImportRequest, current: list[ModelVersion], rows: Table | None
) -> tuple[Model, Manifest]:
    require_extra()
    from service.exchange.onnx_in import from_onnx

    columns = rows.columns if rows else []
    with exported_file.refusing("The ONNX model cannot be used"):
        model = from_onnx(source.read_bytes(), request, next(iter(current), None), columns)
        exported_file.exercise(model)
    target = model.target.inputs[0].name
    purpose = {"task": model.task, "target": target}
    card = {
        "algorithm": "onnx",
        "summary": model.summary(),
        "request": purpose,
        "submitted": purpose,
        "classes": model.target.classes,
        "positive": model.target.positive_label,
    }
    described = ModelCard.model_validate(plain_json(card))
    return model, Manifest(target=target, learns_online=False, card=described)


def _local_card(card: ModelCard, model: Model, request: ModelImportRequest) -> ModelCard:
    """Drop what refers to the other installation, where a dataset's name may mean other rows."""
    elsewhere = ("dataset", "items", "name", "promote")
    stated = {key: value for key, value in card.request.items() if key not in elsewhere}
    changes: dict[str, Any] = {
        "dataset": None,
        **_warnings_with(card, [_UNKNOWN_ROWS]),
        "feedback": model.feedback_end,
        "inputs": [{"name": column.name, "type": column.type} for column in model.inputs],
        "example": {"rows": [model.example()]},
        "request": stated | {"name": request.name, "promote": _PROMOTE[request.promote]},
    }
    with exported_file.refusing("The model's card is damaged"):
        return ModelCard.model_validate(plain_json(card.model_dump() | changes))


def _warnings_with(card: ModelCard, more: list[str]) -> dict[str, Any]:
    columns = chain(card.warning_columns, repeat([]))
    return warning_fields([*map(about, columns, card.warnings), *more])
