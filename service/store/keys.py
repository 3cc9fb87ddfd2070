"""API keys. Only their digests are stored; a key is long and random, so a fast hash is enough."""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Row, insert, select, update

from algorithms.errors import suggestion
from service.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from service.store import owners
from service.store.changes import Changes
from service.store.database import Database
from service.store.references import check_name
from service.store.schema import Now, api_keys

TOPIC = "keys"
SCOPES = ("predict", "feedback", "write", "admin")


def digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class SourceForbiddenError(ForbiddenError):
    def __init__(self, source: str) -> None:
        super().__init__(
            f"This key may not import from {source[:200]!r}: have an admin grant it with "
            "`fitserve keys sources`."
        )


def may_use_source(
    scopes: Collection[str], models: Collection[str], granted: Collection[str], source: str
) -> bool:
    """Whether a key may import from a source. Only an admin of everything needs no grant."""
    return source in granted or ("admin" in scopes and not models)


class Keys:
    def __init__(self, database: Database, changes: Changes) -> None:
        self._database = database
        self._changes = changes

    def create(
        self,
        name: str,
        scopes: list[str],
        models: list[str],
        rate: float | None,
        sources: Sequence[str] = (),
    ) -> str:
        """Make a key and return it. It cannot be shown again."""
        for scope in scopes:
            if scope not in SCOPES:
                raise InvalidError(f"There is no scope {scope!r}{suggestion(scope, SCOPES)}")
        key = f"fs_{secrets.token_urlsafe(32)}"
        statement = insert(api_keys).values(
            name=check_name(name),
            digest=digest(key.encode()),
            scopes=scopes,
            models=[check_name(model) for model in models],
            rate=rate,
            sources=list(sources),
        )
        with self._changes.announcing(TOPIC) as connection:
            if connection.scalar(select(api_keys.c.name).filter_by(name=name)):
                raise ConflictError(f"There has been a key named {name!r}: choose another name.")
            connection.execute(statement)
            for model in models:
                owners.record_model(connection, model)
        return key

    def revoke(self, name: str) -> None:
        """Revoke a key. Its row stays, so that revoking the last key does not open the service."""
        self._change(name, revoked_at=Now())

    def set_sources(self, name: str, sources: list[str]) -> None:
        """Replace the sources that a key may import from."""
        self._change(name, sources=sources)

    def require_source(self, name: str | None, source: str) -> None:
        """Raise unless a key still may import from a source. FITSERVE_API_KEY has no row."""
        for key in self.all():
            if key.name == name and (
                key.revoked_at or not may_use_source(key.scopes, key.models, key.sources, source)
            ):
                raise SourceForbiddenError(source)

    def _change(self, name: str, **values: Any) -> None:
        statement = update(api_keys).filter_by(name=name).values(values)
        with self._changes.announcing(TOPIC) as connection:
            if not connection.execute(statement).rowcount:
                known = connection.scalars(select(api_keys.c.name))
                raise NotFoundError(f"There is no key named {name!r}{suggestion(name, known)}")

    def all(self) -> Sequence[Row[Any]]:
        """Return every key's row, revoked or not."""
        with self._database.read() as connection:
            return connection.execute(select(api_keys).order_by(api_keys.c.created_at)).all()
