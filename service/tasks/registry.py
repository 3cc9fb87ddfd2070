"""Every task by name, and how a request that names none is matched to one."""

from pkgutil import resolve_name
from typing import Any, get_args

from algorithms import catalogue
from service.errors import InvalidError
from service.tables.rows.table import find_column
from service.tables.schema import Column
from service.tasks.base import Task, TrainingContext
from service.tasks.request import TaskName
from service.tasks.roles import plays_roles

TASK_NAMES: tuple[str, ...] = get_args(TaskName)
# Imported when first needed, since each brings its algorithms' kernels with it.
_CLASSES = {
    "regression": "tabular.regression:Regression",
    "classification": "tabular.classification:Classification",
    "multilabel": "tabular.multilabel:MultiLabelling",
    "clustering": "tabular.clustering:Clustering",
    "projection": "tabular.projection:Projection",
    "anomaly": "tabular.anomaly:AnomalyDetection",
    "recommendation": "recommendation.task:Recommendation",
    "sequence": "sequence.task:SequenceTask",
    "inference": "inference.task:Inference",
    "link_prediction": "link_prediction.task:LinkPrediction",
    "policy": "policy.task:PolicyTask",
}
_ROLE_TASKS = ("link_prediction", "policy", "recommendation", "sequence")
_MAX_INTEGER_CLASSES = 20


def task_class(name: str) -> type[Task[Any]]:
    found: type[Task[Any]] = resolve_name(f"service.tasks.{_CLASSES[name]}")
    return found


def tasks_of(algorithm: str) -> list[str]:
    """The tasks that an algorithm serves. Any classifier serves multi-label, one copy a label."""
    if algorithm == "auto":
        return list(TASK_NAMES)
    tasks = catalogue.tasks_of(algorithm)
    return list(dict.fromkeys([*tasks, "multilabel"] if "classification" in tasks else tasks))


def plan(setting: TrainingContext) -> Task[Any]:
    """The task for a request, or an error that says what is wrong with the request."""
    request = setting.request
    possible = tasks_of(request.algorithm)
    name = request.task or _infer(setting, possible)
    if name not in possible:
        raise InvalidError(f"{request.algorithm} is for {' or '.join(possible)}, not for {name}.")
    return task_class(name)(setting)


def _infer(setting: TrainingContext, possible: list[str]) -> str:
    request = setting.request
    if len(possible) == 1:
        return possible[0]
    if request.dataset is None:
        raise InvalidError("Name the `dataset` to train on.")
    role_tasks = {name: task_class(name).roles for name in _ROLE_TASKS if name in possible}
    for name, roles in role_tasks.items():
        required = {role for role in roles if roles[role].required}
        if request.columns.keys() <= roles.keys() and request.columns.keys() & required:
            return name
    projects = "projection" in possible and request.algorithm != "auto"
    if projects and (request.target is None or "classification" not in possible):
        return "projection"
    if isinstance(request.target, list):
        return "multilabel"
    if request.target is not None:
        target = find_column(setting.columns, request.target, "target")
        is_class = "regression" not in possible or _holds_classes(target, setting.rows)
        return "classification" if is_class else "regression"
    for name, roles in role_tasks.items():
        if plays_roles(roles, setting.columns):
            return name
    other = ", or give a `task` that needs none, such as anomaly" if role_tasks else ""
    raise InvalidError(f"Name the column to predict in `target`{other}.")


def _holds_classes(target: Column, rows: int) -> bool:
    if target.type == "integer":
        return target.distinct <= max(2, min(_MAX_INTEGER_CLASSES, rows // 10))
    return target.type != "number"
