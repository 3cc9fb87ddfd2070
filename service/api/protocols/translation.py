"""Finds the column names and the options in a request of either protocol."""

from typing import Any

from service.errors import InvalidError
from service.tasks.model import PLAIN, Model, Options
from service.wording import listed

_OPTIONS = frozenset(Options.model_fields)


def options_among(parameters: dict[str, Any]) -> Options:
    """Pick out the options of `/predict`, and ignore the parameters that clients add."""
    if _OPTIONS.isdisjoint(parameters):
        return PLAIN
    return Options.model_validate({name: parameters[name] for name in _OPTIONS & parameters.keys()})


def names_by_position(model: Model, width: int) -> list[str]:
    """Return the column names for rows that come without any: the model's inputs, in order."""
    names = [input.name for input in model.inputs]
    if width != len(names):
        raise InvalidError(
            f"A row without names needs {len(names)} cells, not {width}, in the order of the "
            f"model's inputs: {listed(names)}."
        )
    return names
