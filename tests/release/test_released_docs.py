"""The commands and programs in the docs of release 0.1.0 still run, after one upgrade step."""

import tarfile

import pytest

from tests.manual import Page, docs_server
from tests.release.build import ARCHIVE

pytestmark = pytest.mark.slow

_UPGRADE_STEP = "from service.client import", "from fitserve import"

with tarfile.open(ARCHIVE) as archive:
    _PAGES = [
        Page(
            entry.name.removeprefix("manual/"),
            archive.extractfile(entry).read().decode().replace(*_UPGRADE_STEP),
        )
        for entry in archive
        if entry.name.endswith(".md")
    ]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    with docs_server(tmp_path_factory.mktemp("released-docs")) as server:
        yield server


@pytest.mark.parametrize("page", [page for page in _PAGES if page.commands], ids=str)
def test_a_released_pages_commands_succeed(page, fresh, release, tmp_path):
    page.run_commands(fresh, tmp_path, release / "manual/examples")


@pytest.mark.parametrize("page", [page for page in _PAGES if page.python], ids=str)
def test_a_released_pages_python_runs(page, fresh, release, tmp_path):
    page.run_python(fresh, tmp_path, release / "manual/examples")
