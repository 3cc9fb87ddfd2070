"""Chooses among candidates: the best of a search, or for `auto` the simplest of the best."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

from algorithms.base import Progress, stage
from service.tasks.base import Candidate, Task
from service.training import candidates
from service.training.race import Race
from service.training.trials import Folds, Trial

_SEARCH_TRIALS = 30


@dataclass
class Choice:
    candidate: Candidate
    trial: Trial | None = None
    summary: dict[str, Any] = field(default_factory=dict)


def contenders(task: Task[Any], folds: Folds) -> list[Candidate]:
    """What the request asks to try, in order of simplicity for `auto`."""
    if task.request.algorithm != "auto":
        return candidates.searched(task)
    shortlist = task.shortlist(folds.table.take(folds.split.train))
    return [replace(candidate, preprocess=task.request.preprocess) for candidate in shortlist]


def choose(task: Task[Any], tried: list[Candidate], folds: Folds, progress: Progress) -> Choice:
    """Race `tried` on the folds."""
    if not folds.rows:
        task.warnings.append("There are no validation rows to choose by, so the first was taken.")
        return Choice(tried[0])
    is_auto = task.request.algorithm == "auto"
    seconds = (task.request.search and task.request.search.seconds) or _budget(task, is_auto)
    race = Race(task, folds, candidates.ranking_metric(task), time.time() + seconds)
    trials = race.run(tried, stage(progress, 0, 0.6 if is_auto else 1))
    if not trials:
        raise next(trial.error for trial in race.history if trial.error)
    if is_auto:
        trials = _improved(race, trials, stage(progress, 0.6, 1))
    best = trials[0]
    order = list(dict.fromkeys([*(one.algorithm for one in tried), best.candidate.algorithm]))
    close = [
        t for t in trials if is_auto and t.candidate.algorithm in order and _ties(race, t, best)
    ]
    chosen = min(close or [best], key=lambda trial: order.index(trial.candidate.algorithm))
    summary = {"leaderboard": race.leaderboard(), "metric": race.metric, "folds": len(folds.rows)}
    return Choice(chosen.candidate, chosen, summary | {"reason": _reason(race, chosen, best)})


def _budget(task: Task[Any], is_auto: bool) -> float:
    """Seldom reached, even while kernels compile, so that a seed gives the same model."""
    cells = task.setting.rows * len(task.setting.columns)
    return min(60 + cells / 50_000, 300) if is_auto else math.inf


def _improved(race: Race, trials: list[Trial], progress: Progress) -> list[Trial]:
    """Also tune the leader, then average the best few algorithms."""
    task, rows, leader = race.task, trials[0].rows, trials[0].candidate
    search = task.request.search
    most = (search.trials or _SEARCH_TRIALS) if search else task.tuning_trials

    def including(more: list[Trial]) -> list[Trial]:
        return sorted([*trials, *(t for t in more if t.rows == rows)], key=race.loss)

    known = [trial.candidate for trial in race.history]
    variants = candidates.grid(
        leader, candidates.usual_space(task, leader), most, task.request.seed
    )
    # Half of what is left stays for the average, which usually gains more than tuning does.
    deadline, race.deadline = race.deadline, (race.deadline + time.time()) / 2
    trials = including(race.run([one for one in variants if one not in known], progress))
    race.deadline = deadline

    best_of_each: dict[str, Candidate] = {}
    for trial in trials:
        best_of_each.setdefault(trial.candidate.algorithm, trial.candidate)
    leaders = list(best_of_each.values())
    blends = [task.blend(leaders[:size]) for size in (2, 3) if size <= len(leaders)]
    return including(race.run([blend for blend in blends if blend], stage(progress, 1, 1)))


def _ties(race: Race, trial: Trial, best: Trial) -> bool:
    """Whether `trial` is within one standard error of the best, compared row by row."""
    if trial.row_losses is None or best.row_losses is None or race.metric != race.task.metric:
        return race.loss(trial) == race.loss(best)
    gaps = trial.row_losses - best.row_losses
    return bool(gaps.mean() <= gaps.std() / math.sqrt(len(gaps)))


def _reason(race: Race, chosen: Trial, best: Trial) -> str:
    count = len(race.folds.rows)
    where = f"over {count} folds" if count > 1 else "on the validation rows"
    name, leader = chosen.candidate.algorithm, best.candidate.algorithm
    if chosen is best:
        return f"{name} had the best {race.metric} {where}."
    return (
        f"{leader} had the best {race.metric} {where}, but {name} is simpler and within one "
        "standard error of it."
    )
