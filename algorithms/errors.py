"""Errors whose message is one sentence for the person who asked for the model."""

from collections.abc import Iterable
from difflib import get_close_matches


class FitError(ValueError):
    """No model can be fitted with these rows and parameters, or the model cannot take the rows."""


class ParameterError(FitError):
    """A parameter is unknown, is out of range, or conflicts with another."""


class UnknownParameterError(ParameterError, TypeError):
    """There is no such parameter. It is a `TypeError` too, like any unknown keyword argument."""


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""


class DamagedModelError(ValueError):
    """A model file is corrupt, or holds something that this release cannot read."""


def suggestion(name: object, known: Iterable[object], advice: str = "") -> str:
    """Return the end of a sentence about an unknown name.

    It offers the nearest of the `known` names, or else all of them if they are few, or else
    `advice`.
    """
    choices = {str(choice).casefold(): str(choice) for choice in known}
    if nearest := get_close_matches(str(name).casefold()[:200], choices, n=1):
        return f"; did you mean {choices[nearest[0]]!r}?"
    if 0 < len(choices) <= 12:
        return f"; choose from {', '.join(map(repr, choices.values()))}."
    return f": {advice}." if advice else "."
