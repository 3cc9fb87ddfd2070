"""Decides whether a date's trend is a feature, by whether it helps on later rows.

A trend lets a model follow growth. Where there is none, it lets the model take the last weeks of
its training rows for the whole future.
"""

from dataclasses import replace

from algorithms.parallel import parallel_map
from service.tasks.base import Candidate
from service.tasks.data import PreparedData
from service.tasks.event_time import date_uses
from service.tasks.request import Preprocess
from service.tasks.tabular.supervised import SupervisedTask
from service.training.strategies.base import Strategy
from service.training.trials import Fold, Folds, Trial
from service.wording import about, listed

_FOLDS = 4
_FOLD_ROWS = 20_000
# The trend must lower the loss by this share over most folds, or by far more on the latest.
_STEADY_GAIN = 0.02
_LATEST_GAIN = 0.2


def decide(strategy: Strategy, data: PreparedData) -> tuple[Preprocess, list[str]]:
    """Return the request's `preprocess` with `trend` decided, and warnings that explain it."""
    task, wanted = strategy.task, strategy.task.request.preprocess
    if not isinstance(task, SupervisedTask) or wanted.trend is not None:
        return wanted, []
    if not data.split.in_time_order or not (dates := date_uses(task.features, trend=False)):
        return wanted, []
    folds = [
        Fold(*(table.sample(_FOLD_ROWS).whole() for table in fold))
        for fold in Folds(data, data.split.folds(_FOLDS)).tables()
    ]
    without, with_trend = (wanted.model_copy(update={"trend": on}) for on in (False, True))

    def best_trial(preprocess: Preprocess) -> Trial:
        def attempt(probe: Candidate) -> Trial:
            return Trial.run(task, data, replace(probe, preprocess=preprocess), folds)

        return min(parallel_map(attempt, strategy.probes()), key=lambda t: t.loss(task.metric))

    if folds and _helps(best_trial(with_trend), best_trial(without), task.metric.name):
        return with_trend, [
            about(dates, f"The trend of {listed(dates)} is an input: it helps on later rows.")
        ]
    return without, [
        about(
            dates,
            f"The trend of {listed(dates)} was left out, since it does not help on later rows. Its "
            'calendar parts are still inputs. To use it, give "preprocess": {"trend": true}.',
        )
    ]


def _helps(with_trend: Trial, without: Trial, loss: str) -> bool:
    if with_trend.error or without.error:
        return not with_trend.error
    ours, theirs = ([fold[loss] for fold in trial.by_fold] for trial in (with_trend, without))
    losing_folds = sum(one >= other for one, other in zip(ours, theirs, strict=True))
    is_steady = losing_folds <= 1 and sum(ours) < (1 - _STEADY_GAIN) * sum(theirs)
    return bool(ours[-1] < (1 if is_steady else 1 - _LATEST_GAIN) * theirs[-1])
