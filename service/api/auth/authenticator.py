"""Checks the API key of each request."""

import ipaddress
from functools import lru_cache

from service.api.auth.caller import Caller
from service.api.auth.permissions import Scope
from service.errors import ForbiddenError, UnauthorizedError
from service.store import keys
from service.store.store import Store


class Authenticator:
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

    def admit(self, headers: dict[bytes, bytes], need: Scope) -> Caller:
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
