"""The holder of a key, and what that key may reach."""

import math
import time
from collections.abc import Iterable

from service.errors import ForbiddenError, TooManyRequestsError
from service.store import keys
from service.store.references import name_of


class Caller:
    """The scopes, models and rate of one key."""

    def __init__(
        self, name: str, scopes: Iterable[str], models: Iterable[str], rate: float | None
    ) -> None:
        self.name = name
        self.scopes = frozenset(keys.SCOPES if "admin" in scopes else scopes) | {"any"}
        self.models = frozenset(models)
        """The model names that it is limited to; empty if it is not."""
        self.rate = rate
        self._booked_until = 0.0

    def may_use_model(self, ref: str) -> bool:
        return not self.models or name_of(ref) in self.models

    def may_use_dataset(self, ref: str) -> bool:
        """A key for the model `churn` may use the datasets `churn` and `churn-…`."""
        name = f"{name_of(ref)}-"
        return not self.models or any(name.startswith(f"{model}-") for model in self.models)

    def require_model(self, ref: str) -> None:
        if not self.may_use_model(ref):
            raise ForbiddenError(f"This key is limited to the models {self._listed()}.")

    def require_dataset(self, ref: str) -> None:
        if not self.may_use_dataset(ref):
            raise ForbiddenError(
                f"This key is limited to the datasets {self._listed()}, "
                "and to those whose names go on from these with '-'."
            )

    def spend(self, rate: float) -> None:
        """Count a request against the rate, which allows a second's worth at once."""
        now = time.monotonic()
        start = max(self._booked_until, now)
        if (early := start - now - max(1 - 1 / rate, 0)) > 1e-6:
            raise TooManyRequestsError(
                f"This key may make {rate:g} requests a second: slow down.",
                retry_after=math.ceil(early),
            )
        self._booked_until = start + 1 / rate

    def _listed(self) -> str:
        return ", ".join(map(repr, sorted(self.models)))
