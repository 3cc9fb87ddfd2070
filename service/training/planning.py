"""Looks up what a request to train refers to, and refuses it if it cannot work."""

from dataclasses import dataclass
from typing import Any

from service.errors import InvalidError
from service.store.datasets import Dataset
from service.store.references import check_name
from service.store.store import Store
from service.tables.schema import TableInfo
from service.tasks import registry
from service.tasks.base import Task, TrainingContext
from service.tasks.request import TrainRequest
from service.training import candidates


@dataclass(frozen=True)
class Plan:
    task: Task[Any]
    """Its request has exact references, a name and a task, so that it means the same later."""
    name: str
    datasets: list[Dataset]


def plan_training(store: Store, request: TrainRequest) -> Plan:
    dataset = None if request.dataset is None else store.datasets.get(request.dataset)
    items = None if request.items is None else store.datasets.get(request.items)
    name = request.name if request.name is not None else dataset and dataset.name
    if not isinstance(name, str):
        raise InvalidError(
            "Name the `dataset` to train on. A model stated whole in `params` needs a `name`."
        )
    live = store.models.find(check_name(name))
    exact = {"name": name, "dataset": dataset and dataset.ref, "items": items and items.ref}
    info, item_info = table_info(dataset), table_info(items)
    setting = TrainingContext(
        request=request.model_copy(update=exact),
        columns=info.columns,
        rows=info.rows,
        item_columns=item_info.columns,
        previous_positive=live.card.positive if live else None,
    )
    task = registry.plan(setting)
    task.request.task = task.name  # type: ignore[assignment]
    candidates.check(task)
    return Plan(task, name, [found for found in (dataset, items) if found])


def table_info(dataset: Dataset | None) -> TableInfo:
    return dataset.info if dataset else TableInfo(rows=0, columns=[])
