"""What a limited key sees of jobs and model cards, which can quote the datasets behind them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from service.api.auth.caller import Caller
from service.errors import NotFoundError
from service.store import owners
from service.store.jobs import Job, Status
from service.store.models import ModelVersion
from service.store.store import Store
from service.wording import warning_fields

# These fields of a summary reveal only counts of rows, or what any prediction reveals.
_PUBLIC_SUMMARY = ("rows", "classes", "positive", "threshold")
_WITHHELD = (
    "This key may not read the model's dataset, so the summary, the warnings and the example's "
    "values are left out: an admin can open them with `fitserve keys grant`."
)


def visible_jobs(store: Store, caller: Caller, jobs: Sequence[Job]) -> list[Job]:
    """Keep the jobs that read only datasets and models that the caller may use."""
    if not caller.models:
        return list(jobs)
    reads = [owners.names_among(job.reads, "dataset") for job in jobs]
    usable = store.owners.usable(caller.models, set().union(*reads))
    return [
        job
        for job, names in zip(jobs, reads, strict=True)
        if names <= usable
        and {job.model_name, *owners.names_among(job.reads, "model")} <= caller.models
    ]


def newest_jobs(
    store: Store,
    caller: Caller,
    limit: int,
    before: int | None = None,
    status: Status | None = None,
    models: Collection[str] = (),
) -> list[Job]:
    """Return up to `limit` jobs that the caller may see, numbered below `before`."""
    found: list[Job] = []
    size = max(limit, 200) if caller.models else limit
    while True:
        page = store.jobs.newest(before, size, status, models or caller.models)
        found += visible_jobs(store, caller, page)
        if len(found) >= limit or len(page) < size:
            return found[:limit]
        before = page[-1].number


def require_training_data(store: Store, caller: Caller, model: ModelVersion) -> None:
    """Raise unless the caller may use the datasets that the model was trained on."""
    if closed := _closed_datasets(store, caller, model):
        raise owners.DatasetForbiddenError(min(closed))


def may_read_training_data(store: Store, caller: Caller, name: str, version: int) -> bool:
    """Say whether the caller may use a version's datasets. Those of a deleted one are unknown."""
    try:
        return not _closed_datasets(store, caller, store.models.get(f"{name}:{version}"))
    except NotFoundError:
        return not caller.models


def as_seen_by(store: Store, caller: Caller, model: ModelVersion) -> ModelVersion:
    """Return the model without the parts of its card that quote a dataset closed to the caller."""
    if not _closed_datasets(store, caller, model):
        return model
    card = model.card
    changes = {
        "summary": {key: card.summary[key] for key in _PUBLIC_SUMMARY if key in card.summary},
        "example": {"rows": [dict.fromkeys(row) for row in card.example.get("rows", [])]},
        **warning_fields([_WITHHELD]),
    }
    return replace(model, card=card.model_copy(update=changes))


def _closed_datasets(store: Store, caller: Caller, model: ModelVersion) -> set[str]:
    if not caller.models:
        return set()
    names = owners.training_datasets(model.card.dataset, model.card.request)
    return names - store.owners.usable(caller.models, names)
