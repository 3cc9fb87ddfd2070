"""Errors whose message is one sentence for the person who asked for the model."""

from collections.abc import Iterable
from difflib import get_close_matches


class FitError(ValueError):
    """These rows and these parameters cannot give a model, or cannot be answered by it."""


class ParameterError(FitError):
    """A parameter is unknown, out of range, or at odds with another."""


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""


class DamagedModelError(ValueError):
    """Stored state is not that of a sound model."""


def suggestion(name: object, known: Iterable[object], advice: str = "") -> str:
    """End a sentence about an unknown name with the nearest known one, the choices or `advice`."""
    choices = {str(choice).casefold(): str(choice) for choice in known}
    if nearest := get_close_matches(str(name).casefold()[:200], choices, n=1):
        return f"; did you mean {choices[nearest[0]]!r}?"
    if 0 < len(choices) <= 12:
        return f"; choose from {', '.join(map(repr, choices.values()))}."
    return f": {advice}." if advice else "."
