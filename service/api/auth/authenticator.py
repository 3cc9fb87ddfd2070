"""Where a key is checked.

`authenticate` finds a request's key, and checks its scope and rate. `authorize` then checks that
the key may reach the model, dataset or job in the path. Names in a body are checked by the
handler, through its `Caller`.
"""

import asyncio
import ipaddress
import threading
from functools import lru_cache

from starlette.types import Scope as ASGIScope

from service import logs
from service.api.auth.caller import Caller
from service.api.auth.permissions import Permission
from service.api.auth.visibility import visible_jobs
from service.errors import ForbiddenError, UnauthorizedError
from service.store import keys
from service.store.changes import Changes
from service.store.store import Store, open_database

# How soon a key that was made or revoked on another machine takes effect here.
_POLL_SECONDS = 0.25
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip".split()
)


class Authenticator:
    """Checks requests against the keys that it holds in memory.

    It follows changes on a thread and a database connection of its own, so that no other work can
    keep a revoked key alive.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = settings = store.settings
        self._origins = {origin.encode() for origin in settings.cors_origins}
        self._local_admin = Caller("", ["admin"], [], settings.rate_limit)
        self._anonymous = Caller("", [], [], None)
        self._callers: dict[str, Caller] = {}
        self._digests: dict[bytes, str] = {}
        """The digest of each accepted key, since hashing takes as long as a small prediction."""
        self._keyless = False
        self._database = open_database(settings)
        self._changes = Changes(self._database)
        self._changes.subscribe(keys.TOPIC, self._reload)
        self._woken = threading.Event()
        self._stopped = False

    def authenticate(
        self, request: ASGIScope, headers: dict[bytes, bytes], permission: Permission
    ) -> Caller:
        """Return the holder of the request's key, if it has the scope and is within its rate."""
        scope = permission.scope
        if self._keyless:
            self._require_local(request, headers, scope == "open")
        if scope == "open":
            return self._anonymous
        caller = self._local_admin if self._keyless else self._identify(headers)
        if scope not in caller.scopes:
            raise ForbiddenError(f"This needs a key with the scope {scope!r}.")
        if caller.rate:
            caller.spend(caller.rate)
        return caller

    async def authorize(self, caller: Caller, permission: Permission, name: str) -> Caller:
        """Check a limited key against the route's resource, which the path calls `name`."""
        if not caller.models:
            return caller
        # The routes that predict need no dataset, and must work while the database is down.
        if permission.scope in ("write", "admin") or permission.resource == "listing":
            caller = await asyncio.to_thread(caller.with_datasets, self._store)
        match permission.resource:
            case "installation":
                raise ForbiddenError("This concerns every model: use a key that is not limited.")
            case "model":
                caller.require_model(name)
            case "dataset":
                caller.require_dataset(name)
            case "job":
                job = await asyncio.to_thread(self._store.jobs.get, name)
                if not await asyncio.to_thread(visible_jobs, self._store, caller, [job]):
                    raise ForbiddenError("This job used a model or dataset that this key may not.")
        return caller

    def start(self) -> None:
        """Load the keys, and keep following them."""
        self._changes.refresh()
        threading.Thread(target=self._follow, name="keys", daemon=True).start()

    def wake(self) -> None:
        """Look for changed keys now, rather than at the next poll."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def _follow(self) -> None:
        while not self._stopped:
            try:
                self._changes.try_refresh()
            except Exception as error:
                logs.failure("refresh of keys failed", error)
            self._woken.wait(_POLL_SECONDS)
            self._woken.clear()
        self._database.close()

    def _identify(self, headers: dict[bytes, bytes]) -> Caller:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError("Send an API key, as `Authorization: Bearer KEY`.")
        # Swagger UI and other tools add "Bearer" even to a key that was typed with it.
        if (key := key.lstrip())[:7].lower() == b"bearer ":
            key = key[7:].lstrip()
        digest = self._digests.get(key) or keys.digest(key)
        if not (caller := self._callers.get(digest)):
            raise UnauthorizedError("This API key is unknown, or has been revoked.")
        self._digests[key] = digest
        return caller

    def _require_local(
        self, request: ASGIScope, headers: dict[bytes, bytes], is_open: bool
    ) -> None:
        """Without keys, refuse what comes through a proxy or from another site's page."""
        # A plain `proxy_pass` in nginx adds no header: only its HTTP/1.0 gives it away.
        forwarded = request["http_version"] == "1.0" or not _PROXY_HEADERS.isdisjoint(headers)
        if forwarded and not is_open:
            raise ForbiddenError(
                "Without an API key the service refuses forwarded and HTTP/1.0 requests: "
                "set FITSERVE_API_KEY before you put a proxy in front."
            )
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

    def _reload(self) -> None:
        rows = keys.Keys(self._database, self._changes).all()
        default_rate = self._settings.rate_limit
        callers = {
            row.digest: Caller(
                row.name, row.scopes, row.models, row.rate or default_rate, row.sources
            )
            for row in rows
            if row.revoked_at is None
        }
        if key := self._settings.api_key:
            digest = keys.digest(key.get_secret_value().strip().encode())
            callers[digest] = Caller("FITSERVE_API_KEY", ["admin"], [], default_rate)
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
