"""The memory a fit may use, so that what cannot fit is refused before it starts."""

import math

from algorithms.errors import FitError

_budget = math.inf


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
        raise FitError(
            f"{purpose} needs about {size / 2**20:,.0f} MB, but the job may use "
            f"{_budget / 2**20:,.0f} MB: {advice}."
        )
