"""`auto` for classification and regression: a weighted average of a cross-validated portfolio.

Every candidate of the task's shortlist is fitted on the same folds. Their out-of-fold predictions
give the weights, the calibration and each member's stopping round. The result is one `averaging`
candidate that states all of these, so fitting it again repeats no choice. It is fitted once on all
rows, since serving every fold's models would multiply the time of a prediction.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats
from algorithms.base import Progress, stage
from algorithms.ensembles.weighting import calibrate, fit_temperature, select_weights
from service.errors import InvalidError
from service.tasks.base import Candidate, Predictions
from service.tasks.data import PreparedData
from service.tasks.metrics import Metric
from service.tasks.splits import VALIDATION, given_sides
from service.tasks.tabular.supervised import SupervisedTask
from service.training.halving import SuccessiveHalving
from service.training.strategies.auto import Auto
from service.training.trials import Folds, Trial

_FOLDS = 5
# Under a split by time only this many of the last folds are used, since earlier ones have too few
# training rows.
_FOLDS_IN_TIME = 3
# This many out-of-fold rows settle the weights, so a larger table uses only some of its folds.
_ENOUGH_VALIDATION_ROWS = 6000
# A candidate is fitted on at most this many cells, over all its folds.
_MAX_FITTED_CELLS = 4_000_000
# A row costs as much as this many more columns, whatever its width.
_ROW_OVERHEAD = 20
# The cost of a fit is counted once more for every this many classes.
_CLASSES_PER_FIT = 10
_MIN_AFFORDABLE_ROWS = 10_000
# A request with a `search` may use this many times the rows and the work.
_SEARCH_EFFORT = 5
# The served model learns from more rows than a fold's, and so can go on a little longer.
_REFIT_ROUNDS_FACTOR = 1.1
# The ensemble may take this many estimated microseconds to predict a row, plus some for each class.
_ROW_BUDGET, _ROW_BUDGET_PER_CLASS = 45, 3
# One model is served in place of the average if its loss is higher by less than this share.
_NEGLIGIBLE_GAIN = 0.002
# In time order, a gain under this share of the loss counts only if it is steady over the folds.
_LASTING_GAIN = 0.05
# A steady gain is at least this many of its standard errors.
_MIN_STANDARD_ERRORS = 2
# Smoothing spreads this many rows' worth of probability over the classes.
_SMOOTHING_ROWS = 0.1


class Portfolio(Auto):
    """Cross-validates the shortlist, and serves a weighted average unless one model is as good.

    Its work depends on the table's size, and on the clock only if `search.seconds` is given.
    """

    task: SupervisedTask[Any]

    def _folds(self, data: PreparedData) -> Folds:
        """Use the validation rows or folds that the user set, or else the last few of five."""
        rule, split = data.rule, data.split
        assert rule
        if rule.folds or (rule.column and VALIDATION in given_sides(data.table, rule.column)):
            return replace(Folds.of(data, choosing=True), stop_early=True)
        if not (splits := split.folds(_FOLDS)):
            return Folds(data, splits)
        rows, validation_rows = Folds(data, splits[-1:]).train_size, splits[-1].count(VALIDATION)
        enough = math.ceil(self._effort * _ENOUGH_VALIDATION_ROWS / validation_rows)
        wanted = _FOLDS_IN_TIME if split.in_time_order else enough
        count = min(wanted, max(1, self._affordable_rows // rows))
        return Folds(data, splits[-count:], stop_early=True)

    def _pick(
        self, halving: SuccessiveHalving, tried: list[Candidate], progress: Progress
    ) -> tuple[Trial, str]:
        folds, middle = halving.folds, 0.3 if self.task.request.search else 1
        share = min(1, self._affordable_rows / folds.train_size)
        trials = halving.try_each(tried, share, stage(progress, 0, middle))
        leader = min(trials, key=halving.loss).ok()
        if self.task.request.search:
            variants = self._variants(halving, leader)
            trials += halving.try_each(variants, share, stage(progress, middle, 1))
        trials = [trial for trial in trials if math.isfinite(halving.loss(trial))] or [leader]

        # Stopping rounds that were found on a sample say little about all the rows.
        finalists = [_with_stopping_rounds(trial) if share == 1 else trial for trial in trials]
        weights = self._weights(folds.data, trials)
        members = [trial for trial, weight in zip(finalists, weights, strict=True) if weight]
        if average := self._average(folds.data, members, weights[weights > 0]):
            halving.history.append(average)
            finalists.append(average)
        best = min(finalists, key=halving.loss)
        if average and self.metric == self.task.metric:
            best = average
        plain = {reference.algorithm for reference in self.task.references()}
        alone = [trial for trial in finalists if trial.candidate.algorithm in plain]
        in_time = folds.data.split.in_time_order
        close = (
            one
            for one in _by_algorithm(alone, halving)
            if self._ties(one, best) or (in_time and _ties_over_periods(one, best, self.metric))
        )
        chosen = next(close, best)
        best = min(chosen, best, key=halving.loss)
        if chosen is average:
            for trial, weight in zip(trials, weights.tolist(), strict=True):
                trial.weight = weight
        simpler = "is simpler and as good, as far as these rows can show"
        return replace(chosen, model=None), self._reason(chosen, best, simpler)

    @property
    def _effort(self) -> int:
        return _SEARCH_EFFORT if self.task.request.search else 1

    @property
    def _affordable_rows(self) -> int:
        """How many training rows a candidate may be fitted on, over all its folds."""
        task = self.task
        classes = task.targets[0].distinct if task.name == "classification" else 0
        cells = (len(task.features) + _ROW_OVERHEAD) * (1 + classes // _CLASSES_PER_FIT)
        return self._effort * max(_MAX_FITTED_CELLS // cells, _MIN_AFFORDABLE_ROWS)

    def _weights(self, data: PreparedData, trials: list[Trial]) -> Floats:
        y, outputs, weight = _stacked([trial.out_of_fold for trial in trials])
        costs = np.array([trial.row_microseconds for trial in trials])
        budget = _ROW_BUDGET + _ROW_BUDGET_PER_CLASS * len(data.target.classes or ())
        # If even the fastest member is slow, as with text, the budget still allows a second.
        budget = max(budget, 2.5 * costs.min())
        return select_weights(y, outputs, costs, budget, weight, self.task.numeric_loss)

    def _average(self, data: PreparedData, members: list[Trial], weights: Floats) -> Trial | None:
        """Score the members' calibrated average, or return None if it cannot be served."""
        by_fold = []
        for predictions in zip(*(member.predictions for member in members), strict=True):
            stacked = _stacked(list(predictions))
            by_fold.append(stacked._replace(outputs=np.tensordot(weights, stacked.outputs, 1)))
        params: dict[str, Any] = {
            "members": [_as_member(member.candidate) for member in members],
            "weights": weights.round(4).tolist(),
        }
        if data.target.classes is not None:
            y, outputs, weight = map(np.concatenate, zip(*by_fold, strict=True))
            smoothing = float(f"{_SMOOTHING_ROWS / len(data.table):.1g}")
            temperature = 1.0
            # In time order, a temperature would only learn how common the classes were lately.
            if not data.split.in_time_order:
                temperature = round(fit_temperature(y, outputs, smoothing, weight), 3)
            params |= {"temperature": temperature, "smoothing": smoothing}
            for fold in by_fold:
                calibrate(fold.outputs, temperature, smoothing)
        scale = self.task.request.preprocess.scale
        preprocess = members[0].candidate.preprocess.model_copy(update={"scale": scale})
        candidate = Candidate("averaging", params, preprocess)
        try:
            self.task.require_room(candidate, data.table)
            metrics = [self.task.measure_predictions(data, fold) for fold in by_fold]
        except (memory.NoRoomError, InvalidError):
            return None
        seconds = sum(member.seconds for member in members)
        return Trial(
            candidate, members[0].rows, len(by_fold), seconds, metrics, predictions=by_fold
        )

    def _ties(self, trial: Trial, best: Trial) -> bool:
        """Whether `best` gains nearly nothing, or no more than fitting its weights would by chance.

        By Akaike's argument, each number that is fitted to n rows lowers their log loss by about
        1/n, and their squared error by the share 2/n, more than it would for new rows.
        """
        if self.metric != self.task.metric:
            return trial.loss(self.metric) <= best.loss(self.metric)
        ours, theirs = (self.task.row_losses(one.out_of_fold) for one in (trial, best))
        params = best.candidate.params
        fitted = len(params.get("weights", ())) + ("temperature" in params)
        chance = fitted / len(ours) * (1 if "temperature" in params else 2 * theirs.mean())
        return bool(ours.mean() - theirs.mean() <= max(_NEGLIGIBLE_GAIN * theirs.mean(), chance))


