"""Turns a request into the candidates to try."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from algorithms.errors import suggestion
from algorithms.parameters import search_space
from service.errors import InvalidError
from service.tasks.base import Candidate, Task
from service.tasks.request import Preprocess

_MAX_TRIALS = 200


def requested(task: Task[Any]) -> Candidate:
    """The candidate that the request names."""
    return Candidate(task.request.algorithm, task.request.params, task.request.preprocess)


def ranking_metric(task: Task[Any]) -> str:
    metric = (task.request.search and task.request.search.metric) or task.metric
    if metric not in (*task.metrics, task.metric):
        hint = suggestion(metric, task.metrics)
        raise InvalidError(f"`search.metric` {metric!r} is not a metric of {task.name}{hint}")
    return metric


def varied(candidate: Candidate, values: Mapping[str, Any]) -> Candidate:
    """`candidate` with other values for some of its parameters or fields of `preprocess`."""
    changes = {name.removeprefix("preprocess."): value for name, value in values.items()}
    fields = {name: changes.pop(name) for name in Preprocess.model_fields if name in changes}
    try:
        preprocess = Preprocess.model_validate(dict(candidate.preprocess) | fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidError(f"In `search.params`, {problem['loc'][0]}: {problem['msg']}.") from None
    return replace(candidate, params=candidate.params | changes, preprocess=preprocess)


def grid(
    candidate: Candidate, space: Mapping[str, Sequence[Any]], most: int, seed: int
) -> list[Candidate]:
    """Every combination of the values in `space`, or `most` of them drawn at random."""
    size = math.prod(map(len, space.values()))
    rng = random.Random(seed)
    drawn = set(range(size)) if size <= most else set()
    while len(drawn) < min(most, size):
        drawn.add(rng.randrange(size))

    def combination(number: int) -> dict[str, Any]:
        chosen = {}
        for name, values in space.items():
            number, at = divmod(number, len(values))
            chosen[name] = values[at]
        return chosen

    return [varied(candidate, combination(number)) for number in sorted(drawn)]


def usual_space(task: Task[Any], candidate: Candidate) -> dict[str, Sequence[Any]]:
    """The values that the algorithm declares as worth trying."""
    return dict(search_space(task.algorithm_class(candidate.algorithm)))


def searched(task: Task[Any]) -> list[Candidate]:
    """The candidates of a request that names its algorithm."""
    candidate, search = requested(task), task.request.search
    if search is None:
        return [candidate]
    usual = usual_space(task, candidate)
    free = {name: values for name, values in usual.items() if name not in candidate.params}
    space: Mapping[str, Sequence[Any]] = search.params or free
    if not space:
        raise InvalidError(f"Say in `search.params` what to vary for {candidate.algorithm}.")
    return grid(candidate, space, search.trials or _MAX_TRIALS, task.request.seed)


def check(task: Task[Any]) -> None:
    """Refuse parameters that cannot work, before any row is read."""
    request = task.request
    ranking_metric(task)
    if request.search and task.rule is None and request.algorithm != "auto":
        raise InvalidError("`search` needs validation rows, so `split` cannot be null.")
    if request.algorithm == "auto":
        if request.params or (request.search and request.search.params):
            raise InvalidError("Parameters belong to an `algorithm`: name one, or leave them out.")
        return
    for candidate in searched(task):
        if not task.learns_online(task.build(candidate)) and request.online:
            raise InvalidError(f"{request.algorithm} cannot learn `online` with these parameters.")
