"""The holder of a key, and what that key may reach."""

import copy
import math
import time
from collections.abc import Iterable, Mapping
from typing import Self

from service.errors import ForbiddenError, NotFoundError, TooManyRequestsError
from service.store import keys
from service.store.owners import DatasetForbiddenError, is_named_for
from service.store.references import name_of
from service.store.store import Store
from service.wording import listed


class Caller:
    """The scopes, models and rate of one key."""

    def __init__(
        self,
        name: str,
        scopes: Iterable[str],
        models: Iterable[str],
        rate: float | None,
        sources: Iterable[str] = (),
    ) -> None:
        self.name = name
        self.scopes = frozenset(keys.SCOPES if "admin" in scopes else scopes) | {"any"}
        self.models = frozenset(models)
        """The model names that it is limited to; empty if it is not."""
        self.rate = rate
        self._sources = frozenset(sources)
        self._booked_until = 0.0
        self._datasets: Mapping[str, bool] = {}
        """For a limited key, whether it may use each dataset that exists. See `with_datasets`."""

    def with_datasets(self, store: Store) -> Self:
        """Return a copy for one request, which knows the datasets that the key may use now."""
        names, caller = store.datasets.names(), copy.copy(self)
        usable = store.owners.usable(self.models, names)
        caller._datasets = {name: name in usable for name in names}
        return caller

    def may_use_model(self, ref: str) -> bool:
        return not self.models or name_of(ref) in self.models

    def may_use_dataset(self, ref: str) -> bool:
        return not self.models or self._datasets.get(name_of(ref), False)

    def may_use_source(self, name: str) -> bool:
        return keys.may_use_source(self.scopes, self.models, self._sources, name)

    def model_for_dataset(self, name: str) -> str | None:
        """Choose the model under which a limited key's job that makes this dataset is listed."""
        return max(sorted(self.models), key=lambda own: is_named_for(name, own), default=None)

    def require_model(self, ref: str) -> None:
        if not self.may_use_model(ref):
            raise ForbiddenError(
                f"This key is limited to the models {listed(sorted(self.models))}."
            )

    def require_dataset(self, ref: str) -> None:
        """Raise unless the key may use this existing dataset."""
        if self.may_use_dataset(ref):
            return
        name = name_of(ref)
        if name not in self._datasets and any(is_named_for(name, own) for own in self.models):
            raise NotFoundError(f"There is no dataset named {name[:200]!r}.")
        raise DatasetForbiddenError(name)

    def spend(self, rate: float) -> None:
        """Count a request against the key's rate. A second's worth of them may come at once."""
        now = time.monotonic()
        start = max(self._booked_until, now)
        if (early := start - now - max(1 - 1 / rate, 0)) > 1e-6:
            raise TooManyRequestsError(
                f"This key may make {rate:g} requests a second: slow down.",
                retry_after=math.ceil(early),
            )
        self._booked_until = start + 1 / rate
