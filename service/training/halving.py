"""Successive halving: all candidates on few rows, then the best of them on more."""

import math
import time
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any

from algorithms.base import Progress, silent, stage
from algorithms.errors import FitError
from algorithms.memory import NoRoomError
from algorithms.parallel import distribute_lazily
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task
from service.tasks.metrics import Metric
from service.tasks.model import Model
from service.training.trials import Fold, Folds, Trial

# On fewer rows than this, a ranking says little about the ranking on all of them.
_MIN_RUNG_ROWS = 3000
_FINALISTS = 3
# With more candidates than this, no model is kept, to bound memory. The winner is fitted again.
_MAX_KEPT_MODELS = 12
# A fit on a sample of the training rows is scored on at most this many rows.
_MAX_SCORED_ROWS = 30_000
_MAX_IN_MEMORY_ROWS = 500_000


class OutOfTimeError(FitError):
    """The time budget ended during this trial."""


@dataclass
class SuccessiveHalving:
    """Compares candidates in rungs, each of which fits a third as many on three times the rows.

    `deadline` is a wall-clock time, so that it means the same on every machine of a cluster.
    """

    task: Task[Model]
    folds: Folds
    metric: Metric
    deadline: float = math.inf
    history: list[Trial] = field(default_factory=list)

    def run(self, candidates: list[Candidate], progress: Progress) -> list[Trial]:
        """The trials of the last rung that gave any result, best first."""
        shares = self._shares(len(candidates))
        best: list[Trial] = []
        for rung, share in enumerate(shares if candidates else ()):
            part = stage(progress, rung / len(shares), (rung + 1) / len(shares))
            trials = self.try_each(candidates, share, part)
            best = sorted((t for t in trials if not t.error), key=self.loss) or best
            candidates = [trial.candidate for trial in best[: max(_FINALISTS, len(best) // 3)]]
        return best

    def rank(self, candidates: list[Candidate], progress: Progress) -> list[Trial]:
        """Like `run`, but raise the first error if no candidate can be fitted."""
        return self.run(candidates, progress) or [self.history[0].ok()]

    def try_each(
        self, candidates: list[Candidate], share: float, progress: Progress
    ) -> list[Trial]:
        """Fit every candidate on this share of each fold's training rows, all in parallel."""
        task, data, deadline = self.task, self.folds.data, self.deadline
        folds = self.folds.tables(share)
        if share < 1:
            folds = [
                Fold(_load_if_small(train), _load_if_small(rest.sample(_MAX_SCORED_ROWS)))
                for train, rest in folds
            ]
        stop_early = self.folds.stop_early or len(folds) == 1
        keeps_models = share == 1 and len(folds) == 1 and len(candidates) <= _MAX_KEPT_MODELS
        # Until some trial has succeeded, the first candidate may run past the deadline.
        exempt = None if any(not trial.error for trial in self.history) else candidates[:1]

        def watch_clock(fraction: float, cost: float | None = None, /) -> None:
            if time.time() > deadline:
                raise OutOfTimeError("The time budget ran out.")

        def attempt(job: tuple[Candidate, int]) -> Trial:
            candidate, fold = job
            watch = silent if [candidate] == exempt else watch_clock
            trial = Trial.run(task, data, candidate, [folds[fold]], watch, stop_early=stop_early)
            return trial if keeps_models else replace(trial, model=None)

        parts = distribute_lazily(attempt, list(product(candidates, range(len(folds)))))
        trials = []
        for done in range(1, len(candidates) + 1):
            trials.append(Trial.joined(list(islice(parts, len(folds)))))
            progress(done / len(candidates))
        self.history += trials
        return trials

    def warnings(self) -> list[str]:
        """Return a warning if the deadline cut any trials short."""
        if not (cut := sum(isinstance(trial.error, OutOfTimeError) for trial in self.history)):
            return []
        return [
            f"`search.seconds` ran out before {cut} of {len(self.history)} trials had ended, so "
            "the same request may choose another model next time."
        ]

    def loss(self, trial: Trial) -> float:
        return trial.loss(self.metric)

    def leaderboard(self) -> list[dict[str, Any]]:
        """List each candidate's trial from the last rung that it completed, best first."""
        furthest: dict[str, Trial] = {}
        for trial in self.history:
            if not trial.error or repr(trial.candidate) not in furthest:
                furthest[repr(trial.candidate)] = trial
        ranked = sorted(furthest.values(), key=lambda t: (bool(t.error), -t.rows, self.loss(t)))
        return [
            {
                **trial.candidate.as_request(),
                "score": trial.validation.get(self.metric.name),
                "rows": trial.rows,
                "seconds": round(trial.seconds, 3),
                **({"weight": round(trial.weight, 4)} if trial.weight else {}),
                **({"error": str(trial.error)} if trial.error else {}),
            }
            for trial in ranked
        ]

    def _shares(self, count: int) -> list[float]:
        shares = [1.0]
        while self.folds.data.split.position is not None and count > _FINALISTS:
            if shares[0] / 3 * self.folds.train_size < _MIN_RUNG_ROWS:
                break
            shares.insert(0, shares[0] / 3)
            count //= 3
        return shares


def _load_if_small(table: Table) -> Table:
    """Load a small sample of a streamed table, which each pass would otherwise read in full."""
    try:
        return table.whole() if len(table) <= _MAX_IN_MEMORY_ROWS else table
    except NoRoomError:
        return table
