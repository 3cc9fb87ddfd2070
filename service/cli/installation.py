"""Opens the settings and the store that the environment points to."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from pydantic import ValidationError

from service.cli.host import unusable_home
from service.errors import InvalidError, UnavailableError
from service.settings import Settings
from service.store.database import DatabaseOutageError

if TYPE_CHECKING:
    from service.store.store import Store


def read_settings(**overrides: str) -> Settings:
    try:
        return Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]  # Its input is left out: it may be a password.
        name = "_".join(map(str, problem["loc"])).upper()
        raise InvalidError(f"FITSERVE_{name} is not valid: {problem['msg']}.") from None


@contextmanager
def opened_store(settings: Settings | None = None) -> Iterator["Store"]:
    """Open the store, bring its schema up to date, and close it when the block ends."""
    from service.store.store import Store  # It imports NumPy, which `prepare_host` must precede.

    settings = settings or read_settings()
    try:
        store = Store(settings, migrate=True)
    except DatabaseOutageError as error:
        raise UnavailableError(f"The database cannot be opened: {error.cause}") from error
    except OSError as error:
        raise unusable_home(settings, error) from error
    with closing(store):
        yield store
