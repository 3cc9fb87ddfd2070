"""How a route declares what it requires of its caller."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

Scope = Literal["open", "any", "predict", "feedback", "write", "admin"]
"""What a route asks of its caller: nothing, any valid key, or a key with that scope."""
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


def requires(need: Scope, *, streams: bool = False) -> Callable[[Endpoint], Endpoint]:
    """Say what a route needs, if not `write`, and whether it reads its own large body."""

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint).update(need=need, streams=streams)
        return endpoint

    return mark
