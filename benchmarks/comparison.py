"""One line of a table: our figures, a peer's, and whether the goal is met.

A side's figures are a dict by unit, such as `{"s": 1.2, "accuracy": 0.93, "MB": 80}`, or
`{"error": why}`.
"""

from dataclasses import dataclass, field

LATENCIES = {"ms for 1 row": 1, "ms for 100": 100, "ms for 10,000": 10_000}
"""Units of time for one request, and its rows."""
COSTS = {
    "s",
    "s as a batch",
    "ms",
    "p99 ms",
    "MB",
    "RMSE",
    "MASE",
    "loss",
    "width",
    "CPU s",
    *LATENCIES,
}
"""Units of which less is better."""
AMOUNTS = COSTS | {"req/s"}
"""Units that are compared as ratios. The others are scores up to 1, compared as differences."""
HALF_A_POINT = 0.005
# Resident memory moves by about this much between two runs of the same fit.
_MEMORY_NOISE_MB = 5


@dataclass
class Comparison:
    work: str
    unit: str
    ours: dict
    peer: str = ""
    theirs: dict = field(default_factory=dict)
    goal: float | None = None
    """The lowest `advantage` that meets the goal."""
    guards: tuple[str, ...] = ()
    """Other units in which ours must be no worse."""

    @property
    def error(self):
        if "error" in self.ours:
            return f"failed: {self.ours['error']}"
        return f"peer failed: {self.theirs['error']}" if "error" in self.theirs else None

    def advantage(self, unit=None):
        """Return how many times better ours is or, for a score, by how much it is better."""
        unit = unit or self.unit
        if unit not in self.ours or unit not in self.theirs:
            return None
        ours, theirs = self.ours[unit], self.theirs[unit]
        if unit not in AMOUNTS:
            return ours - theirs
        return theirs / ours if unit in COSTS else ours / theirs

    @property
    def reaches_goal(self):
        return self.advantage() is not None and self.advantage() >= self.goal

    @property
    def verdict(self):
        if self.error or self.goal is None:
            return self.error or ""
        if not self.reaches_goal:
            return "MISSED" + "".join(f", also {unit}" for unit in self._worse())
        return f"met, but MISSED {', '.join(worse)}" if (worse := self._worse()) else "met"

    def _worse(self):
        return [unit for unit in self.guards if not self._holds(unit)]

    def _holds(self, unit):
        if unit == "MB":
            return self.ours[unit] <= self.theirs[unit] + _MEMORY_NOISE_MB
        return self.advantage(unit) >= (1 if unit in AMOUNTS else 0) - HALF_A_POINT


def against(work, unit, ours, peers, guards=()):
    """Compare with each peer, given as (name, figures, goal). With none, show ours alone."""
    lines = [Comparison(work, unit, ours, *peer, guards) for peer in peers]
    return lines or [Comparison(work, unit, ours)]


def within(work, unit, ours, limit):
    """Compare with a stated limit in place of a peer."""
    return Comparison(work, unit, ours, "the stated goal", {unit: limit}, int(unit in AMOUNTS))


def failure(error):
    """Turn an exception into the figures of the side that raised it."""
    return {"error": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
