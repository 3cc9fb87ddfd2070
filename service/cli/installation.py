"""The settings and the store of the installation that the environment points to."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import ValidationError

from service.errors import InvalidError, UnavailableError
from service.settings import Settings
from service.store.store import Store


def read_settings(**overrides: str) -> Settings:
    try:
        return Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]  # Its input is left out: it may be a password.
        name = "_".join(map(str, fault["loc"])).upper()
        raise InvalidError(f"FITSERVE_{name} is not valid: {fault['msg']}.") from None


@contextmanager
def opened_store(settings: Settings | None = None) -> Iterator[Store]:
    """The store, with its schema up to date."""
    settings = settings or read_settings()
    try:
        store = Store(settings, migrate=True)
    except UnavailableError as error:
        cause = str(getattr(error.__cause__, "orig", error)).splitlines()[0]
        raise UnavailableError(f"The database cannot be opened: {cause}") from error
    except OSError as error:
        detail = f"{settings.home} cannot be used ({error.strerror}): set FITSERVE_HOME."
        raise UnavailableError(detail) from error
    with closing(store):
        yield store
