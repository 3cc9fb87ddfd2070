"""The catalogue of algorithms, with the JSON Schema of each one's parameters."""

from functools import cache
from inspect import cleandoc
from typing import Any

from fastapi import APIRouter

from algorithms import catalogue
from algorithms.parameters import parameter_model
from service.api.auth.permissions import requires
from service.api.common.pagination import Page, PaginationOf
from service.api.common.schemas import Schema
from service.api.http.checked_route import CheckedRoute
from service.tasks.registry import task_class, tasks_of

router = APIRouter(tags=["Training"], route_class=CheckedRoute)


class AlgorithmInfo(Schema):
    name: str
    """What to send as `algorithm`."""
    description: str
    """What it is, and what it suits."""
    tasks: list[str]
    """What it can be trained for."""
    params: dict[str, Any]
    """The JSON Schema of `params`. A parameter of only some tasks lists them in `x-tasks`."""


@cache
def describe_algorithms() -> list[AlgorithmInfo]:
    auto = AlgorithmInfo(
        name="auto",
        description="Tries the algorithms that suit the table, and keeps or averages the best.",
        tasks=tasks_of("auto"),
        params={
            "type": "object",
            "properties": _task_parameters(tasks_of("auto")),
            "additionalProperties": False,
        },
    )
    return [auto, *map(_describe, catalogue.CATALOGUE)]


def _describe(name: str) -> AlgorithmInfo:
    """Describe an algorithm, with the parameters of its classes for all tasks in one schema."""
    classes: dict[str, type] = {
        task: catalogue.lookup(name, task) for task in catalogue.tasks_of(name)
    }
    schemas = {task: parameter_model(owner).model_json_schema() for task, owner in classes.items()}
    first, *others = schemas.values()
    for schema in others:
        for section in schema.keys() & {"properties", "$defs"}:
            first[section] = first.get(section, {}) | schema[section] | first.get(section, {})
    for parameter, rules in first["properties"].items():
        owners = [t for t in classes if parameter in parameter_model(classes[t]).model_fields]
        if len(owners) < len(classes):
            rules["x-tasks"] = owners
    first["properties"] |= _task_parameters(tasks_of(name))
    opening = cleandoc(next(iter(classes.values())).__doc__ or "").split("\n\n")[0]
    description = " ".join(opening.split())
    params = first | {"title": f"{name} params"}
    return AlgorithmInfo(name=name, description=description, tasks=tasks_of(name), params=params)


def _task_parameters(tasks: list[str]) -> dict[str, Any]:
    """Describe the parameters that these tasks read themselves, whatever the algorithm."""
    return {
        name: rules | ({"x-tasks": [task]} if len(tasks) > 1 else {})
        for task in tasks
        for name, rules in task_class(task).task_params.items()
    }


@router.get("/algorithms")
@requires("any", "none")
def list_algorithms(paging: PaginationOf) -> Page[AlgorithmInfo]:
    """List every algorithm, its tasks and its parameters."""
    start, everything = paging.number or 0, describe_algorithms()
    stop = start + paging.limit
    return Page(items=everything[start:stop], next=str(stop) if stop < len(everything) else None)
