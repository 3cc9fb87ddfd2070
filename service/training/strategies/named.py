"""The strategies of a request that names its algorithm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from algorithms.base import Progress
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task
from service.tasks.data import PreparedData
from service.tasks.model import Model
from service.tasks.request import Preprocess
from service.training import candidates
from service.training.strategies.base import Choice, Strategy

_MAX_TRIALS = 200


class FixedFit(Strategy):
    """Fits the one candidate that the request describes."""

    def __init__(self, task: Task[Model]) -> None:
        super().__init__(task)
        request = task.request
        for candidate in self._candidates(request.preprocess):
            if not task.learns_online(task.build(candidate)) and request.online:
                raise InvalidError(
                    f"{request.algorithm} cannot learn `online` with these parameters."
                )

    def require_room(self, table: Table) -> None:
        self.task.require_room(self.probes()[0], table)

    def probes(self) -> list[Candidate]:
        tried = self._candidates(self.task.request.preprocess)
        return [tried[len(tried) // 2]]

    def choose(self, data: PreparedData, preprocess: Preprocess, progress: Progress) -> Choice:
        return self._compare(data, self._candidates(preprocess), progress)

    def _candidates(self, preprocess: Preprocess) -> list[Candidate]:
        return [replace(candidates.requested(self.task), preprocess=preprocess)]


class GridSearch(FixedFit):
    """Tries a grid of settings, or a random part of it, and keeps the best."""

    def _candidates(self, preprocess: Preprocess) -> list[Candidate]:
        task, search = self.task, self.task.request.search
        (given,) = super()._candidates(preprocess)
        assert search
        if task.rule is None:
            raise InvalidError("`search` needs validation rows, so `split` cannot be null.")
        usual = candidates.usual_space(task, given)
        free = {name: values for name, values in usual.items() if name not in given.params}
        space: Mapping[str, Sequence[Any]] = search.params or free
        if not space:
            raise InvalidError(f"Say in `search.params` what to vary for {given.algorithm}.")
        return candidates.grid(given, space, search.trials or _MAX_TRIALS, task.request.seed)
