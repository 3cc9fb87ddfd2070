"""One invocation of the benchmarks: its options, scratch space and the servers that cases share."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

SIZES = ("small", "usual", "large")


@dataclass
class Run:
    size: str
    smoke: bool
    ours_only: bool
    without: list[str]

    def __post_init__(self):
        self._stack, self._shared = ExitStack(), {}
        self._root = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))

    @property
    def is_whole(self):
        """Whether every side was measured in full, so that the results should be kept."""
        return not (self.smoke or self.ours_only or self.without)

    def rows(self, usual):
        return {"small": min(usual, 1000), "usual": usual, "large": 10 * usual}[self.size]

    def turns(self, usual):
        return 1 if self.smoke else usual

    def wants(self, peer):
        return not self.ours_only and peer not in self.without

    def folder(self):
        """Make an empty folder that lasts as long as the run."""
        return Path(tempfile.mkdtemp(dir=self._root))

    def shared(self, opener, *arguments):
        """Enter the context manager `opener(run, *arguments)` once a run, and return its value."""
        if (key := (opener, *arguments)) not in self._shared:
            self._shared[key] = self._stack.enter_context(opener(self, *arguments))
        return self._shared[key]

    def fastest(self, function, turns=3):
        """Call a function several times, and return the seconds that the fastest call took."""
        return min(timed(function)[0] for _ in range(self.turns(turns)))

    def close(self):
        self._stack.close()


def timed(function, *arguments, **keywords):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result
