"""`auto` where models are not averaged: try the shortlist, and keep the simplest of the best."""

import math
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
    """Compares the task's shortlist, tunes the leader, and keeps the simplest of the best.

    Only `search.seconds` limits its time, so a seed gives the same model however busy the machine
    is.
    """

    def __init__(self, task: Task[Model]) -> None:
        super().__init__(task)
        request = task.request
        if request.params.keys() - task.task_params or (request.search and request.search.params):
            raise InvalidError("Parameters belong to an `algorithm`: name one, or leave them out.")

    def probes(self) -> list[Candidate]:
        references = self.task.references() if isinstance(self.task, SupervisedTask) else []
        return references[:1] if self.task.request.online else references

    def choose(self, data: PreparedData, preprocess: Preprocess, progress: Progress) -> Choice:
        tried, refusals = [], {}
        for candidate in self.task.shortlist(data):
            # A shortlisted candidate's `scale` and `ngrams` apply only if the request sets none.
            own = candidate.preprocess.model_dump(include={"scale", "ngrams"})
            own = {name: own[name] for name in own if getattr(preprocess, name) is None}
            candidate = replace(candidate, preprocess=preprocess.model_copy(update=own))
            try:
                self.task.require_room(candidate, data.table)
                tried += [] if candidate in tried else [candidate]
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
    ) -> tuple[Trial, str]:
        trials = halving.rank(tried, stage(progress, 0, 0.6))
        tuned = halving.run(self._variants(halving, trials[0]), stage(progress, 0.6, 1))
        trials += [trial for trial in tuned if trial.rows == trials[0].rows]
        trials.sort(key=halving.loss)
        simplest_first = [candidate.algorithm for candidate in tried]
        close = [trial for trial in trials if self._ties(trial, trials[0])]
        chosen = min(close, key=lambda trial: simplest_first.index(trial.candidate.algorithm))
        simpler = "is simpler and within one standard error of it"
        return chosen, self._reason(chosen, trials[0], simpler)

    def _variants(self, halving: SuccessiveHalving, leader: Trial) -> list[Candidate]:
        """Other settings of the leading algorithm, which have not been tried yet."""
        task, search = self.task, self.task.request.search
        count = (search.trials or _SEARCH_TRIALS) if search else task.tuning_trials
        space = candidates.usual_space(task, leader.candidate)
        known = [trial.candidate for trial in halving.history]
        variants = candidates.grid(leader.candidate, space, count, task.request.seed)
        return [variant for variant in variants if variant not in known]

    def _ties(self, trial: Trial, best: Trial) -> bool:
        """Whether `trial` is within one standard error of the best, compared row by row."""
        task = self.task
        if not isinstance(task, SupervisedTask) or self.metric != task.metric:
            return trial.loss(self.metric) == best.loss(self.metric)
        gaps = task.row_losses(trial.out_of_fold) - task.row_losses(best.out_of_fold)
        return bool(gaps.mean() <= gaps.std() / math.sqrt(len(gaps)))
