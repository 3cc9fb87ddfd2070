"""Kernels, threads and memory adapt to the limits of a container or a service manager."""

import os
import resource
import subprocess
import sys

import psutil
import pytest

from algorithms.resources import available_cores, available_memory

HOST_MEMORY = psutil.virtual_memory().total
MB = 2**20


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        pytest.param(None, {}, 16, HOST_MEMORY, id="no control groups"),
        pytest.param(
            "0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16, HOST_MEMORY, id="no limit"
        ),
        pytest.param(
            "0::/", {"cpu.max": "250000 100000", "memory.max": 64 * MB}, 3, 64 * MB, id="container"
        ),
        pytest.param("0::/", {"cpu.max": "6400000 100000"}, 16, HOST_MEMORY, id="a wide quota"),
        pytest.param(
            "0::/system.slice/fitserve.service",
            {
                "system.slice/cpu.max": "20000 100000",
                "system.slice/memory.max": 90 * MB,
                "system.slice/fitserve.service/cpu.max": "400000 100000",
                "system.slice/fitserve.service/memory.high": 80 * MB,
                "system.slice/other.service/memory.max": MB,
            },
            1,
            80 * MB,
            id="systemd",
        ),
        pytest.param(
            "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n1:name=systemd:/docker/1f\n0::/",
            {
                "cpu/cpu.cfs_quota_us": 200000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 70 * MB,
            },
            2,
            70 * MB,
            id="version 1 container",
        ),
        pytest.param(
            "5:memory:/\n4:cpu,cpuacct:/",
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
            },
            16,
            HOST_MEMORY,
            id="version 1 without limits",
        ),
    ],
)
def test_cores_and_memory_follow_control_groups(
    tmp_path, monkeypatch, groups, files, cores, memory
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert (available_cores(tmp_path), available_memory(tmp_path)) == (cores, memory)


PROGRAM = """
import numpy as np
from algorithms.numerics import top_k
assert top_k.top_k(np.float32([1, 3, 2]), 2).tolist() == [1, 2]
print("loaded" if top_k.select_top.stats.cache_hits else "compiled")
"""

# File modes do not bind the superuser, so this refuses the writes as a read-only mount would.
READ_ONLY = """
import errno, os, sys
def refuse_writes(event, args):
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
        if str(args[0]).startswith(os.environ["NUMBA_CACHE_DIR"]):
            raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse_writes)
"""


def run_kernel(cache, temporary, preamble="", **options):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "TMPDIR": str(temporary)}
    command = [sys.executable, "-B", "-c", preamble + PROGRAM]
    return subprocess.check_output(command, env=environment, text=True, **options).strip()


def test_kernels_in_a_read_only_cache_are_loaded_and_not_compiled_again(tmp_path):
    assert run_kernel(tmp_path / "image", tmp_path) == "compiled"
    assert run_kernel(tmp_path / "image", tmp_path, READ_ONLY) == "loaded"
    assert list(tmp_path.glob("fitserve-kernels-*/**/*.nbc"))


def test_kernels_compile_without_a_cache_and_shun_a_folder_that_others_can_write(tmp_path):
    (tmp_path / "file").touch()
    (shared := tmp_path / f"fitserve-kernels-{os.getuid()}").mkdir()
    shared.chmod(0o777)
    assert run_kernel(tmp_path / "file" / "cache", tmp_path) == "compiled"
    assert not list(shared.iterdir())


def test_a_kernel_runs_though_it_cannot_be_saved(tmp_path):
    def allow_only_tiny_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert run_kernel(tmp_path / "cache", tmp_path, preexec_fn=allow_only_tiny_files) == "compiled"
    assert not list(tmp_path.glob("**/*.nbc"))
