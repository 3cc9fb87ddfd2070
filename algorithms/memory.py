"""The memory a fit may use, so that what cannot fit is refused before it starts."""

import math

from algorithms.errors import FitError

MORE_ROOM = "use fewer rows or columns, or give the job more memory"

_budget = math.inf


class NoRoomError(FitError):
    """The work does not fit the budget."""


def set_budget(size: float) -> None:
    """Allow this process's fits `size` bytes."""
    global _budget
    _budget = size


def budget() -> float:
    """The bytes that a fit may use; infinite unless set."""
    return _budget


def require(size: float, purpose: str, advice: str) -> None:
    """Refuse work that needs more than the budget, with the estimate."""
    if size > _budget:
        raise NoRoomError(
            f"{purpose} needs about {size / 2**20:,.0f} MB, but the job may use "
            f"{_budget / 2**20:,.0f} MB: {advice}."
        )
