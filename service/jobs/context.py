"""What a kind of job is given, and what it hands back to be published."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from service.errors import ServiceError
from service.store.datasets import NewDataset
from service.store.feedback import FeedbackLog
from service.store.leases import Lease
from service.store.models import NewModel
from service.store.store import Store

__all__ = ["JobContext", "JobOutcome", "NewDataset", "NewModel", "RestartError"]

_REPORT_SECONDS = 0.1
# Erasures that keep coming must not keep a job from ever ending. Aliases honour them in any case.
_MAX_RESTARTS = 3


class RestartError(ServiceError):
    """What the job read has changed in a way that its result must reflect, so it runs again."""


@dataclass(frozen=True)
class JobOutcome:
    """All of it appears in one transaction with the job's end, or none of it does."""

    result: dict[str, Any] = field(default_factory=dict)
    model: NewModel | None = None
    """`result` gains `promoted`, `promotion` and `comparison`."""
    dataset: NewDataset | None = None
    """Its reference becomes `dataset` in `result`, and in the card of `model`."""
    uploaded_by: list[str] | None = None
    """For a dataset from outside, which is owned as an upload is: the models of its key."""
    write: Callable[[Connection], None] | None = None
    """Any other writes."""


class JobContext:
    """One attempt at a job: its request, the store, a scratch folder, and a way to report."""

    def __init__(
        self,
        lease: Lease,
        store: Store,
        scratch: Path,
        report: Callable[[float, float | None], None],
    ) -> None:
        self.id = lease.job
        self.request = lease.request
        self.store = store
        self.settings = store.settings
        self.scratch = scratch
        """A folder that is removed when the job ends."""
        self._attempt = lease.attempt
        self._logs_read: list[tuple[FeedbackLog, int]] = []
        self._report = report
        self._lock = threading.Lock()
        self._next_report = 0.0
        self._fraction = 0.0
        self._cost: float | None = None

    def progress(self, fraction: float, cost: float | None = None) -> None:
        """Say how far the job is. Any thread may call this, as often as it likes."""
        with self._lock:
            self._fraction = min(max(self._fraction, float(fraction)), 1.0)
            if cost is not None and math.isfinite(cost):
                self._cost = float(cost)
            if (now := time.monotonic()) >= self._next_report:
                self._next_report = now + _REPORT_SECONDS
                self._report(self._fraction, self._cost)

    def restart_on_erasure(self, log: FeedbackLog, after: int) -> None:
        """Run the job again, and publish nothing, if a user is erased after this position."""
        if self._attempt <= _MAX_RESTARTS:
            self._logs_read.append((log, after))

    def guarded(self, outcome: JobOutcome) -> JobOutcome:
        """Add to an outcome the checks that `restart_on_erasure` has asked for."""

        def write(connection: Connection) -> None:
            if any(log.has_erasure_after(connection, at) for log, at in self._logs_read):
                raise RestartError("A user was erased while the job ran.")
            if outcome.write:
                outcome.write(connection)

        return replace(outcome, write=write)


JobFunction = Callable[[JobContext], JobOutcome]
