"""Tells bias from variance by measurement, and tries each remedy on the validation rows."""

import math
from typing import Any

import numpy as np

from algorithms.base import Progress
from algorithms.parallel import parallel_map
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Task
from service.tasks.metrics import Metric
from service.tasks.model import Model
from service.tasks.tabular.supervised import SupervisedTask
from service.training import candidates
from service.training.remedies import Remedy, feature_remedies
from service.training.trials import Fold, Folds, Trial

_LEARNING_CURVE_SHARES = (0.1, 0.2, 0.4, 0.7)
# A model whose accuracy or R² reaches this misses no pattern, whatever loss another reaches.
_NEARLY_PERFECT = {"accuracy": 0.995, "r2": 0.9999}


def diagnose(task: SupervisedTask[Any], table: Table, progress: Progress) -> dict[str, Any]:
    """Diagnose the one candidate that the task's request names."""
    data, candidate, metric = task.prepare(table), candidates.requested(task), task.metric
    folds = Folds.of(data, choosing=True)
    tables = folds.tables()

    def run(tried: list[tuple[Task[Model], Candidate, list[Fold]]]) -> list[Trial]:
        return parallel_map(lambda one: Trial.run(one[0], data, *one[1:], on_train=True), tried)

    def point(trial: Trial) -> dict[str, float]:
        return {"train": trial.train[metric.name], "validation": trial.validation[metric.name]}

    current = run([(task, candidate, tables)])[0].ok()
    smaller = run([(task, candidate, folds.tables(share)) for share in _LEARNING_CURVE_SHARES])
    curve = [trial for trial in [*smaller, current] if not trial.error]
    progress(0.3)

    parameter = task.algorithm_class(candidate.algorithm).flexibility or ""
    values = candidates.usual_space(task, candidate).get(parameter, ())
    variants = [candidates.varied(candidate, {parameter: value}) for value in values]
    sweep = [trial for trial in run([(task, one, tables) for one in variants]) if not trial.error]
    progress(0.6)

    remedies = [*feature_remedies(task, data), *_other_algorithms(task, candidate)]
    trials = run([(remedy.task, remedy.candidate, tables) for remedy in remedies])
    tried = [pair for pair in zip(remedies, trials, strict=True) if not pair[1].error]
    tried += [(_tuning(task, parameter, trial, current), trial) for trial in sweep]
    tried.sort(key=lambda pair: pair[1].loss(metric))

    more_rows = _gain_of_doubling(curve, metric)
    trivial = metric.loss(task.trivial_metrics(data, *tables[0])) or math.inf
    best = min([current, *(trial for _, trial in tried)], key=lambda trial: trial.loss(metric))
    return {
        "verdict": _verdict(task, current, best, trivial, more_rows),
        "metric": metric.name,
        **point(current),
        "baseline": trivial,
        "learning_curve": [{"rows": trial.rows, **point(trial)} for trial in curve],
        "validation_curve": [
            {"parameter": parameter, "value": trial.candidate.params[parameter], **point(trial)}
            for trial in sweep
        ],
        "remedies": _advice(tried, current, more_rows, metric),
    }


def _advice(
    tried: list[tuple[Remedy, Trial]], current: Trial, more_rows: float, metric: Metric
) -> list[dict[str, Any]]:
    """The best remedy of each kind, with the largest gain first. `tried` is sorted by loss."""
    best_of_kind = {remedy.kind: (remedy, trial) for remedy, trial in reversed(tried)}
    advice: list[dict[str, Any]] = [
        {
            "kind": remedy.kind,
            "advice": remedy.advice,
            "gain": current.loss(metric) - trial.loss(metric),
            "request": remedy.request(),
        }
        for remedy, trial in best_of_kind.values()
        if trial.validation != current.validation or remedy.kind == "fewer_features"
    ]
    text = "Get more rows: the gain of twice as many is estimated from the learning curve."
    advice.append({"kind": "more_rows", "advice": text, "gain": more_rows, "request": None})
    return sorted(advice, key=lambda entry: -entry["gain"])


def _other_algorithms(task: SupervisedTask[Any], candidate: Candidate) -> list[Remedy]:
    return [
        Remedy("other_algorithm", f"Use {other.algorithm} instead.", task, other)
        for other in task.references()
        if other.algorithm != candidate.algorithm
    ]


def _tuning(task: Task[Model], parameter: str, trial: Trial, current: Trial) -> Remedy:
    """Describe a trial of another value of `parameter` as more or less regularisation.

    It counts as less regularisation if it lowers the loss on the training rows.
    """
    change = f"set `{parameter}` to {trial.candidate.params[parameter]}"
    if trial.train[task.metric.name] < current.train[task.metric.name]:
        return Remedy("less_regularisation", f"Regularise less: {change}.", task, trial.candidate)
    return Remedy("more_regularisation", f"Regularise more: {change}.", task, trial.candidate)


def _gain_of_doubling(curve: list[Trial], metric: Metric) -> float:
    """Estimate how much twice as many rows would lower the validation loss.

    The end of the learning curve is extrapolated as a + b/√rows. The estimate is at most half the
    gap between the training and validation losses.
    """
    last = curve[-3:]
    spans = np.array([trial.rows for trial in last]) ** -0.5
    if not np.ptp(spans):
        return 0.0
    slope = np.polyfit(spans, [trial.loss(metric) for trial in last], 1)[0]
    gap = last[-1].loss(metric) - last[-1].train[metric.name]
    return max(0.0, float(min(slope * spans[-1] * (1 - 0.5**0.5), gap / 2)))


def _verdict(
    task: SupervisedTask[Any], current: Trial, best: Trial, trivial: float, more_rows: float
) -> str:
    """Return `high_bias`, `high_variance` or `good_fit` for the `current` trial.

    The loss of the `best` trial stands for the irreducible error. `trivial` is the baseline's loss,
    and `more_rows` the estimated gain from twice as many rows.
    """
    if any((current.validation.get(name) or 0) >= bar for name, bar in _NEARLY_PERFECT.items()):
        return "good_fit"
    metric = task.metric
    fitted, held_out, floor = current.train[metric.name], current.loss(metric), best.loss(metric)
    gains = task.row_losses(current.out_of_fold) - task.row_losses(best.out_of_fold)
    is_significant = gains.mean() > 2 * gains.std() / math.sqrt(len(gains))
    if is_significant and held_out - floor > max(0.1 * held_out, 0.02 * trivial):
        return "high_bias" if fitted - floor > held_out - max(fitted, floor) else "high_variance"
    learned_nothing = held_out > 0.95 * trivial
    if held_out - fitted > 0.2 * trivial and (learned_nothing or more_rows > 0.1 * held_out):
        return "high_variance"
    return "high_bias" if learned_nothing else "good_fit"
