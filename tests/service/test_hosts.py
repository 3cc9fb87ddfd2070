"""The service works on ordinary hosts, and says at start-up when a host cannot run it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from service import settings
from service.settings import MEGABYTE, PROCESS_BYTES, Settings
from service.store.jobs import Submission
from service.store.notifier import Notifier, drain
from tests import hosts
from tests.servers import FITSERVE, SOURCES, Process, eventually, unavailable
from tests.service.lines import slope_of, train_line

MACOS_TMPDIR = "/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T"


def test_every_listener_of_a_channel_is_notified_and_no_other(tmp_path):
    one, other = Notifier(f"one {tmp_path}"), Notifier(f"other {tmp_path}")
    with one.listening() as first, one.listening() as second, other.listening() as third:
        for _ in range(1000):  # More than a socket holds, which must not block the sender.
            one.notify()
        assert [drain(descriptor) for descriptor in (first, second, third)] == [True, True, False]
        assert not drain(first)


def test_without_a_place_for_its_socket_a_listener_is_left_to_poll(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with (notifier := Notifier("channel")).listening() as descriptor:
        notifier.notify()
        assert not drain(descriptor)


@pytest.mark.slow
def test_it_trains_and_predicts_with_only_what_macos_has(start_server):
    padding = "x" * (len(MACOS_TMPDIR) + len("501") - len("/tmp/12345678") - len(str(os.getuid())))
    with tempfile.TemporaryDirectory(prefix=padding, dir="/tmp") as temporary:
        path = f"{Path(__file__).parent / 'macos'}:{SOURCES}"
        launcher = hosts.with_variables(PYTHONPATH=path, TMPDIR=temporary)
        probe = [*launcher[: -len(FITSERVE)], sys.executable, "-c", "open('/proc/self/status')"]
        assert b"macOS has no such folder" in subprocess.run(probe, capture_output=True).stderr

        server = start_server(launcher=launcher, processes=2)
        assert slope_of(server, train_line(server, 2)["name"]) == 2
        assert "fitserve_requests_total" in server.get("/metrics").text
        # The supervisor and both API processes listen for notifications.
        eventually(lambda: sum(path.is_socket() for path in Path(temporary).rglob("*")) == 3)
        assert server.stop() == 0


def test_an_old_sqlite_is_refused_at_start_up(tmp_path):
    if not (library := os.environ.get("FITSERVE_TEST_OLD_SQLITE")):
        unavailable("FITSERVE_TEST_OLD_SQLITE does not name the library of SQLite 3.34")
    # The usual library comes second, for the newer functions that this Python was linked to.
    usual = [one.path for one in psutil.Process().memory_maps() if "libsqlite3" in one.path]
    if not usual:
        pytest.skip("this Python has its SQLite built in")
    launcher = hosts.with_variables(LD_PRELOAD=f"{library}:{usual[0]}")
    said = hosts.refusal({"home": tmp_path}, launcher)
    assert "has SQLite 3.34" in said
    assert "FITSERVE_DATABASE_URL" in said


def test_a_file_that_is_no_database_is_refused_at_start_up(tmp_path):
    (tmp_path / "fitserve.db").write_text("These are somebody's notes. " * 100)
    assert "file is not a database" in hosts.refusal({"home": tmp_path})


@pytest.mark.slow
def test_it_works_in_a_read_only_container_as_a_user_without_an_account(start_server, tmp_path):
    launcher = hosts.in_read_only_container(tmp_path)
    shutil.chown(tmp_path, hosts.STRANGER)
    server = start_server(launcher=launcher, processes=2)
    assert slope_of(server, train_line(server, 2)["name"]) == 2
    assert server.get("/health/ready").json()["workers"] == 1
    assert "fitserve_requests_total" in server.get("/metrics").text
    assert (tmp_path / "reserve").stat().st_uid == hosts.STRANGER
    assert list((tmp_path / "tmp").glob("fitserve-metrics-*"))


def test_a_home_folder_of_another_user_is_refused_at_start_up(tmp_path):
    said = hosts.refusal({"home": tmp_path}, hosts.in_read_only_container(tmp_path))
    assert "/mnt cannot be used (Permission denied): set FITSERVE_HOME" in said


def test_a_memory_quota_that_is_too_small_is_refused_at_start_up(tmp_path):
    said = hosts.refusal({"home": tmp_path}, hosts.with_quotas(256, cores=1))
    assert "need 420 MB of memory, but only 256 MB may be used" in said


@pytest.mark.slow
def test_a_small_quota_gets_one_worker_whose_size_was_allowed_for(start_server):
    launcher = hosts.with_quotas(1024, cores=1)
    server = start_server(launcher=launcher, command=["serve", "--port", 0])
    assert slope_of(server, train_line(server, 2)["name"]) == 2
    (worker,) = server.job_processes()
    for process in (worker, psutil.Process(server.process.pid)):
        memory = process.memory_info()
        assert memory.rss - memory.shared < 1.5 * PROCESS_BYTES


def test_a_job_is_given_the_cores_and_memory_of_the_quota(store, installation):
    launcher = hosts.with_quotas(1024, cores=1)[: -len(FITSERVE)]
    job = store.jobs.submit(Submission("chore", {}))
    worker = Process([*launcher, sys.executable, "-m", "tests.service.chores", "1"], installation)
    try:
        result = eventually(lambda: store.jobs.get(job.id).result)
    finally:
        worker.stop()
    assert result["threads"] == 1
    assert result["budget"] / MEGABYTE == pytest.approx(0.7 * (1024 - 2 * 160))


@pytest.mark.parametrize("megabytes", [512, 1024, 2048, 4096, 65_536])
def test_the_default_budgets_of_jobs_and_requests_fit_in_the_memory(megabytes, monkeypatch):
    monkeypatch.setattr(settings, "available_memory", lambda: megabytes * MEGABYTE)
    workers, defaults = 1 if megabytes < 2000 else 2, Settings()
    idle = (workers + 1) * PROCESS_BYTES
    budgets = workers * defaults.job_memory(workers) + defaults.request_memory()
    assert 0.55 * megabytes * MEGABYTE < idle + budgets <= megabytes * MEGABYTE


@pytest.mark.parametrize("home", [None, "~/fitserve"])
def test_a_user_with_no_home_folder_is_told_to_name_one(home):
    unlisted = "import pwd; pwd.getpwuid = lambda uid: {}[uid]; import service.cli as c; c.main()"
    variables = {"PYTHONPATH": SOURCES, "FITSERVE_HOME": home or ""}
    refused = subprocess.run(
        [sys.executable, "-c", unlisted, "serve", "--port", "0"],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 1
    (sentence,) = refused.stderr.splitlines()
    assert "set FITSERVE_HOME" in sentence


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a niceness for each thread")
def test_the_threads_that_read_tables_yield_the_cpu_and_the_event_loop_does_not(start_server):
    server = start_server(workers=0, job_niceness=15)
    server.upload({"x": [1, 2, 3]})

    def niceness_of_polars():
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        own = (one for one in threads if (one / "comm").read_text().startswith("polars-0"))
        return os.getpriority(os.PRIO_PROCESS, int(next(own).name))

    eventually(lambda: niceness_of_polars() >= 10)
    assert os.getpriority(os.PRIO_PROCESS, server.process.pid) == os.nice(0)
