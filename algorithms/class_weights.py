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
    """Sum the row weights of each of `count` classes."""
    return rows.total(lambda block: np.bincount(block.y, block.weight, count), 2**18)


def class_factors(class_weight: ClassWeight, classes: Array, totals: Floats) -> Floats:
    """Compute the factor for each class's row weights, given each class's total weight."""
    factors = np.ones(len(classes))
    if class_weight == "balanced":
        present = totals > 0
        factors[present] = totals[present].mean() / totals[present]
    elif isinstance(class_weight, Mapping):
        positions = {_json_key(label): at for at, label in enumerate(classes.tolist())}
        for label, factor in class_weight.items():
            if _json_key(label) not in positions:
                hint = suggestion(label, positions)
                raise ParameterError(f"class_weight names {label!r}, which is not a class{hint}")
            factors[positions[_json_key(label)]] = factor
    return factors


def reweighted(rows: Rows, factors: Floats) -> Rows:
    """Multiply each row's weight by the factor of its class."""
    return rows.map(lambda b: Block(b.X, b.y, b.weight * factors[b.y]), rows.features)


def weighted(rows: Rows, class_weight: ClassWeight, classes: Array) -> Rows:
    """Apply `class_weight` to the weights of the training and validation rows."""
    if class_weight is None:
        return rows
    return reweighted(rows, class_factors(class_weight, classes, class_totals(rows, len(classes))))


def _json_key(label: object) -> str:
    """Write a label as it would appear among the keys of a JSON object, which are text."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
