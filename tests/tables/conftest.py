from functools import partial

import pytest

from service.tables.files import delimited
from tests.tables import uploads


@pytest.fixture
def upload(tmp_path):
    return partial(uploads.upload, tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few thousand lines take the path of a huge one."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
