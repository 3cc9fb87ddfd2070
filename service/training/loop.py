"""From a task and its rows to a measured model: split, choose, fit, measure, refit."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from algorithms import memory
from algorithms.base import Progress, stage
from algorithms.errors import FitError
from service.tables.cells import RowCells
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task
from service.tasks.model import Metrics, Model
from service.tasks.request import SplitRule
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split
from service.training import candidates
from service.training.choice import Choice, choose, contenders
from service.training.trials import Folds, run_trial

# Metrics on the training rows only show the gap to the held-out ones: a sample will do.
_MEASURED_TRAIN_ROWS = 10_000
_PARTS = ("train", "validation", "test", "baseline")
_SIDES = (TRAIN, VALIDATION, TEST)


@dataclass
class Trained:
    model: Model
    candidate: Candidate
    metrics: dict[str, Metrics | None]
    summary: dict[str, Any]
    beats_baseline: bool = True


def train(task: Task[Any], table: Table, progress: Progress) -> Trained:
    """Train what the request asks for. The task collects the warnings."""
    if task.request.dataset is None:
        given = candidates.requested(task)
        model = task.fit(given, table, None, progress)
        return Trained(model, given, dict.fromkeys(_PARTS), model.summary())
    if not task.streams:
        table = table.whole()
    if task.request.algorithm != "auto":
        task.require_room(candidates.searched(task)[0], table)
    table = task.usable(table)
    split = task.split(table)
    choice = _choose(task, table, split, stage(progress, 0, 0.6))
    start = 0.6 if choice.trial else 0.0
    refits = task.request.refit and np.count_nonzero(split.refit) > split.count(TRAIN)
    middle = start + (1 - start) * (0.4 if refits else 1)
    trained = _fit_and_measure(task, choice, table, split, stage(progress, start, middle))
    fitted_on = table.where(split.refit if refits else split.sides == TRAIN)
    # A refit is told what the first fit chose, so only the first can show how, as with an elbow.
    first_summary = trained.model.summary()
    if refits:
        trained.model = task.refit(trained.model, fitted_on, stage(progress, middle, 1))
    model = trained.model
    answer = model.predict(RowCells([model.example()]))
    _require_finite({name: answer.get(name) for name in ("predictions", "probabilities", "scores")})
    model.remember(fitted_on, task.natural_repeats)
    sizes = {_PARTS[side]: split.count(side) for side in _SIDES} | {"served": len(fitted_on)}
    learned = first_summary | model.summary() if refits else first_summary
    trained.summary = learned | trained.summary | choice.summary | {"rows": sizes}
    return trained


def _choose(task: Task[Any], table: Table, split: Split, progress: Progress) -> Choice:
    folds = Folds.of(task, table, split, choosing=False)
    tried = _with_room(task, contenders(task, folds), table)
    if len(tried) == 1:
        if len(folds.rows) < 2:
            return Choice(tried[0])
        trial = run_trial(task, tried[0], folds.tables(), progress)
        if trial.error:
            raise trial.error
        return Choice(tried[0], trial)
    if task.rule is not None:
        return choose(task, tried, Folds.of(task, table, split, choosing=True), progress)
    # With no split, rows are held out only to choose: the winner is fitted on all of them.
    chooser = copy.copy(task)
    chooser.rule = SplitRule(test=0)
    folds = Folds.of(chooser, table, chooser.split(table), choosing=True)
    choice = choose(chooser, tried, folds, progress)
    return Choice(choice.candidate, None, choice.summary)


def _with_room(task: Task[Any], tried: list[Candidate], table: Table) -> list[Candidate]:
    """Of what `auto` would try, that which can be fitted in the job's memory."""
    if task.request.algorithm != "auto":
        return tried
    kept, refusals = [], {}
    for candidate in tried:
        try:
            task.require_room(candidate, table)
            kept.append(candidate)
        except memory.NoRoomError as refusal:
            refusals[candidate.algorithm] = refusal
    if not kept:
        raise next(iter(refusals.values()))
    if refusals:
        task.warnings.append(
            f"Not tried, since all rows at once do not fit the job's memory: {', '.join(refusals)}."
        )
    return kept


def _fit_and_measure(
    task: Task[Any], choice: Choice, table: Table, split: Split, progress: Progress
) -> Trained:
    train, validation, test = (table.where(split.sides == side) for side in _SIDES)
    trial = choice.trial
    if trial and trial.model and trial.rows == len(train):
        model = trial.model
    else:
        trial = trial if trial and trial.folds > 1 else None
        model = task.fit(choice.candidate, train, validation or None, progress)

    scorable = replace(split, sides=np.where(task.scorable(table), split.sides, TEST))
    shown = scorable.thinned(_MEASURED_TRAIN_ROWS / max(scorable.count(TRAIN), 1))
    metrics: dict[str, Metrics | None] = dict.fromkeys(_PARTS)
    metrics["train"] = task.measure(model, train.where(shown[split.sides == TRAIN]))
    _require_finite(metrics["train"] or {})
    if trial:
        metrics["validation"] = trial.validation
    elif validation:
        metrics["validation"] = task.measure(model, validation)
    if test:
        metrics["test"] = task.measure(model, test)
    trained = Trained(model, choice.candidate, metrics, task.review(model, train))

    if held_out := test or validation:
        metrics["baseline"] = baseline = task.baseline(model, train, held_out)
        trained.summary |= task.describe(model, held_out)
        measured = metrics["test"] or metrics["validation"] or {}
        trained.beats_baseline = task.beats(measured, baseline, len(held_out))
        if not trained.beats_baseline:
            task.warnings.append(
                "On the held-out rows the model is no better than its trivial baseline: "
                "try other columns, more rows or another algorithm."
            )
    return trained


def _require_finite(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, float | np.ndarray) and not np.isfinite(value).all():
            raise FitError(
                f"The fit gave no finite {name}: scale the columns, or use a lower "
                "`learning_rate` or a higher `l2`."
            )
