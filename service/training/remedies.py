"""The changes to a model's features that a diagnosis tries."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from service.tasks.base import Candidate, Task
from service.tasks.data import PreparedData
from service.tasks.model import Model
from service.tasks.request import Select
from service.tasks.tabular.supervised import SupervisedTask
from service.training.candidates import requested, varied
from service.wording import listed

_MAX_POLYNOMIAL_FEATURES = 2000


@dataclass(frozen=True)
class Remedy:
    """A change to the request. Of the remedies of one `kind`, only the best is shown."""

    kind: str
    advice: str
    task: Task[Model]
    candidate: Candidate

    def request(self) -> dict[str, Any]:
        """The `/train` body that applies it."""
        own = {"algorithm", "params", "preprocess"}
        body = self.task.request.model_dump(mode="json", exclude_defaults=True, exclude=own)
        return body | self.candidate.as_request()


def feature_remedies(task: SupervisedTask[Any], data: PreparedData) -> Iterator[Remedy]:
    """Suggest fewer features, unused features and polynomial features."""
    candidate, request = requested(task), task.request
    preprocess, degree = candidate.preprocess, candidate.preprocess.polynomial

    width = min(len(task.features), (preprocess.select and preprocess.select.k) or math.inf)
    for k in sorted({int(width) // divisor for divisor in (2, 4, 10)} - {0}):
        fewer = varied(candidate, {"select": Select(k=k)})
        kept = "most telling column" if k == 1 else f"{k} most telling columns"
        yield Remedy("fewer_features", f"Keep only the {kept}.", task, fewer)
    for lower in sorted({1, 2, 3, degree // 2, degree - 1} & set(range(1, degree))):
        plainer = varied(candidate, {"polynomial": lower})
        yield Remedy("fewer_features", f"Lower the polynomial degree to {lower}.", task, plainer)

    def widened(ignore: list[str]) -> SupervisedTask[Any]:
        everything = request.model_copy(update={"features": None, "ignore": ignore})
        return type(task)(replace(task.context, request=everything))

    # A column that gives the target away was left out for that reason, and is no remedy.
    left_out = [column for column in widened([]).features if column not in task.features]
    wider = widened(leaks := task.leaking_columns(data, left_out))
    unused = [column.name for column in left_out if column.name not in leaks]
    if unused or preprocess.select:
        names = listed(unused) or "those that selection dropped"
        advice = f"Add the unused columns, if they are known when predicting: {names}."
        yield Remedy("unused_features", advice, wider, varied(candidate, {"select": None}))

    numbers = sum(column.type in ("integer", "number") for column in task.features)
    for higher in (degree + 1, degree + 2):
        if (
            numbers
            and higher <= 30
            and math.comb(numbers + higher, higher) <= _MAX_POLYNOMIAL_FEATURES
        ):
            curved = varied(candidate, {"polynomial": higher})
            advice = f"Add polynomial features of degree {higher}."
            yield Remedy("polynomial_features", advice, task, curved)
