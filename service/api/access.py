"""Who is calling, and what they may do."""

import ipaddress
import math
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal, TypeVar

from service.errors import ForbiddenError, TooManyRequestsError, UnauthorizedError
from service.store import keys
from service.store.references import name_of
from service.store.store import Store

Need = Literal["open", "any", "predict", "feedback", "write", "admin"]
"""What a route asks of its caller: nothing, any valid key, or a key with that scope."""
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


def needs(need: Need, *, streams: bool = False) -> Callable[[Endpoint], Endpoint]:
    """Say what a route needs, if not `write`, and whether it reads its own large body."""

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint).update(need=need, streams=streams)
        return endpoint

    return mark


class Caller:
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


class Gate:
    """Admits requests by the keys that it holds in memory."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = store.settings
        self._origins = {origin.encode() for origin in store.settings.cors_origins}
        self._anyone = Caller("", ["admin"], [], store.settings.rate_limit)
        self._stranger = Caller("", [], [], None)
        self._callers: dict[str, Caller] = {}
        self._digests: dict[bytes, str] = {}
        """Of the keys that have been admitted: hashing one costs as much as a linear model does."""
        self._keyless = False
        store.changes.subscribe(keys.TOPIC, self._reread)

    def admit(self, headers: dict[bytes, bytes], need: Need) -> Caller:
        if self._keyless:
            self._require_local(headers)
        if need == "open":
            return self._stranger
        caller = self._anyone if self._keyless else self._identify(headers)
        if need not in caller.scopes:
            raise ForbiddenError(f"This needs a key with the scope {need!r}.")
        if caller.rate:
            caller.spend(caller.rate)
        return caller

    def _identify(self, headers: dict[bytes, bytes]) -> Caller:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError("Send an API key, as `Authorization: Bearer KEY`.")
        digest = self._digests.get(key := key.lstrip()) or keys.digest(key)
        if not (caller := self._callers.get(digest)):
            raise UnauthorizedError("This API key is unknown, or has been revoked.")
        self._digests[key] = digest
        return caller

    def _require_local(self, headers: dict[bytes, bytes]) -> None:
        """Without keys, any web page that the user opens could call the service."""
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if not _names_loopback(host):
            raise ForbiddenError(
                "Without an API key the service answers only as localhost: "
                "set FITSERVE_API_KEY to reach it by another name."
            )
        if origin and origin.partition(b"://")[2] != host and origin not in self._origins:
            raise ForbiddenError(
                "Pages from other origins may not call the service: "
                "list this one in FITSERVE_CORS_ORIGINS."
            )

    def _reread(self) -> None:
        rows, usual = self._store.keys.all(), self._settings.rate_limit
        callers = {
            row.digest: Caller(row.name, row.scopes, row.models, row.rate or usual)
            for row in rows
            if row.revoked_at is None
        }
        if key := self._settings.api_key:
            digest = keys.digest(key.get_secret_value().strip().encode())
            callers[digest] = Caller("FITSERVE_API_KEY", ["admin"], [], usual)
        self._callers = callers
        self._keyless = not rows and not key


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=64)
def _names_loopback(header: bytes) -> bool:
    host, _, port = header.decode("latin-1").rpartition(":")
    return is_loopback((host if host and port.isdigit() else header.decode("latin-1")).strip("[]"))
