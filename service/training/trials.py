"""Fits one candidate on each fold and scores it. Test rows never come here."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from algorithms.base import Progress, silent, stage
from algorithms.ensembles.sizing import row_microseconds, stopping_params
from algorithms.errors import FitError
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Predictions, Task
from service.tasks.data import PreparedData
from service.tasks.metrics import Metric, Metrics
from service.tasks.model import Model
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.supervised import SupervisedTask

# Below this many rows, one validation set is too small to choose by.
_CROSS_VALIDATED_ROWS = 3000
# Every trial of a search keeps its predictions, so of more outputs than this it keeps a sample.
_MAX_KEPT_OUTPUTS = 200_000


class Fold(NamedTuple):
    train: Table
    validation: Table


@dataclass(frozen=True)
class Folds:
    """The rows that candidates are fitted and scored on."""

    data: PreparedData
    splits: list[Split]
    stop_early: bool = False
    """Whether fits stop early on their fold's validation rows even if there are several folds."""

    @classmethod
    def of(cls, data: PreparedData, *, choosing: bool) -> Self:
        """The folds that were asked for, or else five if there is a choice to make on few rows."""
        split = data.split
        few = len(data.table) - split.count(TEST) < _CROSS_VALIDATED_ROWS
        usual = choosing and few and split.position is not None and not split.reserves_test
        if count := (data.rule and data.rule.folds) or 5 * usual:
            return cls(data, split.folds(count))
        return cls(data, [split] if split.count(VALIDATION) else [])

    @property
    def train_size(self) -> int:
        return self.splits[0].count(TRAIN)

    def tables(self, share: float = 1) -> list[Fold]:
        """Each fold, with this share of its training rows."""
        where = self.data.table.where
        return [Fold(where(f.thinned(share)), where(f.sides == VALIDATION)) for f in self.splits]


@dataclass
class Trial:
    """How one candidate did on the folds."""

    candidate: Candidate
    rows: int
    """How many rows the first fold was fitted on."""
    folds: int
    seconds: float = 0.0
    by_fold: list[Metrics] = field(default_factory=list)
    """The metrics on each fold's validation rows."""
    train: Metrics = field(default_factory=dict)
    predictions: list[Predictions] = field(default_factory=list)
    """In a supervised task, the outputs for each fold's validation rows."""
    stops: list[dict[str, int]] = field(default_factory=list)
    """For each fold, the parameters that would make a fit stop where this one did."""
    row_microseconds: float = 0.0
    """The time of one prediction, estimated from the model's size."""
    weight: float = 0.0
    """The candidate's weight in the served ensemble, or 0 if it is not a member."""
    model: Model | None = None
    """The fitted model if there is one fold, since the winner then needs no second fit."""
    error: Exception | None = None

    @classmethod
    def run(
        cls,
        task: Task[Model],
        data: PreparedData,
        candidate: Candidate,
        folds: list[Fold],
        progress: Progress = silent,
        *,
        on_train: bool = False,
        stop_early: bool | None = None,
    ) -> Self:
        """Fit and score a candidate on each fold, and with `on_train` on its training rows too.

        A fit that fails does not raise: the trial keeps the exception in `error`.
        """
        trial, started = cls(candidate, len(folds[0].train), len(folds)), time.monotonic()
        if stop_early is None:
            # Stopping early on a small fold's own validation rows would inflate the scores.
            stop_early = len(folds) == 1
        uses_validation, fitted = stop_early or task.request.threshold is not None, []
        try:
            for number, (train, validation) in enumerate(folds):
                part = stage(progress, number / len(folds), (number + 1) / len(folds))
                part(0)
                model = task.fit(
                    data, candidate, train, validation if uses_validation else None, part
                )
                trial.by_fold.append(task.measure(data, model, validation))
                fitted += [task.measure(data, model, train)] if on_train else []
                if isinstance(task, SupervisedTask) and isinstance(model, FeatureModel):
                    kept = _MAX_KEPT_OUTPUTS // len(data.target.classes or [None])
                    trial.predictions.append(task.predictions(model, validation.sample(kept)))
                    trial.stops.append(stopping_params(model.pipeline.estimator))
                    trial.row_microseconds = row_microseconds(model.pipeline)
            trial.train, trial.model = _mean(fitted), model if len(folds) == 1 else None
        except (FitError, InvalidError) as error:
            trial.error, trial.by_fold = error.with_traceback(None), []
        trial.seconds = time.monotonic() - started
        return trial

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Join one candidate's trials on single folds. It failed if any of them did."""
        error = next((part.error for part in parts if part.error), None)
        return replace(
            parts[0],
            folds=len(parts),
            seconds=sum(part.seconds for part in parts),
            by_fold=[] if error else [part.by_fold[0] for part in parts],
            predictions=[fold for part in parts for fold in part.predictions],
            stops=[fold for part in parts for fold in part.stops],
            row_microseconds=sum(part.row_microseconds for part in parts) / len(parts),
            error=error,
        )

    @property
    def out_of_fold(self) -> Predictions:
        """In a supervised task, each validation row's outputs from a model that did not see it."""
        return Predictions(*map(np.concatenate, zip(*self.predictions, strict=True)))

    @property
    def validation(self) -> Metrics:
        """The mean of each metric over the folds."""
        return _mean(self.by_fold)

    def loss(self, metric: Metric) -> float:
        """The validation metric as a loss, which is infinite if the trial failed."""
        loss = metric.loss(self.validation)
        return loss if loss is not None and math.isfinite(loss) else math.inf

    def ok(self) -> Self:
        """Return this trial if it succeeded, and otherwise raise its error."""
        if self.error:
            raise self.error
        return self


def _mean(measured: list[Metrics]) -> Metrics:
    """The mean of each metric over the folds where it is defined."""
    if len(measured) < 2:
        return measured[0] if measured else {}
    defined = {name: [m[name] for m in measured if m[name] is not None] for name in measured[0]}
    return {name: float(np.mean(values)) if values else None for name, values in defined.items()}