def _ties_over_periods(trial: Trial, best: Trial, metric: Metric) -> bool:
    """Whether the gain of `best` is small, and varies so much over time that it may not last.

    The rows of one period share its luck, so each fold counts as a single piece of evidence.
    """
    losses = [[metric.loss(fold) for fold in one.by_fold] for one in (trial, best)]
    gaps = np.subtract(*np.array(losses, float))
    if len(gaps) < 2 or gaps.mean() > _LASTING_GAIN * abs(best.loss(metric)):
        return False
    return bool(gaps.mean() <= _MIN_STANDARD_ERRORS * gaps.std(ddof=1) / math.sqrt(len(gaps)))


def _stacked(predictions: list[Predictions]) -> Predictions:
    """Join several members' predictions of the same rows, as members by rows."""
    return predictions[0]._replace(outputs=np.stack([one.outputs for one in predictions]))


def _by_algorithm(trials: list[Trial], halving: SuccessiveHalving) -> list[Trial]:
    """Sort trials by their algorithm's place in the shortlist, and then by loss."""
    order = [trial.candidate.algorithm for trial in trials]
    return sorted(trials, key=lambda t: (order.index(t.candidate.algorithm), halving.loss(t)))


def _with_stopping_rounds(trial: Trial) -> Trial:
    """Return the trial with its stopping rounds fixed a little above the mean of its folds."""
    stops = {
        name: math.ceil(_REFIT_ROUNDS_FACTOR * np.mean([fold[name] for fold in trial.stops]))
        for name in trial.stops[0]
    }
    return replace(trial, candidate=replace(trial.candidate, params=trial.candidate.params | stops))


def _as_member(candidate: Candidate) -> dict[str, Any]:
    scale = {"scale": candidate.preprocess.scale} if candidate.preprocess.scale else {}
    return {"algorithm": candidate.algorithm, "params": candidate.params} | scale
