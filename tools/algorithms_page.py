"""Generates docs/algorithms.md from the algorithms' classes."""

import json
from collections.abc import Iterable
from typing import Any

from algorithms import catalogue
from algorithms.parameters import search_space
from service.api.routes.algorithms import AlgorithmInfo, describe_algorithms
from service.tasks.registry import TASK_NAMES

_INTRODUCTION = """\
<!-- Written by `make generated` from the algorithms' classes. -->
# Algorithms

Name one as `algorithm` in `POST /train`, and give its parameters as `params`. The default, `auto`,
tries those that suit the table and combines or picks the best. `GET /algorithms` has the same
facts as JSON Schema, and each class also [works alone in Python](python.md#the-algorithms-alone).

A parameter that is null by default is chosen from the data, or is off. "Searched" lists the values
that `"search": {}` tries. Every algorithm also takes a `seed`. The service itself reads `gaps`,
`season` and `event_weights`, so they also go with `auto`, and the Python classes do not take them.
"""
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def algorithms_page() -> str:
    described = [one for one in describe_algorithms() if one.name in catalogue.CATALOGUE]
    by_task = (
        [f"`{task}`", ", ".join(f"[{a.name}](#{a.name})" for a in described if task in a.tasks)]
        for task in TASK_NAMES
    )
    return "\n".join(
        [_INTRODUCTION, _table(["Task", "Algorithms"], by_task), *map(_section, described)]
    )


def _section(algorithm: AlgorithmInfo) -> str:
    tasks = catalogue.tasks_of(algorithm.name)
    classes = {task: catalogue.lookup(algorithm.name, task) for task in tasks}
    searched = {key: tried for one in classes.values() for key, tried in search_space(one).items()}
    named = " and ".join(f"`{owner.__name__}` ({task})" for task, owner in classes.items())
    rows = []
    for name, rules in algorithm.params["properties"].items():
        meaning = rules["description"]
        if tasks := rules.get("x-tasks", []):
            meaning += f" Only for {' and '.join(tasks)}."
        if name in searched:
            meaning += f" Searched: {', '.join(map(_code, searched[name]))}."
        if name != "seed":
            rows.append([f"`{name}`", _values(rules), _code(rules["default"]), meaning])
    module = next(iter(classes.values())).__module__
    table = _table(["Parameter", "Values", "Default", "Meaning"], rows)
    return f"## {algorithm.name}\n\n{algorithm.description}\n\nIn `{module}`: {named}.\n\n{table}"


def _values(rules: dict[str, Any]) -> str:
    if "anyOf" in rules:
        return " or ".join(dict.fromkeys(map(_values, rules["anyOf"])))
    if rules.get("enum") == list(catalogue.CATALOGUE):
        return "an algorithm's name"
    if "enum" in rules or "const" in rules:
        return ", ".join(map(_code, rules.get("enum") or [rules["const"]]))
    bounds = ", ".join(
        f"{sign} {rules[key]:,.10g}" for key, sign in _BOUNDS.items() if key in rules
    )
    return f"{rules.get('type', 'object')} {bounds}".strip()


def _code(value: Any) -> str:
    return f"`{json.dumps(value)}`"


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ((cell.replace("|", r"\|") for cell in line) for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)
