"""Times estimators on one problem, each in its own process, by interleaving their runs."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from benchmarks import environments
from benchmarks.comparison import failure

# A side that has had this long gets no more turns.
_ENOUGH_SECONDS = 2
# BLAS and OpenMP threads spin for a while after their work, which would slow the next side.
_PAUSE_SECONDS = 0.2


class Side(NamedTuple):
    """One side of a comparison: our estimator or a peer's, and the ratio that we aim for."""

    name: str
    environment: str
    estimator: str
    """A Python expression, whose modules are imported for it."""
    goal: float | None = None


def ours(estimator):
    return Side("fitserve", environments.OURS, estimator)


def sklearn(estimator, goal=1):
    return Side("scikit-learn", "models", f"sklearn.{estimator}", goal)


def adapted(name, environment, adapter, goal=1):
    return Side(name, environment, f"benchmarks.peers.adapters.{adapter}", goal)


def take_turns(run, sides, problem, score, method="predict", turns=5, warm=True):
    """Return the figures of each side's runs, or its failure. All warm up before any is timed."""
    folder = run.folder()
    for part in ("X", "y", "test"):
        np.save(folder / part, getattr(problem, part))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        workers = [
            stack.enter_context(closing(_Worker(side, folder, method, warm))) for side in sides
        ]
        for worker in workers:
            worker.attempt(worker.read)
        for _ in range(run.turns(turns)):
            for worker in workers:
                if worker.wants_turn:
                    worker.attempt(worker.take_turn, problem, score)
        return [worker.turns for worker in workers]


def merged(turns, pick=min):
    """Reduce several runs to one figure for each unit, or return the first failure among them."""
    if failures := [turn for turn in turns if "error" in turn]:
        return failures[0]
    return {unit: float(pick([turn[unit] for turn in turns])) for unit in turns[0]}


class _Worker:
    def __init__(self, side, folder, method, warm):
        self.turns, self._folder = [], folder
        # Our first turn may load a kernel that the warm-up was too small to need.
        self._min_turns = 2 if side.environment == environments.OURS else 1
        python = environments.interpreter(side.environment)
        arguments = [side.estimator, method, folder, "warm" if warm else "cold"]
        self._process = subprocess.Popen(
            [python, "-W", "ignore", "-m", "benchmarks.peers.worker", *arguments],
            env=environments.variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    @property
    def wants_turn(self):
        if any("error" in turn for turn in self.turns):
            return False
        spent = sum(turn["fit"] + turn["predict"] for turn in self.turns)
        return len(self.turns) < self._min_turns or spent < _ENOUGH_SECONDS

    def attempt(self, step, *arguments):
        try:
            step(*arguments)
        except Exception as error:
            self.turns = [failure(error)]

    def read(self):
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"its process ended with status {self._process.wait()}")
        if "error" in (answer := json.loads(line)):
            raise RuntimeError(answer["error"])
        return answer

    def take_turn(self, problem, score):
        time.sleep(_PAUSE_SECONDS)
        print(file=self._process.stdin, flush=True)
        self.turns.append(self.read() | score(problem, np.load(self._folder / "answers.npy")))

    def close(self):
        environments.end(self._process)
