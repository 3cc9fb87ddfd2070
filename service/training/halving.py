"""Successive halving: all candidates on few rows, then the best of them on more."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from algorithms.base import Progress, silent
from algorithms.errors import FitError
from algorithms.parallel import distribute
from service.tasks.base import Candidate, Task
from service.tasks.metrics import Metric
from service.tasks.model import Model
from service.training.trials import Folds, Trial

# On fewer rows than this, a ranking says little about the ranking on all of them.
_MIN_RUNG_ROWS = 3000
_FINALISTS = 3
# With more candidates than this, no model is kept, to bound memory. The winner is fitted again.
_KEPT_MODELS = 12


class OutOfTimeError(FitError):
    """The time budget ended during this trial."""


@dataclass
class SuccessiveHalving:
    """Runs trials in parallel until `deadline`, on the wall clock that a cluster shares."""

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
            trials = self._rung(candidates, share)
            best = sorted((t for t in trials if not t.error), key=self.loss) or best
            candidates = [trial.candidate for trial in best[: max(_FINALISTS, len(best) // 3)]]
            progress((rung + 1) / len(shares))
        return best

    def rank(self, candidates: list[Candidate], progress: Progress) -> list[Trial]:
        """Like `run`, but raise the first error if no candidate can be fitted."""
        return self.run(candidates, progress) or [self.history[0].ok()]

    def warnings(self) -> list[str]:
        """Say so if the clock, and not the rows, ended some trials."""
        if not (cut := sum(isinstance(trial.error, OutOfTimeError) for trial in self.history)):
            return []
        return [
            f"`search.seconds` ran out before {cut} of {len(self.history)} trials had ended, so "
            "the same request may choose another model next time."
        ]

    def loss(self, trial: Trial) -> float:
        return trial.loss(self.metric)

    def leaderboard(self) -> list[dict[str, Any]]:
        """Each candidate's furthest trial, best first."""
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

    def _rung(self, candidates: list[Candidate], share: float) -> list[Trial]:
        task, data, deadline, folds = (
            self.task,
            self.folds.data,
            self.deadline,
            self.folds.tables(share),
        )
        # Until there is a result, the first candidate may run late.
        exempt = None if any(not trial.error for trial in self.history) else candidates[:1]

        def watch_clock(fraction: float, cost: float | None = None, /) -> None:
            if time.time() > deadline:
                raise OutOfTimeError("The time budget ran out.")

        def attempt(candidate: Candidate) -> Trial:
            trial = Trial.run(
                task, data, candidate, folds, silent if [candidate] == exempt else watch_clock
            )
            if share < 1 or len(candidates) > _KEPT_MODELS:
                trial.model = None
            return trial

        trials = distribute(attempt, candidates)
        self.history += trials
        return trials
