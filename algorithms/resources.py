"""The cores and memory that this process may use, which a container or systemd may limit.

Linux keeps such limits in control groups (cgroups). The limit of every ancestor group applies too.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")


def available_cores(root: Path = _ROOT) -> int:
    """Count the cores that this process may run on, capped by its CPU quota rounded up.

    `root` is the folder that holds `proc` and `sys`.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in _cgroups("cpu", root):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def available_memory(root: Path = _ROOT) -> int:
    """Return the machine's memory in bytes, capped by this process's memory limits."""
    limits: list[int] = [psutil.virtual_memory().total]
    for group in _cgroups("memory", root):
        limits += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """Yield the folders of this process's groups and their ancestors, for cgroup v1 and v2.

    A container may see only its own group, mounted at the top, so some folders may not exist.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        # Version 2 has one hierarchy, whose line names no controller.
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(name.lstrip("/"))
            yield from (mount / path for path in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Read the numbers in those of `files` that exist, but for "max" and -1: no limit."""
    return [int(word) for file in files for word in _read(group / file).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
