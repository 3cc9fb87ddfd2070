import json
import tarfile

import pytest

from tests.release.build import ARCHIVE


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The unpacked fixture, whose layout `build.py` describes. Copy what you mean to change."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(ARCHIVE) as archive:
        for entry in archive:
            (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    return folder


@pytest.fixture(scope="session")
def recorded(release):
    """The release's `keys`, the id of its `queued` job, and its `exchanges`."""
    return json.loads((release / "recorded.json").read_text())
