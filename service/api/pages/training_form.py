"""The form for `/train`, which has only the fields that its task and its algorithm take."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from algorithms import catalogue
from algorithms.errors import FitError
from algorithms.parameters import parameter_model
from service.api.pages.controls import UNSET, Control, controls, take
from service.api.pages.view import View
from service.errors import ServiceError
from service.store.datasets import Dataset
from service.tables.rules import NUMERIC
from service.tables.schema import Column
from service.tasks.base import Task
from service.tasks.model import Model
from service.tasks.registry import TASK_NAMES, task_class, tasks_of
from service.tasks.request import TASK_FIELDS, TrainRequest
from service.tasks.roles import assign_roles, plays_roles
from service.training.planning import plan_training

Body = dict[str, Any]

# Other tasks have no target, or one that they can do without.
_NEED_A_TARGET = ("classification", "regression", "multilabel", "forecast")
_TELL_THE_TASK = ("target", "algorithm", "columns", "features", "name")
_COLUMN_FIELDS = (
    *("target", "features", "ignore", "weight"),
    *("split.time", "split.group", "split.column"),
)


class TrainingForm(NamedTuple):
    task: str | None
    """The task that was chosen or that the service would guess, if it can tell."""
    main: list[Control]
    sections: dict[str, list[Control]]


def first_draft(dataset: Dataset) -> Body:
    """Suggest the last column, unless the table holds events or facts, which need no target."""
    columns = dataset.info.columns
    if any(plays_roles(task_class(name).roles, columns) for name in TASK_NAMES):
        return {}
    return {"target": next((one.name for one in reversed(columns) if not one.identifier), None)}


def redrafted(view: View, dataset: Dataset, body: Body, earlier_task: str | None) -> Body:
    """Drop the choices that no longer fit, after the target, the task or the algorithm changed."""
    # Only what shapes the form must be valid yet: the rest may be half typed.
    shaping = body.keys() & {*_TELL_THE_TASK, "task", "params", "monotone"}
    TrainRequest.model_validate({key: body[key] for key in shaping})
    if body.get("task") and body["task"] not in tasks_of(body.get("algorithm", "auto")):
        body = {key: value for key, value in body.items() if key != "algorithm"}
    task = _task(view, dataset, body)
    if task is None or task == earlier_task:
        return body
    namesakes = [] if view.caller.models else view.store.models.current([dataset.name])
    if any(model.task != task for model in namesakes):  # A name keeps its task.
        body.setdefault("name", f"{dataset.name[:110]}-{task}")
    target = body.pop("target", None)
    if task in _NEED_A_TARGET:
        several = isinstance(target, list) and not task_class(task).several_targets
        body |= first_draft(dataset) if not target or several else {"target": target}
    return {key: value for key, value in body.items() if key != "metric"}


def training_form(view: View, dataset: Dataset, body: Body) -> TrainingForm:
    """Make the form's controls, filled in from `body`."""
    name, columns = _task(view, dataset, body), dataset.info.columns
    task, algorithm = task_class(name) if name else Task, body.get("algorithm", "auto")
    names = [column.name for column in columns]
    choices: dict[str, Any] = dict.fromkeys(_COLUMN_FIELDS, names) | {
        "algorithm": [
            one for one in catalogue.CATALOGUE if body.get("task") in (None, *tasks_of(one))
        ],
        "items": view.datasets,
        "metric": [*(one.name for one in task.metrics), *task.other_metrics] if name else [],
        "split": [{}, None],
    }
    given = {key: value for key, value in body.items() if value != "auto" or key == "name"}
    found = controls(TrainRequest, given, choices)
    found["task"].blank = f"{name} (guessed)" if name and not body.get("task") else "guess it"
    found["name"].blank, found["target"].blank = dataset.name, "none"
    found["split"].captions = {"{}": "at random", "null": "none: fit on all rows"}
    found["target"].kind = "list" if task.several_targets else "json"
    if "positive" in task.accepts:
        targets = (column for column in columns if column.name == body.get("target"))
        found["positive"].suggestions = next((one.commonest_values for one in targets), [])
    unused = TASK_FIELDS - (task.accepts if name else {"target", "features", "ignore"})
    take(found, "dataset", "columns", "params", "monotone", *unused)

    monotone = _monotone(columns, body) if "monotone" in task.accepts else []
    main = [*take(found, "target", "task", "algorithm", "name"), *_roles(task, columns, body)]
    main += take(found, "horizon", "items")
    sections = {
        "Columns to use or leave out": take(found, "ignore", "features", "weight"),
        "Metric, positive class and threshold": take(found, "metric", "positive", "threshold"),
        "Held-out rows": take(found, "split", "refit"),
        "Parameters": _parameters(name, algorithm, body) if name else [],
        "Parameter search": take(found, "search"),
        "Monotone inputs": monotone,
        "Preprocessing": take(found, "preprocess"),
        "Promotion, feedback and seed": list(found.values()),
    }
    return TrainingForm(name, main, {title: part for title, part in sections.items() if part})


def _task(view: View, dataset: Dataset, body: Body) -> str | None:
    possible = [body["task"]] if body.get("task") else tasks_of(body.get("algorithm", "auto"))
    if len(possible) == 1:
        return str(possible[0])
    asked = {key: body[key] for key in _TELL_THE_TASK if key in body}
    with suppress(ServiceError, FitError):
        # A live version of the same name lends its task.
        view.caller.require_model(body.get("name") or dataset.name)
        return plan_training(view.store, TrainRequest(dataset=dataset.ref, **asked)).task.name
    return None


def _roles(task: type[Task[Model]], columns: list[Column], body: Body) -> list[Control]:
    optional = {name: replace(role, required=False) for name, role in task.roles.items()}
    blanks = {name: "choose" if role.required else "" for name, role in task.roles.items()}
    for name, column in assign_roles(optional, TrainRequest(), columns).items():
        blanks[name] = f"{column.name} (guessed)"
    return [
        Control(
            ("columns", name),
            f"columns.{name}",
            value=body.get("columns", {}).get(name, UNSET),
            blank=blank,
            required=blank == "choose",
            choices=[column.name for column in columns],
        )
        for name, blank in blanks.items()
    ]


def _monotone(columns: list[Column], body: Body) -> list[Control]:
    given = body.get("monotone", {})
    names = [one.name for one in columns if one.type in NUMERIC and one.name != body.get("target")]
    advice = "1 lets the prediction only rise with it, and -1 only fall."
    return [
        Control(
            ("monotone", name), f"monotone.{name}", advice, given.get(name, UNSET), choices=[1, -1]
        )
        for name in dict.fromkeys([*names, *given])
    ]


def _parameters(task: str, algorithm: str, body: Body) -> list[Control]:
    """Offer the algorithm's parameters, and those that the task reads, which go with `auto` too."""
    given, found = body.get("params", {}), {}
    for name, rules in task_class(task).task_params.items():
        label, advice = f"params.{name}", rules["description"]
        found[label] = Control(("params", name), label, advice, given.get(name, UNSET), "json")
    if algorithm != "auto":
        served = "classification" if task == "multilabel" else task
        owner: type = catalogue.lookup(algorithm, served)
        found |= controls(parameter_model(owner), given, within=("params",))
    return list(found.values())
