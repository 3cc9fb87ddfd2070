"""Real servers for tests: on SQLite, or on Postgres when FITSERVE_TEST_POSTGRES has its URL."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.postgres import fresh_database
from tests.servers import Server


@contextmanager
def _installation(folder):
    with fresh_database() as url:
        yield {"home": folder / "home", "database_url": url}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all tests that need no other settings. Give things `unique` names."""
    with _installation(tmp_path_factory.mktemp("server")) as settings:
        started = Server(settings)
        yield started
        started.stop()


@pytest.fixture
def installation(tmp_path_factory):
    """The settings of an empty installation of this test's own."""
    with _installation(tmp_path_factory.mktemp("installation")) as settings:
        yield settings


@pytest.fixture
def start_server(installation):
    """Starts servers on `installation`, with other settings if given."""
    with ExitStack() as stack:

        def start(workers=1, processes=1, port=0, **settings):
            started = Server(installation | settings, workers, processes, port)
            stack.callback(started.stop)
            return started

        yield start
