"""On a real file system with no block left, the service starts, predicts and can be cleared."""

import random
from contextlib import ExitStack, closing

import pytest

from service.store.database import Database
from service.store.disk import Disk
from tests import hosts
from tests.servers import PATIENCE, Server, eventually, fitserve
from tests.service.lines import line, slope_of, train_line

TRAINING = {"dataset": "m", "algorithm": "linear_regression", "target": "y"}


def incompressible(megabytes):
    noise = random.Random(0)
    return "text\n" + "".join(f"x{noise.randbytes(1024).hex()}\n" for _ in range(1024 * megabytes))


@pytest.fixture(params=["ext4", "tmpfs"])
def disk(request, tmp_path):
    with hosts.small_disk(tmp_path, request.param, megabytes=96) as mounted:
        yield mounted


@pytest.fixture
def start(disk, installation, tmp_path):
    """Starts servers whose home folder and temporary files are on the small disk."""
    (disk / "home").mkdir()
    # A server's log is written beside its home folder, and must stay off the small disk.
    (home := tmp_path / "home").symlink_to(disk / "home")
    launcher = hosts.with_variables(TMPDIR=disk)
    with ExitStack() as stack:

        def start(workers=1):
            server = Server(installation | {"home": home}, workers, launcher=launcher)
            stack.callback(server.stop)
            return server

        yield start


@pytest.mark.slow
def test_a_full_disk_is_reported_and_can_be_cleared_after_a_restart(start, disk):
    server = start()
    for slope in (2, 3):
        train_line(server, slope, "m")
    server.upload(incompressible(12), "large")
    server.stop()
    server = start(workers=0)
    waiting = server.checked(server.post("/train", json=TRAINING), 202)
    unwanted = server.checked(server.post("/train", json=TRAINING), 202)
    server.stop()
    hosts.fill(disk / "filler")

    server = start()
    assert slope_of(server, "m") == 3
    ready = server.get("/health/ready")
    assert (ready.status_code, "disk is full" in ready.text) == (503, True)
    assert server.post("/datasets?name=m", content=line(4)).status_code == 507
    assert "fitserve_disk_free_bytes" in server.get("/metrics").text

    # Another program takes whatever room each change leaves.
    for method, path, body in [
        ("POST", f"/jobs/{unwanted['id']}/cancel", None),
        ("PUT", "/models/m/aliases/live", {"version": 1}),
        ("DELETE", "/models/m:2", None),
        ("DELETE", "/datasets/large:1", None),
    ]:
        hosts.fill(disk / "filler")
        assert server.get(f"/jobs/{waiting['id']}").json()["status"] == "queued"
        answer = server.request(method, path, json=body)
        assert answer.is_success, answer.text

    assert slope_of(server, "m") == 2
    assert server.get("/health/ready").status_code == 200
    assert server.get(f"/jobs/{waiting['id']}?wait={PATIENCE}").json()["model"] == "m:3"


@pytest.mark.slow
def test_new_rows_cannot_use_up_the_room_that_deletes_need(start, disk, installation):
    if installation["database_url"]:
        pytest.skip("Postgres keeps its rows on another disk")
    server = start()
    train_line(server, 2, "m", online=True)
    feedback = {"model": "m", "rows": [{"x": 1, "y": 2}]}
    hosts.fill(disk / "filler")
    assert server.post("/train", json=TRAINING).status_code == 507
    assert server.post("/feedback", json=feedback).status_code == 507

    (disk / "filler").unlink()
    assert server.post("/feedback", json=feedback).is_success
    eventually(lambda: server.predict("m", [{"x": 1}]).get("feedback") == 1)


def test_a_commit_is_reported_even_if_there_is_no_room_to_move_it_out_of_the_log(tmp_path):
    with (
        hosts.small_disk(tmp_path, "tmpfs", megabytes=12) as disk,
        closing(Database(disk / "fitserve.db")) as database,
    ):
        Disk(disk).fill_reserve()
        hosts.fill(disk / "filler")
        # The reserve holds these 5 MB once, in the log, but not a second time in the database.
        with database.write() as connection:
            connection.exec_driver_sql("CREATE TABLE large AS SELECT randomblob(5e6) AS content")
        with database.read() as connection:
            assert connection.exec_driver_sql("SELECT length(content) FROM large").scalar() == 5e6


@pytest.mark.slow
def test_a_full_disk_can_still_be_downloaded_from_and_backed_up(start, disk, tmp_path_factory):
    server = start(workers=0)
    server.upload("x,y\n1,2\n", "d")
    server.upload("x,y\n3,4\n", "d", append=True)
    hosts.fill(disk / "filler")
    assert server.get("/datasets/d/download").text == "x,y\n1,2\n3,4\n"
    assert server.get("/datasets/d:1/download?format=parquet").status_code == 200
    assert server.get("/datasets/d:2/download?format=parquet").status_code == 507
    saved = fitserve("backup", tmp_path_factory.mktemp("backup") / "backup.tar", **server.settings)
    assert (saved.returncode, "2 files" in saved.stdout) == (0, True), saved.stderr
