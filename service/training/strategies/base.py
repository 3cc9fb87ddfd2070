"""What a strategy is given and what it returns."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

from algorithms.base import Progress
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task
from service.tasks.data import PreparedData
from service.tasks.model import Model
from service.tasks.request import Preprocess, SplitRule
from service.training.halving import SuccessiveHalving
from service.training.trials import Folds, Trial


@dataclass
class Choice:
    """The candidate to serve, and how it was found."""

    candidate: Candidate
    trial: Trial | None = None
    """Its scores on the validation rows or the folds, if it has been tried."""
    summary: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Strategy:
    """Chooses one candidate, without ever seeing the test rows."""

    def __init__(self, task: Task[Model]) -> None:
        self.task, search = task, task.request.search
        goal, name = task.goal, search and search.metric
        self.metric = task.find_metric(name, "search.metric") if name else goal
        """The metric by which the candidates are ranked."""

    def require_room(self, table: Table) -> None:
        """Refuse, before any row is read, a request that the job's memory cannot hold."""

    def probes(self) -> list[Candidate]:
        """Return a few representative candidates, with which `trend.decide` tests a feature."""
        raise NotImplementedError

    def choose(self, data: PreparedData, preprocess: Preprocess, progress: Progress) -> Choice:
        """Choose among candidates whose features are prepared as `preprocess` says."""
        raise NotImplementedError

    def _try(self, data: PreparedData, candidate: Candidate, progress: Progress) -> Choice:
        """Take the only candidate, and cross-validate it if the request asks for folds."""
        folds = Folds.of(data, choosing=False)
        if len(folds.splits) < 2:
            return Choice(candidate)
        return Choice(
            candidate, Trial.run(self.task, data, candidate, folds.tables(), progress).ok()
        )

    def _compare(self, data: PreparedData, tried: list[Candidate], progress: Progress) -> Choice:
        """Run successive halving over the candidates, and let `_pick` take one."""
        if len(tried) == 1:
            return self._try(data, tried[0], progress)
        if data.rule is None:
            # With `split: null`, rows are held out only to choose. The winner is fitted on all.
            choosing = self.task.resplit(data, SplitRule(test=0))
            return replace(self._compare(choosing, tried, progress), trial=None)
        folds, search = self._folds(data), self.task.request.search
        if not folds.splits:
            warning = "There are no validation rows to choose by, so the first candidate was taken."
            return Choice(tried[0], warnings=[warning])
        deadline = time.time() + ((search and search.seconds) or math.inf)
        halving = SuccessiveHalving(self.task, folds, self.metric, deadline)
        chosen, reason = self._pick(halving, tried, progress)
        summary = {
            "leaderboard": halving.leaderboard(),
            "metric": self.metric.name,
            "folds": len(folds.splits),
            "reason": reason,
        }
        return Choice(chosen.candidate, chosen, summary, halving.warnings())

    def _folds(self, data: PreparedData) -> Folds:
        """The rows that candidates are compared on."""
        return Folds.of(data, choosing=True)

    def _pick(
        self, halving: SuccessiveHalving, tried: list[Candidate], progress: Progress
    ) -> tuple[Trial, str]:
        """The trial to serve, and a sentence that says why."""
        best = halving.rank(tried, progress)[0]
        return best, self._reason(best, best)

    def _reason(self, chosen: Trial, best: Trial, why_simpler: str = "") -> str:
        where = f"over {best.folds} folds" if best.folds > 1 else "on the validation rows"
        fact = f"{best.candidate.algorithm} had the best {self.metric.name} {where}"
        if chosen is best:
            return f"{fact}."
        return f"{fact}, but {chosen.candidate.algorithm} {why_simpler}."
