"""Compiles the kernels in a child process after a server starts, so that first jobs need not.

The child has the lowest priority, and so gets only the CPU time that nothing else wants. A file
beside the kernels says when the work is done, and is locked by the one child that is doing it.
"""

import fcntl
import hashlib
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import algorithms
from algorithms.kernel_cache import cache_folder
from algorithms.resources import available_memory
from fitserve import launcher
from service.jobs.orphans import die_with_parent
from service.settings import MEGABYTE, Settings

# With less memory than this, the compiler would take what jobs and requests are allowed.
_MIN_MEMORY_BYTES = 2000 * MEGABYTE


@contextmanager
def warming_up(settings: Settings, workers: int) -> Iterator[None]:
    """Compile in the background until the block ends, if there are jobs to run that need it."""
    wanted = settings.background_compile and workers and available_memory() >= _MIN_MEMORY_BYTES
    if not wanted or not (marker := _marker()) or _is_done(marker):
        yield
        return
    # A fault that the child meets is reported by the first real job that meets it too.
    child = subprocess.Popen(
        [*launcher.command(__name__), marker],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    # The server does not wait for the child, which on a busy machine is slow even to exit.
    threading.Thread(target=child.wait, daemon=True).start()
    try:
        yield
    finally:
        child.kill()


def mark_done() -> None:
    """Record that every kernel of this installation is compiled."""
    if marker := _marker():
        with suppress(OSError):
            marker.write_text("done")


def _marker() -> Path | None:
    """Name the file that stands for these sources and this compiler, if kernels can be kept."""
    root = Path(algorithms.__file__).parent
    digest = hashlib.sha256(
        f"{root} {sys.version} {platform.machine()} {version('numba')}".encode()
    )
    for source in sorted(root.rglob("*.py")):
        digest.update(source.read_bytes())
    folder = cache_folder("warmup")
    return folder and folder / digest.hexdigest()[:16]


def _is_done(marker: Path) -> bool:
    return marker.exists() and marker.stat().st_size > 0


def _compile(marker: Path) -> None:
    # The priority is lowered before any thread starts, since each inherits it.
    os.nice(19)
    with suppress(AttributeError, OSError):  # Only Linux has this class, below every niceness.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    die_with_parent()
    with marker.open("a") as lock:
        # The child of another server waits here, and takes over if the first one is stopped.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_done(marker):
            from service.cli.warmup import warm_up

            list(warm_up())
            mark_done()


if __name__ == "__main__":
    _compile(Path(sys.argv[1]))
