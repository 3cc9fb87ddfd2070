"""What a kind of job is given, and what it hands back to be published."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from service.store.blobs import Blob
from service.store.leases import Lease
from service.store.models import NewModel
from service.store.store import Store

__all__ = ["JobContext", "NewDataset", "NewModel", "Outcome"]

_REPORT_SECONDS = 0.1


@dataclass(frozen=True)
class NewDataset:
    name: str
    path: Path
    info: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """All of it appears in one transaction with the job's end, or none of it does."""

    result: dict[str, Any] = field(default_factory=dict)
    model: NewModel | None = None
    """`result` gains `promoted`, `promotion` and `comparison`."""
    dataset: NewDataset | None = None
    """Its reference becomes `dataset` in `result`, and in the card of `model`."""
    write: Callable[[Connection], None] | None = None
    """Any other writes."""


class JobContext:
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

    def fetch(self, blob: Blob) -> Path:
        """A local file with the blob's content, which outlasts its place in the cache."""
        path = self.store.blobs.path(blob)
        if not self.settings.storage_url:
            return path
        with suppress(FileExistsError):
            os.link(path, self.scratch / path.name)
        return self.scratch / path.name


Kind = Callable[[JobContext], Outcome]
