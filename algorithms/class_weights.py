"""The `class_weight` parameter that classifiers share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from algorithms.arrays import Array, Floats
from algorithms.errors import ParameterError, suggestion
from algorithms.parameters import param
from algorithms.rows import Block, Rows

ClassWeight = Literal["balanced"] | dict[Any, Annotated[float, Field(gt=0, le=1e9)]] | None


def class_weight_param() -> Any:
    """Declare `class_weight: ClassWeight = class_weight_param()`."""
    return param(
        None,
        'How much a row of each class counts: "balanced" gives every class the same total, and '
        'an object such as {"fraud": 10} weights the classes that it names.',
    )


def class_totals(rows: Rows, count: int) -> Floats:
    """The total weight of each of `count` classes."""
    return rows.total(lambda block: np.bincount(block.y, block.weight, count), 2**18)


def class_factors(class_weight: ClassWeight, classes: Array, totals: Floats) -> Floats:
    """What each class's row weights are multiplied by, given its total weight."""
    factors = np.ones(len(classes))
    if class_weight == "balanced":
        present = totals > 0
        factors[present] = totals[present].mean() / totals[present]
    elif isinstance(class_weight, Mapping):
        positions = {_spelling(label): at for at, label in enumerate(classes.tolist())}
        for label, factor in class_weight.items():
            if _spelling(label) not in positions:
                hint = suggestion(label, positions)
                raise ParameterError(f"class_weight names {label!r}, which is not a class{hint}")
            factors[positions[_spelling(label)]] = factor
    return factors


def reweighted(rows: Rows, factors: Floats) -> Rows:
    """`rows` with each weight multiplied by its class's factor."""
    return rows.map(lambda b: Block(b.X, b.y, b.weight * factors[b.y]), rows.features)


def weighted(rows: Rows, class_weight: ClassWeight, classes: Array) -> Rows:
    """`rows`, validation rows included, with `class_weight` folded into their weights."""
    if class_weight is None:
        return rows
    return reweighted(rows, class_factors(class_weight, classes, class_totals(rows, len(classes))))


def _spelling(label: object) -> str:
    """A label as the key of a JSON object, which is always text."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
