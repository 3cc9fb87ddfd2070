"""How a route declares the scope that it requires and the resource that it touches."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

Scope = Literal["open", "any", "predict", "feedback", "write", "admin"]
"""What a route requires of its caller: nothing, any valid key, or a key with that scope."""

Resource = Literal["none", "model", "dataset", "job", "request", "listing", "installation"]
"""What a route touches, which decides how a key that is limited to some models is checked.

- `none`: nothing that anyone owns.
- `model`, `dataset`, `job`: the one that the first parameter of its path names. It is checked
  before the handler runs.
- `request`: what its body or query names. The handler checks each name with its `Caller`.
- `listing`: a list, which the handler filters with its `Caller`.
- `installation`: everything at once, so a limited key is refused.
"""


class Permission(NamedTuple):
    scope: Scope
    resource: Resource


def requires(scope: Scope, resource: Resource) -> Callable[[Endpoint], Endpoint]:
    """Declare a route's permission. The server does not start if a route has none."""

    def declare(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["permission"] = Permission(scope, resource)
        return endpoint

    return declare
