"""Looks up what a request to train refers to, and refuses it if it cannot work."""

from dataclasses import dataclass
from typing import Any

from service.errors import InvalidError
from service.store.datasets import Dataset
from service.store.models import ModelVersion
from service.store.references import check_name, name_of
from service.store.store import Store
from service.tables.schema import Column, TableInfo, match_name
from service.tasks import registry
from service.tasks.base import Task, TrainingContext
from service.tasks.model import Model
from service.tasks.request import TrainRequest
from service.training.strategies import strategy_for


@dataclass(frozen=True)
class Plan:
    """A request to train that has passed every check that needs only the dataset's columns."""

    task: Task[Model]
    """The task. Its request pins the dataset versions, so it means the same when the job runs."""
    name: str
    datasets: list[Dataset]
    warnings: list[str]
    """Sentences that tell the user what was guessed or inherited from the live version."""


def plan_training(store: Store, request: TrainRequest) -> Plan:
    """Resolve the request's references, and fill in what it leaves to the live version."""
    dataset = None if request.dataset is None else store.datasets.get(request.dataset)
    items = None if request.items is None else store.datasets.get(request.items)
    name = request.name if request.name is not None else dataset and dataset.name
    if not isinstance(name, str):
        raise InvalidError(
            "Name the `dataset` to train on. A model stated whole in `params` needs a `name`."
        )
    live, info = next(iter(store.models.current([check_name(name)])), None), table_info(dataset)
    inherited = _inherited(request, live, info.columns) if live else {}
    exact = {"name": name, "dataset": dataset and dataset.ref, "items": items and items.ref}
    resolved = TrainRequest.model_validate(dict(request) | inherited | exact)
    task = registry.plan(
        TrainingContext(resolved, info.columns, info.rows, table_info(items).columns)
    )
    strategy_for(task)  # It refuses parameters that cannot work.
    warnings = [] if resolved.task else list(filter(None, [registry.guess_warning(task)]))
    if live and "threshold" in inherited:
        warnings.append(f"The `threshold` is that of {live.ref}. For the default, give null.")
    if live and "horizon" in inherited:
        warnings.append(f"The `horizon` is that of {live.ref}: {resolved.horizon:,} steps.")
    if live and "params" in inherited:
        warnings.append(
            f"Steps that have no value are taken as zero, as in {live.ref}. If they are unknown, "
            'give "params": {"gaps": "unknown"}.'
        )
    return Plan(task, name, [found for found in (dataset, items) if found], warnings)


def retraining_request(live: ModelVersion, changes: TrainRequest) -> TrainRequest:
    """The request that the user made for `live`, on the newest data and with `changes`."""
    body = {key: value for key, value in live.card.submitted.items() if key != "promote"}
    body |= {key: name_of(body[key]) for key in ("dataset", "items") if body.get(key)}
    changed = changes.model_dump(exclude_unset=True)
    if changed.get("algorithm", body.get("algorithm")) != body.get("algorithm"):
        body = {key: value for key, value in body.items() if key not in ("params", "search")}
    if changed.get("name", live.name) != live.name:
        raise InvalidError("A retraining keeps the model's `name`: for another, use POST /train.")
    return TrainRequest.model_validate(body | changed | {"name": live.name})


def table_info(dataset: Dataset | None) -> TableInfo:
    return dataset.info if dataset else TableInfo(rows=0, columns=[])


def _inherited(request: TrainRequest, live: ModelVersion, columns: list[Column]) -> dict[str, Any]:
    """The live version's task and its settings, where a request for its target has none."""
    names = [column.name for column in columns]
    targets = sorted(match_name(name, names) or name for name in _as_list(request.target))
    is_same_task = request.task in (None, live.task) and targets == sorted(_as_list(live.target))
    if not is_same_task or live.task not in registry.tasks_of(request.algorithm):
        return {}
    if live.task == "forecast":
        return {"task": live.task} | _inherited_by_forecast(request, live)
    threshold = live.card.request.get("threshold")
    if live.task == "anomaly":
        # Each algorithm's scores have a scale of their own.
        applies = not isinstance(threshold, float) or request.algorithm == live.card.algorithm
    else:
        applies = all(column.distinct <= 2 for column in columns if column.name in targets)
    if threshold is None or not applies or "threshold" in request.model_fields_set:
        return {"task": live.task}
    return {"task": live.task, "threshold": threshold}


def _inherited_by_forecast(request: TrainRequest, live: ModelVersion) -> dict[str, Any]:
    inherited: dict[str, Any] = {}
    if not request.horizon and (horizon := live.card.request.get("horizon")):
        inherited["horizon"] = horizon
    # Once feedback has brought some zeros, the rows no longer show that the gaps are zeros too.
    if "gaps" not in request.params and live.card.summary.get("gaps") == "zero":
        inherited["params"] = request.params | {"gaps": "zero"}
    return inherited


def _as_list(target: str | list[str] | None) -> list[str]:
    return [target] if isinstance(target, str) else target or []
