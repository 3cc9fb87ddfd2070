"""Processes that share only Postgres and an S3 bucket."""

import os
from contextlib import ExitStack, closing

import pytest

from service.settings import Settings
from service.store.blobs import DamagedBlobError
from service.store.store import Store
from tests.s3 import s3_server
from tests.servers import FITSERVE, PATIENCE, Process, eventually, fitserve, unique
from tests.service.lines import line, slope_of, train_line

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3"), "bucket") as variables:
        yield variables


@pytest.fixture
def storage_url(s3, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{unique()}"


def test_a_default_install_moves_to_machines_that_share_no_folder(
    start_server, postgres, storage_url, tmp_path, monkeypatch
):
    shared = {"database_url": postgres.url, "storage_url": storage_url}
    original = start_server(database_url=None)
    train_line(original, 2, "m")
    assert "Stop the service" in fitserve("move", home=original.home, **shared).stderr
    original.stop()
    moved = fitserve("move", home=original.home, **shared)
    assert moved.returncode == 0, moved.stderr

    def machine():
        (folder := tmp_path / unique()).mkdir()
        monkeypatch.setenv("TMPDIR", str(folder))
        return shared | {"home": folder / "home"}

    with ExitStack() as stack:
        for _ in range(2):
            stack.callback(Process([*FITSERVE, "worker", "--workers", "1"], machine()).stop)
        one, other = (start_server(workers=0, **machine()) for _ in range(2))
        assert slope_of(one, "m") == slope_of(other, "m") == 2
        eventually(lambda: one.get("/health/ready").json()["workers"] == 2)

        one.upload(line(3), "m")
        body = {"dataset": "m", "algorithm": "linear_regression", "target": "y"}
        jobs = [other.post("/train", json=body).json() for _ in range(4)]
        made = [one.get(f"/jobs/{job['id']}?wait={PATIENCE}").json()["model"] for job in jobs]
        assert sorted(made) == ["m:2", "m:3", "m:4", "m:5"]
        assert slope_of(one, "m") == slope_of(other, "m:5") == 3
        one.put("/models/m/aliases/live", json={"version": 1})
        eventually(lambda: slope_of(other, "m") == 2)


def test_local_copies_are_bounded_and_fetched_again(installation, storage_url, tmp_path):
    settings = Settings(**installation, storage_url=storage_url, file_cache_mb=2.5)
    with closing(Store(settings, migrate=True)) as store:
        contents, blobs = [bytes([number]) * 2**20 for number in range(4)], []
        for age, content in enumerate(contents):
            (tmp_path / "file.bin").write_bytes(content)
            blobs.append(store.blobs.put(tmp_path / "file.bin", "models"))
            os.utime(store.blobs.path(blobs[-1]), (1e9 + age, 1e9 + age))
        copies = sorted(path.read_bytes() for path in settings.home.rglob("*.bin"))
        assert copies == contents[2:]

        store.blobs.path(blobs[3]).write_text("a damaged copy")
        assert [store.blobs.verified(blob).read_bytes() for blob in blobs] == contents
        assert sorted(store.blobs.older_than(-60)) == sorted(blob.key for blob in blobs)
        store.blobs.discard([blobs[0].key])
        with pytest.raises(DamagedBlobError, match="missing"):
            store.blobs.path(blobs[0])
