"""Runs one training: split the rows, choose a candidate, fit it, measure it and refit it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from algorithms.arrays import Array
from algorithms.base import Progress, stage
from algorithms.errors import FitError
from service.store.cards import CardMetrics
from service.tables.cells import RowCells
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Report, Task
from service.tasks.data import PreparedData
from service.tasks.model import Model
from service.tasks.splits import TEST, TRAIN, VALIDATION
from service.training import trend
from service.training.strategies import strategy_for
from service.training.strategies.base import Choice

# Metrics on the training rows only show the gap to the held-out ones, so a sample will do.
_MEASURED_TRAIN_ROWS = 10_000
# These parameters tell a refit how long to train.
_STOPPING_PARAMS = ("iterations", "stop_after")


@dataclass(frozen=True)
class Trained:
    """The result of a training: its models, their metrics and the rows that they used."""

    task: Task[Model]
    data: PreparedData
    candidate: Candidate
    measured: Model
    """The model that was fitted on the training rows, which `metrics` are about."""
    model: Model
    """The model to serve. It makes the same choices as `measured`, usually on more rows."""
    served_rows: Array
    """The mask of the rows that `model` was fitted on."""
    metrics: CardMetrics
    report: Report
    beats_baseline: bool


def train(task: Task[Model], table: Table, progress: Progress) -> Trained:
    """Train what the request asks for."""
    strategy = strategy_for(task)
    if task.request.dataset is None:
        return _build_from_params(task, table, progress)
    strategy.require_room(table)
    data = task.prepare(table)
    preprocess, trend_warnings = trend.decide(strategy, data)
    choice = strategy.choose(data, preprocess, stage(progress, 0, 0.6))

    served_rows = data.split.refit if task.request.refit else data.split.sides == TRAIN
    refits = np.count_nonzero(served_rows) > len(data.train)
    start = 0.6 if choice.trial else 0.0
    middle = start + (1 - start) * (0.4 if refits else 1)
    measured, metrics = _fit_and_measure(task, data, choice, stage(progress, start, middle))
    served = data.table.where(served_rows)
    model = task.refit(data, measured, served, stage(progress, middle, 1)) if refits else measured
    answer = model.predict(RowCells([model.example()]))
    _require_finite({name: answer.get(name) for name in ("predictions", "probabilities", "scores")})
    task.calibrate(data, measured, model)
    model.remember(served, task.natural_repeats)

    report = task.report(data, measured)
    sides = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
    sizes = {name: data.split.count(side) for name, side in sides.items()} | {"served": len(served)}
    learned = _merged_summary(measured, model)
    report.summary = learned | report.summary | choice.summary | {"rows": sizes}
    warnings = [*task.warnings, *data.warnings, *trend_warnings, *choice.warnings]
    report.warnings = [*warnings, *report.warnings]
    figures, baseline = metrics.held_out, metrics.baseline
    effective_rows = data.target.effective_rows(data.held_out)
    beats = not (figures and baseline) or task.beats(figures, baseline, effective_rows)
    if not beats:
        report.warnings.append(
            "On the held-out rows the model is not clearly better than its trivial baseline: "
            "try other columns, more rows or another algorithm."
        )
    candidate = choice.candidate
    return Trained(task, data, candidate, measured, model, served_rows, metrics, report, beats)


def _build_from_params(task: Task[Model], empty: Table, progress: Progress) -> Trained:
    """Build a model that is fully specified by `params`, with no rows to fit or measure it on."""
    data, request = PreparedData.empty(empty), task.request
    candidate = Candidate(request.algorithm, request.params)
    model = task.fit(data, candidate, empty, None, progress)
    report = Report(model.summary(), list(task.warnings))
    return Trained(
        task, data, candidate, model, model, data.split.refit, CardMetrics(), report, True
    )


def _fit_and_measure(
    task: Task[Model], data: PreparedData, choice: Choice, progress: Progress
) -> tuple[Model, CardMetrics]:
    trial, split = choice.trial, data.split
    if trial and trial.model and trial.rows == len(data.train):
        model = trial.model
    else:
        trial = trial if trial and trial.folds > 1 else None
        model = task.fit(data, choice.candidate, data.train, data.validation or None, progress)

    scorable = replace(split, sides=np.where(task.scorable(data), split.sides, TEST))
    shown = scorable.thinned(_MEASURED_TRAIN_ROWS / max(scorable.count(TRAIN), 1))
    figures = {"train": task.measure(data, model, data.train.where(shown[split.sides == TRAIN]))}
    _require_finite(figures["train"])
    if trial:
        figures["validation"] = trial.validation
    elif data.validation:
        figures["validation"] = task.measure(data, model, data.validation)
    if data.test:
        figures["test"] = task.measure(data, model, data.test)
    if data.held_out:
        figures["baseline"] = task.baseline(data, model, data.train, data.held_out)
    return model, CardMetrics(**figures)


def _merged_summary(measured: Model, served: Model) -> dict[str, Any]:
    """The served model's summary, completed from that of the first fit.

    A refit is told what the first fit chose, so only the first has an elbow curve, or knows why
    the training stopped where it did.
    """
    first = measured.summary()
    if served is measured:
        return first
    has_fixed_stop = any(
        served.params.get(name) != measured.params.get(name) for name in _STOPPING_PARAMS
    )
    stopped = {"stopped": first["stopped"]} if has_fixed_stop and "stopped" in first else {}
    return first | served.summary() | stopped


def _require_finite(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, float | np.ndarray) and not np.isfinite(value).all():
            raise FitError(
                f"The fit gave no finite {name}: scale the columns, or use a lower "
                "`learning_rate` or a higher `l2`."
            )
