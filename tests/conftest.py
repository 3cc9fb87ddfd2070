"""Real servers for tests: on SQLite, or on Postgres when FITSERVE_TEST_POSTGRES has its URL."""

from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.postgres import Postgres, fresh_database
from tests.receiver import Receiver
from tests.s3 import s3_server
from tests.servers import FITSERVE, Server, unique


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

        def start(workers=1, processes=1, port=0, command=None, launcher=FITSERVE, **settings):
            started = Server(installation | settings, workers, processes, port, command, launcher)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def postgres():
    """A Postgres server of this test's own."""
    with closing(Postgres()) as started:
        yield started


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The environment variables that reach an S3 server, which has a bucket named `bucket`."""
    with s3_server(tmp_path_factory.mktemp("s3"), "bucket") as variables:
        yield variables


@pytest.fixture
def storage_url(s3, monkeypatch):
    """An empty place in that bucket."""
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{unique()}"


@pytest.fixture
def store(installation):
    """The store of `installation`, opened in the test's own process."""
    from service.settings import Settings
    from service.store.store import Store

    with closing(Store(Settings(**installation), migrate=True)) as opened:
        yield opened


@pytest.fixture
def receiver(monkeypatch):
    """A webhook receiver. Give its `settings` to a server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(Receiver()) as started:
        yield started
