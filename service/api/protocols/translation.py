"""What both protocols leave unsaid: the names of a matrix's columns, and the options."""

from typing import Any

from service.errors import InvalidError
from service.tasks.model import PLAIN, Model, Options
from service.wording import listed

_OPTIONS = frozenset(Options.model_fields)


def options_among(parameters: dict[str, Any]) -> Options:
    """Clients add parameters of their own, so those that are no option are ignored."""
    if _OPTIONS.isdisjoint(parameters):
        return PLAIN
    return Options.model_validate({name: parameters[name] for name in _OPTIONS & parameters.keys()})


def names_by_position(model: Model, width: int) -> list[str]:
    """The names of the cells of rows that come without any."""
    names = [input.name for input in model.inputs]
    if width != len(names):
        raise InvalidError(
            f"A row without names needs {len(names)} cells, not {width}, in the order of the "
            f"model's inputs: {listed(names)}."
        )
    return names
