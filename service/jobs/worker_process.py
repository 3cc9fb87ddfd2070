"""The supervisor's handle on one job process.

The process sends `ready` once. For each job it then sends any number of `progress`, perhaps
`publishing`, and last `done`, or `failed` or `crashed` with a sentence.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from service.settings import Settings
from service.store.leases import Lease

# A fit spreads over our own threads; BLAS's would fight them, and change the results.
_ONE_BLAS_THREAD = dict.fromkeys(
    ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


@dataclass
class Attempt:
    """One attempt at a job."""

    lease: Lease
    scratch: Path
    resident_before: int
    started: float = field(default_factory=time.monotonic)
    renewed: float = field(default_factory=time.monotonic)
    progress: float = 0.0
    cost: float | None = None
    publishing: bool = False
    ending: tuple[str, ...] | None = None
    """How it ended, until the database has been told."""


class WorkerProcess:
    def __init__(self, settings: Settings, kinds: str, budget: float) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service.jobs.child", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_BLAS_THREAD,
                process_group=0,
            )
        self._watched = psutil.Process(self._process.pid)
        # Set before its threads start, which each inherit it.
        self._watched.nice(max(settings.job_niceness, self._watched.nice()))
        self.pipe.send((settings, kinds, budget))
        self.born = time.monotonic()
        self.alive = True
        self.ready = False
        self.resident_when_ready = 0
        self.run: Attempt | None = None

    @property
    def free(self) -> bool:
        return self.alive and self.ready and self.run is None

    def start(self, lease: Lease, scratch: Path, sharers: int) -> None:
        """Hand over a job that shares the cores with `sharers` - 1 others."""
        self.run = Attempt(lease, scratch, self.resident())
        with suppress(ConnectionError):  # `listen` will find that the process has died.
            self.pipe.send((lease, scratch, sharers))

    def listen(self) -> None:
        """Take in what the process has said, and notice if it has died."""
        try:
            while self.alive and self.pipe.poll():
                self._hear(*self.pipe.recv())
        except (EOFError, OSError):
            self.kill()
            code = self._process.returncode
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            if self.run and not self.run.ending:
                self.run.ending = "crashed", f"its process {cause}"

    def _hear(self, word: str, *values: Any) -> None:
        if self.run is None:
            self.ready, self.resident_when_ready = True, self.resident()
        elif word == "progress":
            self.run.progress, self.run.cost = values
        elif word == "publishing":
            self.run.publishing = True
        else:
            self.run.ending = word, *values

    def resident(self) -> int:
        """The bytes that the process holds, less mapped files, which the system can take back."""
        try:
            usage = self._watched.memory_info()
        except psutil.NoSuchProcess:
            return 0
        return int(usage.rss - getattr(usage, "shared", 0))

    def clear(self) -> None:
        """Forget the job, and remove its scratch folder."""
        if self.run:
            shutil.rmtree(self.run.scratch, ignore_errors=True)
        self.run = None

    def kill(self) -> None:
        self.alive = False
        with self._process:
            self._process.kill()
        self.pipe.close()
