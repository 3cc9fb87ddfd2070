"""The supervisor's handle on one worker process, whose own side is in `child`.

The process sends `ready` once. For each job it then sends any number of `progress` messages,
perhaps `publishing`, and last an `Ending`.
"""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from fitserve import launcher
from service.settings import Settings
from service.store.leases import Lease

# A fit runs on our own threads. Those of BLAS would compete with them, and change the results.
_ONE_BLAS_THREAD = dict.fromkeys(
    ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class Ending(NamedTuple):
    """How an attempt ended."""

    state: Literal["done", "failed", "crashed", "released", "stopped"]
    """A `crashed` job is retried, a `released` one is put back without spending a retry,
    and a `stopped` one has been cancelled or has passed to another worker."""
    reason: str = ""


@dataclass
class Attempt:
    """One attempt at a job."""

    lease: Lease
    scratch: Path
    memory_before: int
    started: float = field(default_factory=time.monotonic)
    renewed: float = field(default_factory=time.monotonic)
    progress: float = 0.0
    cost: float | None = None
    publishing: bool = False
    ending: Ending | None = None
    """Set from the attempt's end until the database has been told of it."""


class WorkerProcess:
    """Starts a process that runs the job kinds named by `kinds`, within `memory_limit` bytes."""

    def __init__(self, settings: Settings, kinds: str, memory_limit: float) -> None:
        self.pipe, child_end = Pipe()
        with child_end:
            self._process = subprocess.Popen(
                [*launcher.command("service.jobs.child"), str(child_end.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[child_end.fileno()],
                env=os.environ | _ONE_BLAS_THREAD,
                process_group=0,
            )
        self._monitor = psutil.Process(self._process.pid)
        # The niceness is set before the process starts its threads, since each inherits it.
        self._monitor.nice(max(settings.job_niceness, self._monitor.nice()))
        self.pipe.send((settings, kinds, memory_limit))
        self.spawned_at = time.monotonic()
        self.alive = True
        self.ready = False
        self.idle_memory = 0
        self.attempt: Attempt | None = None

    @property
    def free(self) -> bool:
        return self.alive and self.ready and self.attempt is None

    def start(self, lease: Lease, scratch: Path, running_jobs: int) -> None:
        """Hand over a job. The cores are divided among `running_jobs`, this one included."""
        self.attempt = Attempt(lease, scratch, self.memory())
        with suppress(ConnectionError):  # `receive` will find that the process has died.
            self.pipe.send((lease, scratch, running_jobs))

    def receive(self) -> None:
        """Read the process's pending messages, and notice if it has died."""
        try:
            while self.alive and self.pipe.poll():
                self._handle(self.pipe.recv())
        except (EOFError, OSError):
            self.kill()
            code = self._process.returncode
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            self.stop(Ending("crashed", f"its process {cause}"))

    def _handle(self, message: Any) -> None:
        if self.attempt is None:
            self.ready, self.idle_memory = True, self.memory()
        elif isinstance(message, Ending):
            self.attempt.ending = message
        elif message[0] == "progress":
            _, self.attempt.progress, self.attempt.cost = message
        else:
            self.attempt.publishing = True

    def memory(self) -> int:
        """Return the process's resident bytes, less mapped files, which Linux can take back."""
        try:
            usage = self._monitor.memory_info()
        except psutil.NoSuchProcess:
            return 0
        return int(usage.rss - getattr(usage, "shared", 0))

    def stop(self, ending: Ending) -> None:
        """Kill the process, and end its attempt in this way unless that has ended already."""
        if self.alive:
            self.kill()
        if self.attempt and not self.attempt.ending:
            self.attempt.ending = ending

    def kill(self) -> None:
        self.alive = False
        with self._process:
            self._process.kill()
        self.pipe.close()
