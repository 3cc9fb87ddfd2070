"""Request counts and latencies that add up across a server's processes.

Counting is a few list increments. Each process writes its totals to a file twice a second, and
a scrape adds up the files; a dead process's file stays, so no counter ever goes down.
"""

import uuid
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import orjson

from service.serving.cache import Served
from service.tasks.outputs import Outputs

BOUNDS = (5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)
SHADOW = "shadow"
"""Stands for the method where shadows' requests are counted. Their outcome stands for the route."""
Labels = tuple[str, str, int, str]
"""The method, route, status and exact model reference of a request."""
Counts = dict[Labels, list[float]]
"""For each set of labels: the rows, the seconds, and the requests in each latency bucket."""


def _no_counts() -> Counts:
    return defaultdict(lambda: [0] * (len(BOUNDS) + 3))


class RequestMetrics:
    def __init__(self, folder: Path) -> None:
        self._file = folder / f"{uuid.uuid4().hex}.json"
        self._counts = _no_counts()
        self._changed = False

    def count(self, labels: Labels, seconds: float) -> None:
        counts = self._counts[labels]
        counts[1] += seconds
        counts[2 + bisect_left(BOUNDS, seconds)] += 1
        self._changed = True

    def count_rows(self, served: Served, rows: int, cells: object, answer: Outputs) -> None:
        """Observe the prediction service. Rows are counted under the model's version alone."""
        if "shadow" not in answer:
            self._counts["", "", 0, served.ref][0] += rows
            self._changed = True

    def count_shadow(self, ref: str, outcome: str) -> None:
        """Count what became of a request that was to be repeated to a shadow."""
        self._counts[SHADOW, outcome, 0, ref][0] += 1
        self._changed = True

    def share(self) -> None:
        """Write this process's totals to its file, if they have changed."""
        if self._changed:
            with suppress(OSError):  # On a full disk the figures lag, and requests go on.
                self._file.parent.mkdir(exist_ok=True)
                partial = self._file.with_suffix(".partial")
                partial.write_bytes(orjson.dumps(list(self._counts.items())))
                partial.replace(self._file)
                self._changed = False

    def of_all_processes(self) -> Counts:
        """Add up the totals that all processes have written."""
        totals = _no_counts()
        for file in self._file.parent.glob("*.json"):
            for labels, counts in orjson.loads(file.read_bytes()):
                key = tuple(labels)
                totals[key] = [sum(pair) for pair in zip(totals[key], counts, strict=True)]
        return totals
