"""Compiling the kernels beside a new server."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.servers import FITSERVE, environment, eventually


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder for the kernels of the servers that a test starts."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path


def compilers(server):
    found = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] * ("service.cli.background_warmup" in child.cmdline())
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def lock_roles(marker):
    """Map each process that holds or awaits the lock on this file to whether it is waiting."""
    lines = Path("/proc/locks").read_text().splitlines()
    own = [line.split() for line in lines if f":{marker.stat().st_ino} " in line]
    return {int(words[-4]): "->" in words for words in own}


@pytest.mark.slow
def test_servers_take_turns_to_compile_and_no_child_outlives_its_server(start_server, cache):
    first = start_server(background_compile=None, processes=2)
    [working] = eventually(lambda: compilers(first))
    marker = Path(working.cmdline()[-1])
    eventually(lambda: marker.exists() and lock_roles(marker) == {working.pid: False})
    assert os.sched_getscheduler(working.pid) == os.SCHED_IDLE

    second = start_server(background_compile=None)
    [waiting] = eventually(lambda: compilers(second))
    eventually(lambda: lock_roles(marker) == {working.pid: False, waiting.pid: True})
    first.kill()
    eventually(lambda: has_ended(working))
    eventually(lambda: lock_roles(marker) == {waiting.pid: False})
    with suppress(PermissionError):  # Beside other tests, it would get little idle time.
        os.sched_setscheduler(waiting.pid, os.SCHED_OTHER, os.sched_param(0))
        waiting.nice(0)
    eventually(lambda: any(cache.rglob("*.nbc")))
    assert second.stop() == 0
    eventually(lambda: has_ended(waiting))
    assert not marker.read_text()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_every_algorithm_warms_up_and_a_server_then_starts_no_compiler(start_server):
    ended = subprocess.run(
        [*FITSERVE, "compile"], env=environment({}), capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.startswith("auto-classification: ready\n")
    assert not compilers(start_server(background_compile=None))
