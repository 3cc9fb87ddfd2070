"""A server that has API keys and small limits."""

from contextlib import closing

import pytest

from tests.postgres import fresh_database
from tests.servers import Server, eventually, unique
from tests.service.keys import ADMIN_KEY, SHOP, bearer


@pytest.fixture(scope="session")
def keyed(tmp_path_factory):
    with fresh_database() as url:
        place = {"home": tmp_path_factory.mktemp("keyed") / "home", "database_url": url}
        limits = {"max_request_mb": 0.5, "max_upload_mb": 1, "limits_columns": 5}
        server = Server(
            place | limits | {"api_key": ADMIN_KEY, "cors_origins": SHOP, "log_level": "info"}
        )
        yield server
        server.stop()


@pytest.fixture
def key_with(keyed):
    """Makes a key on `keyed` without a process of its own, and gives its header."""
    from service.settings import Settings
    from service.store.store import Store

    def make(*scopes, models=(), rate=None):
        headers = bearer(store.keys.create(unique(), list(scopes), list(models), rate))
        eventually(lambda: keyed.get("/nothing", headers=headers).status_code != 401)
        return headers

    place = {key: keyed.settings[key] for key in ("home", "database_url")}
    with closing(Store(Settings(**place))) as store:
        yield make
