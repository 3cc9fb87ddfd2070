"""Tells bias from variance by measurement, and tries each remedy on the validation rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from algorithms.base import Progress, silent
from algorithms.parallel import parallel_map
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task, as_loss
from service.training import candidates
from service.training.remedies import Remedy, feature_remedies
from service.training.trials import Fold, Folds, Trial, run_trial

_SHARES = (0.1, 0.2, 0.4, 0.7)


@dataclass
class _Bench:
    """Runs trials on the same folds as the diagnosed model."""

    task: Task[Any]
    folds: list[Fold]

    def run(self, tried: list[tuple[Task[Any], Candidate, list[Fold]]]) -> list[Trial]:
        return parallel_map(lambda each: run_trial(*each, silent, on_train=True), tried)

    def point(self, trial: Trial) -> dict[str, Any]:
        metric = self.task.metric
        return {"train": trial.train[metric], "validation": trial.validation[metric]}


def diagnose(task: Task[Any], table: Table, progress: Progress) -> dict[str, Any]:
    """Diagnose the task's one candidate."""
    usable = task.usable(table)
    folds = Folds.of(task, usable, task.split(usable), choosing=True)
    bench, candidate = _Bench(task, folds.tables()), candidates.requested(task)
    current = run_trial(task, candidate, bench.folds, silent, on_train=True)
    if current.error:
        raise current.error
    smaller = bench.run([(task, candidate, folds.tables(share)) for share in _SHARES])
    curve = [trial for trial in [*smaller, current] if not trial.error]
    progress(0.3)

    parameter = task.algorithm_class(candidate.algorithm).flexibility
    values = candidates.usual_space(task, candidate).get(parameter, ())
    variants = [candidates.varied(candidate, {parameter: value}) for value in values]
    sweep = [t for t in bench.run([(task, one, bench.folds) for one in variants]) if not t.error]
    progress(0.6)

    remedies = [*feature_remedies(task, table), *_other_algorithms(task, candidate)]
    trials = bench.run([(remedy.task, remedy.candidate, bench.folds) for remedy in remedies])
    tried = [
        (remedy, trial) for remedy, trial in zip(remedies, trials, strict=True) if not trial.error
    ]
    tried += [(_tuning(task, parameter, trial, current), trial) for trial in sweep]
    tried.sort(key=lambda pair: pair[1].loss(task.metric))
    best_of_kind = {remedy.kind: (remedy, trial) for remedy, trial in reversed(tried)}

    more_rows = _gain_of_doubling(curve, task.metric)
    advice = [
        {
            "kind": remedy.kind,
            "advice": remedy.advice,
            "gain": current.loss(task.metric) - trial.loss(task.metric),
            "request": remedy.request(),
        }
        for remedy, trial in best_of_kind.values()
        if trial.validation != current.validation or remedy.kind == "fewer_features"
    ]
    text = "Get more rows: the gain of twice as many is estimated from the learning curve."
    advice.append({"kind": "more_rows", "advice": text, "gain": more_rows, "request": None})
    trivial = as_loss(task.baseline(current.model, *bench.folds[0]), task.metric) or math.inf
    best = min([current, *(trial for _, trial in tried)], key=lambda t: t.loss(task.metric))
    return {
        "verdict": _verdict(current, best, trivial, more_rows, task.metric),
        "metric": task.metric,
        **bench.point(current),
        "baseline": trivial,
        "learning_curve": [{"rows": trial.rows, **bench.point(trial)} for trial in curve],
        "validation_curve": [
            {"parameter": parameter, "value": t.candidate.params[parameter], **bench.point(t)}
            for t in sweep
        ],
        "remedies": sorted(advice, key=lambda entry: -entry["gain"]),
    }


def _other_algorithms(task: Task[Any], candidate: Candidate) -> list[Remedy]:
    return [
        Remedy("other_algorithm", f"Use {other.algorithm} instead.", task, other)
        for other in task.references()
        if other.algorithm != candidate.algorithm
    ]


def _tuning(task: Task[Any], parameter: str, trial: Trial, current: Trial) -> Remedy:
    """A value that fits the training rows better makes the model more flexible."""
    setting = f"set `{parameter}` to {trial.candidate.params[parameter]}"
    if trial.train_loss < current.train_loss:
        return Remedy("less_regularisation", f"Regularise less: {setting}.", task, trial.candidate)
    return Remedy("more_regularisation", f"Regularise more: {setting}.", task, trial.candidate)


def _gain_of_doubling(curve: list[Trial], metric: str) -> float:
    """Extend the end of the learning curve as a + b/√rows. It closes half the gap at most."""
    last = curve[-3:]
    spans = np.array([trial.rows for trial in last]) ** -0.5
    if not np.ptp(spans):
        return 0.0
    slope = np.polyfit(spans, [trial.loss(metric) for trial in last], 1)[0]
    gap = last[-1].loss(metric) - last[-1].train[metric]
    return max(0.0, float(min(slope * spans[-1] * (1 - 0.5**0.5), gap / 2)))


def _verdict(current: Trial, best: Trial, trivial: float, more_rows: float, metric: str) -> str:
    """Judge against the least loss that anything reached, which stands for the noise floor."""
    fitted, held_out, floor = current.train[metric], current.loss(metric), best.loss(metric)
    assert current.row_losses is not None
    assert best.row_losses is not None
    gains = current.row_losses - best.row_losses
    is_real = gains.mean() > 2 * gains.std() / math.sqrt(len(gains))
    if is_real and held_out - floor > max(0.1 * held_out, 0.02 * trivial):
        return "high_bias" if fitted - floor > held_out - max(fitted, floor) else "high_variance"
    learned_nothing = held_out > 0.95 * trivial
    if held_out - fitted > 0.2 * trivial and (learned_nothing or more_rows > 0.1 * held_out):
        return "high_variance"
    return "high_bias" if learned_nothing else "good_fit"
