"""The memory a fit may use, so that what cannot fit is refused before it starts."""

import math

from algorithms.errors import FitError

MORE_ROOM = "use fewer rows or columns, or give the job more memory"

_budget = math.inf


class NoRoomError(FitError):
    """The work needs more memory than the budget allows."""


def set_budget(size: float) -> None:
    """Allow the fits of this process `size` bytes."""
    global _budget
    _budget = size


def budget() -> float:
    """Return the bytes that a fit may use, which are infinite unless a budget was set."""
    return _budget


def require(size: float, purpose: str, advice: str) -> None:
    """Raise `NoRoomError` if `size` bytes exceed the budget.

    The message starts with `purpose`, gives both sizes and ends with `advice`.
    """
    if size > _budget:
        raise NoRoomError(
            f"{purpose} needs about {size / 2**20:,.0f} MB, but the job may use "
            f"{_budget / 2**20:,.0f} MB: {advice}."
        )
