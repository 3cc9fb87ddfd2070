"""The default strategy: try the task's shortlist, and keep the simplest of the best."""

import math
import time
from dataclasses import replace

from algorithms import memory
from algorithms.base import Progress, stage
from service.errors import InvalidError
from service.tasks.base import Candidate, Task
from service.tasks.data import PreparedData
from service.tasks.model import Model
from service.tasks.request import Preprocess
from service.tasks.tabular.supervised import SupervisedTask
from service.training import candidates
from service.training.halving import SuccessiveHalving
from service.training.strategies.base import Choice, Strategy
from service.training.trials import Trial

_SEARCH_TRIALS = 30


class Auto(Strategy):
    """Only `search.seconds` limits its time, so a seed gives one model however busy the machine."""

    def __init__(self, task: Task[Model]) -> None:
        super().__init__(task)
        request = task.request
        if request.params or (request.search and request.search.params):
            raise InvalidError("Parameters belong to an `algorithm`: name one, or leave them out.")

    def probes(self) -> list[Candidate]:
        references = self.task.references() if isinstance(self.task, SupervisedTask) else []
        return references[:1] if self.task.request.online else references

    def choose(self, data: PreparedData, preprocess: Preprocess, progress: Progress) -> Choice:
        tried, refusals = [], {}
        for candidate in self.task.shortlist(data):
            try:
                self.task.require_room(candidate, data.table)
                tried.append(replace(candidate, preprocess=preprocess))
            except memory.NoRoomError as refusal:
                refusals[candidate.algorithm] = refusal
        if not tried:
            raise next(iter(refusals.values()))
        choice = self._compare(data, tried, progress)
        if refusals:
            choice.warnings.append(
                "Not tried, since all rows at once do not fit the job's memory: "
                f"{', '.join(refusals)}."
            )
        return choice

    def _pick(
        self, halving: SuccessiveHalving, tried: list[Candidate], progress: Progress
    ) -> tuple[Trial, Trial]:
        trials = halving.rank(tried, stage(progress, 0, 0.6))
        trials = _merged(halving, trials, self._tuned(halving, trials[0], stage(progress, 0.6, 1)))
        trials = _merged(halving, trials, halving.run(self._blends(trials), stage(progress, 1, 1)))
        simplest_first = [*(candidate.algorithm for candidate in tried), "averaging"]
        close = [trial for trial in trials if self._ties(trial, trials[0])]
        return min(close, key=lambda t: simplest_first.index(t.candidate.algorithm)), trials[0]

    def _tuned(self, halving: SuccessiveHalving, leader: Trial, progress: Progress) -> list[Trial]:
        """Try other settings of the leading algorithm."""
        task, search = self.task, self.task.request.search
        count = (search.trials or _SEARCH_TRIALS) if search else task.tuning_trials
        space = candidates.usual_space(task, leader.candidate)
        known = [trial.candidate for trial in halving.history]
        variants = candidates.grid(leader.candidate, space, count, task.request.seed)
        # Half of the time left stays for the average, which usually gains more than tuning does.
        hurried = replace(halving, deadline=(halving.deadline + time.time()) / 2)
        return hurried.run([one for one in variants if one not in known], progress)

    def _blends(self, trials: list[Trial]) -> list[Candidate]:
        """Averages of the best two and the best three algorithms."""
        if not isinstance(self.task, SupervisedTask):
            return []
        best_of_each: dict[str, Candidate] = {}
        for trial in trials:
            best_of_each.setdefault(trial.candidate.algorithm, trial.candidate)
        leaders = list(best_of_each.values())
        blends = [self.task.blend(leaders[:size]) for size in (2, 3) if size <= len(leaders)]
        return [blend for blend in blends if blend]

    def _ties(self, trial: Trial, best: Trial) -> bool:
        """Whether `trial` is within one standard error of the best, compared row by row."""
        task, ours, theirs = self.task, trial.out_of_fold, best.out_of_fold
        if not (isinstance(task, SupervisedTask) and ours and theirs) or self.metric != task.metric:
            return trial.loss(self.metric) == best.loss(self.metric)
        gaps = task.row_losses(ours) - task.row_losses(theirs)
        return bool(gaps.mean() <= gaps.std() / math.sqrt(len(gaps)))


def _merged(halving: SuccessiveHalving, trials: list[Trial], more: list[Trial]) -> list[Trial]:
    """`trials`, and those of `more` that were fitted on as many rows, best first."""
    comparable = [trial for trial in more if trial.rows == trials[0].rows]
    return sorted([*trials, *comparable], key=halving.loss)
