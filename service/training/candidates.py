"""Turns a request into the candidates to try."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from algorithms.parameters import search_space
from service.errors import InvalidError
from service.tasks.base import Candidate, Task
from service.tasks.model import Model
from service.tasks.request import Preprocess


def requested(task: Task[Model]) -> Candidate:
    """The candidate that the request names."""
    return Candidate(task.request.algorithm, task.request.params, task.request.preprocess)


def varied(candidate: Candidate, values: Mapping[str, Any]) -> Candidate:
    """Return a copy of `candidate` with new values for parameters or fields of `preprocess`."""
    changes = {name.removeprefix("preprocess."): value for name, value in values.items()}
    fields = {name: changes.pop(name) for name in Preprocess.model_fields if name in changes}
    try:
        preprocess = Preprocess.model_validate(dict(candidate.preprocess) | fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidError(f"In `search.params`, {problem['loc'][0]}: {problem['msg']}.") from None
    return replace(candidate, params=candidate.params | changes, preprocess=preprocess)


def grid(
    candidate: Candidate, space: Mapping[str, Sequence[Any]], limit: int, seed: int
) -> list[Candidate]:
    """Every combination of the values in `space`, or `limit` of them drawn at random."""
    size = math.prod(map(len, space.values()))
    rng = random.Random(seed)
    drawn = set(range(size)) if size <= limit else set()
    while len(drawn) < min(limit, size):
        drawn.add(rng.randrange(size))

    def combination(number: int) -> dict[str, Any]:
        chosen = {}
        for name, values in space.items():
            number, at = divmod(number, len(values))
            chosen[name] = values[at]
        return chosen

    return [varied(candidate, combination(number)) for number in sorted(drawn)]


def usual_space(task: Task[Model], candidate: Candidate) -> dict[str, Sequence[Any]]:
    """Return the default search space, which the candidate's algorithm declares."""
    return dict(search_space(task.algorithm_class(candidate.algorithm)))
