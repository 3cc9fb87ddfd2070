"""Surroundings for a real `fitserve` process: a small disk, quotas, a read-only container."""

import errno
import os
import shlex
import subprocess
from contextlib import contextmanager

import pytest

from tests.servers import FITSERVE, PATIENCE, environment

STRANGER = 54321
"""A user id that has no account, as a container platform may assign."""


def require_mounts():
    """Skip unless this process may mount file systems, which needs root on Linux."""
    if subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        pytest.skip("this process may not mount file systems")


@contextmanager
def small_disk(folder, kind, megabytes=48):
    """Mount an empty file system, `ext4` or `tmpfs`, and yield its path."""
    require_mounts()
    (mounted := folder / "disk").mkdir()
    source = ["-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs"]
    if kind == "ext4":
        source = ["-o", "loop", image := folder / "disk.img"]
        make = ["mkfs.ext4", "-q", "-m", "0", "-b", "4096", image, f"{megabytes}m"]
        subprocess.run(make, check=True, capture_output=True)
    if subprocess.run(["mount", *source, mounted], capture_output=True).returncode:
        pytest.skip(f"this machine cannot mount {kind}")
    try:
        yield mounted
    finally:
        subprocess.run(["umount", "--lazy", mounted], check=True)


def fill(file):
    """Append to a file until its disk has no block left."""
    with file.open("ab", buffering=0) as opened:
        for size in (2**20, 2**12):
            try:
                while True:
                    opened.write(bytes(size))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            os.fsync(opened.fileno())


def with_variables(**variables):
    """Return a launcher of `fitserve` that sets these environment variables."""
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *FITSERVE]


def with_quotas(megabytes, cores):
    """Return a launcher of `fitserve` that shows it the cgroup files of a limited container."""
    return _launcher_in_own_mounts(
        "mount -t tmpfs tmpfs /sys/fs/cgroup",
        f"echo {megabytes * 2**20} > /sys/fs/cgroup/memory.max",
        f"echo {cores * 100_000} 100000 > /sys/fs/cgroup/cpu.max",
        'exec "$@"',
    )


def in_read_only_container(volume):
    """Return a launcher of `fitserve` as a stranger who may write only to `volume`, at /mnt."""
    # The capability lets the stranger read an interpreter and a checkout that are root's own.
    reading = "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
    return _launcher_in_own_mounts(
        f"mount --bind {shlex.quote(str(volume))} /mnt",
        "for path in / /tmp /var/tmp; do",
        "  if mountpoint -q $path; then mount -o remount,bind,ro $path; fi",
        "done",
        "unset HOME TMPDIR XDG_CACHE_HOME XDG_DATA_HOME",
        "export FITSERVE_HOME=/mnt",
        f'exec setpriv --reuid {STRANGER} --regid {STRANGER} --clear-groups {reading} "$@"',
    )


def _launcher_in_own_mounts(*script):
    return [*in_own_mounts(*script), *FITSERVE]


def in_own_mounts(*script):
    """Return the start of a command that runs a script, whose mounts no other process sees."""
    require_mounts()
    shell = ["sh", "-ec", "\n".join(script), "sh"]
    return ["unshare", "--mount", "--propagation", "private", *shell]


def refusal(settings, launcher=FITSERVE):
    """Start a server that cannot work, and return the one line with which it says so."""
    command = [*launcher, "serve", "--port", "0"]
    ended = subprocess.run(
        command, env=environment(settings), capture_output=True, text=True, timeout=PATIENCE
    )
    assert (ended.returncode, ended.stdout) == (1, ""), ended.stderr
    assert len(ended.stderr.splitlines()) == 1, ended.stderr
    return ended.stderr
