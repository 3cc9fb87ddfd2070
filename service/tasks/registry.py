"""Finds the task that a request asks for, and guesses it if the request names none."""

from dataclasses import replace
from pkgutil import resolve_name

from algorithms import catalogue
from service.errors import InvalidError
from service.tables.rows.table import find_column
from service.tasks.base import Task, TrainingContext
from service.tasks.guessing import holds_classes
from service.tasks.model import Model
from service.tasks.names import TASK_CLASSES
from service.tasks.roles import plays_roles
from service.wording import about

TASK_NAMES = tuple(TASK_CLASSES)


def task_class(name: str) -> type[Task[Model]]:
    found: type[Task[Model]] = resolve_name(f"service.tasks.{TASK_CLASSES[name]}")
    return found


def tasks_of(algorithm: str) -> list[str]:
    """The tasks that an algorithm serves. Any classifier serves multi-label, one copy a label."""
    if algorithm == "auto":
        return list(TASK_NAMES)
    tasks = catalogue.tasks_of(algorithm)
    return list(dict.fromkeys([*tasks, "multilabel"] if "classification" in tasks else tasks))


def plan(context: TrainingContext) -> Task[Model]:
    """The task for a request, or an error that says what is wrong with the request."""
    request = context.request
    possible = tasks_of(request.algorithm)
    name = request.task or _guess(context, possible)
    if name not in possible:
        raise InvalidError(f"{request.algorithm} is for {' or '.join(possible)}, not for {name}.")
    return task_class(name)(replace(context, request=request.model_copy(update={"task": name})))


def guess_warning(task: Task[Model]) -> str | None:
    """What to tell a user who named no task, if the target could have been taken the other way."""
    meanings = {"classification": "classes", "regression": "a number"}
    possible = meanings.keys() & set(tasks_of(task.request.algorithm))
    if task.name not in meanings or len(possible) < 2:
        return None
    target = find_column(task.context.columns, str(task.target), "target")
    if target.type != "integer" or target.distinct <= 2:
        return None
    (other,) = possible - {task.name}
    return about(
        [target.name],
        f"The whole numbers of {target.name!r} were taken as {meanings[task.name]}, so the task is "
        f'{task.name}. For {meanings[other]}, train another name with "task": "{other}".',
    )


def _guess(context: TrainingContext, possible: list[str]) -> str:
    request = context.request
    if len(possible) == 1:
        return possible[0]
    if "forecast" in possible and (request.horizon or "series" in request.columns):
        return "forecast"
    if request.dataset is None:
        raise InvalidError("Name the `dataset` to train on.")
    with_roles = {
        name: roles for name in TASK_NAMES if name in possible and (roles := task_class(name).roles)
    }
    for name, roles in with_roles.items():
        required = {role for role in roles if roles[role].required}
        if request.columns.keys() <= roles.keys() and request.columns.keys() & required:
            return name
    projects = "projection" in possible and request.algorithm != "auto"
    if projects and (request.target is None or "classification" not in possible):
        return "projection"
    if isinstance(request.target, list):
        return "multilabel"
    if request.target is not None:
        target = find_column(context.columns, request.target, "target")
        is_class = "regression" not in possible or holds_classes(target, context.rows)
        return "classification" if is_class else "regression"
    for name, roles in with_roles.items():
        if plays_roles(roles, context.columns):
            return name
    other = ", or give a `task` that needs none, such as anomaly" if with_roles else ""
    raise InvalidError(f"Name the column to predict in `target`{other}.")
