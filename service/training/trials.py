"""Fits one candidate on each fold and scores it. Test rows never come here."""

import math
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress, stage
from algorithms.errors import FitError
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task, as_loss
from service.tasks.model import Metrics, Model
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split

# Below this many rows, one validation part is too small to choose by.
_CROSS_VALIDATED_ROWS = 3000
# Every trial of a search keeps its rows' losses, so of more rows it keeps a sample.
_COMPARED_ROWS = 200_000


class Fold(NamedTuple):
    train: Table
    validation: Table


@dataclass(frozen=True)
class Folds:
    """The rows that candidates are fitted and scored on."""

    table: Table
    split: Split
    rows: list[Split]

    @classmethod
    def of(cls, task: Task[Any], table: Table, split: Split, *, choosing: bool) -> "Folds":
        """The folds that were asked for; else five if there is a choice to make on few rows."""
        few = len(table) - split.count(TEST) < _CROSS_VALIDATED_ROWS and split.position is not None
        usual = 5 if choosing and few and not split.reserves_test else None
        if count := (task.rule and task.rule.folds) or usual:
            return cls(table, split, split.folds(count))
        return cls(table, split, [split] if split.count(VALIDATION) else [])

    @property
    def train_size(self) -> int:
        return self.rows[0].count(TRAIN)

    def tables(self, share: float = 1) -> list[Fold]:
        """Each fold, with this share of its training rows."""
        where = self.table.where
        return [Fold(where(f.thinned(share)), where(f.sides == VALIDATION)) for f in self.rows]


@dataclass
class Trial:
    candidate: Candidate
    rows: int
    folds: int
    seconds: float = 0.0
    validation: Metrics = field(default_factory=dict)
    train: Metrics = field(default_factory=dict)
    row_losses: Floats | None = None
    train_loss: float = math.nan
    model: Model | None = None
    """Kept when there is one fold, since the winner then needs no second fit."""
    error: Exception | None = None

    def loss(self, metric: str) -> float:
        """Lower is better; infinite where the trial failed or the metric is undefined."""
        loss = as_loss(self.validation, metric)
        return loss if loss is not None and math.isfinite(loss) else math.inf


def run_trial(
    task: Task[Any],
    candidate: Candidate,
    folds: list[Fold],
    progress: Progress,
    *,
    on_train: bool = False,
) -> Trial:
    """Score a candidate, `on_train` rows too. One that cannot be fitted keeps its error."""
    trial, started = Trial(candidate, len(folds[0].train), len(folds)), time.monotonic()
    # Stopping early on a small fold would flatter the algorithms that do so.
    guided = len(folds) == 1 or task.request.threshold is not None
    models = []
    try:
        for number, (train, validation) in enumerate(folds):
            part = stage(progress, number / len(folds), (number + 1) / len(folds))
            part(0)
            models.append(task.fit(candidate, train, validation if guided else None, part))
        trial.validation, trial.row_losses = _score(task, models, [f.validation for f in folds])
        if on_train:
            trial.train, losses = _score(task, models, [fold.train for fold in folds])
            trial.train_loss = math.nan if losses is None else float(losses.mean())
        trial.model = models[0] if len(models) == 1 else None
    except (FitError, InvalidError) as error:
        trial.error = error.with_traceback(None)
    trial.seconds = time.monotonic() - started
    return trial


def _score(
    task: Task[Any], models: list[Model], parts: list[Table]
) -> tuple[Metrics, Floats | None]:
    """The mean of each metric over the folds where it is defined, and all the rows' losses."""
    measured = list(map(task.measure, models, parts))
    compared = [part.sample(_COMPARED_ROWS) for part in parts]
    losses = [part for part in map(task.row_losses, models, compared) if part is not None]
    defined = {name: [m[name] for m in measured if m[name] is not None] for name in measured[0]}
    means = {name: float(np.mean(values)) if values else None for name, values in defined.items()}
    return means if len(measured) > 1 else measured[0], np.concatenate(losses) if losses else None
