"""Processes that share only Postgres and an S3 bucket."""

from contextlib import ExitStack

import pytest

from tests.servers import FITSERVE, PATIENCE, Process, eventually, fitserve, unique
from tests.service.lines import line, slope_of, train_line

pytestmark = pytest.mark.slow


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
