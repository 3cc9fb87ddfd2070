"""Predicting one of several classes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.metrics.accumulators import ClassAccumulator, class_log_losses
from algorithms.rows import Block
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tables.series import is_int64
from service.tasks.base import Candidate, Predictions, Report, TrainingContext
from service.tasks.data import PreparedData, UsableRows
from service.tasks.metrics import (
    Metrics,
)
from service.tasks.model import Options
from service.tasks.outputs import Outputs
from service.tasks.request import SplitRule
from service.tasks.splits import TRAIN, VALIDATION, Split
from service.tasks.tabular import thresholds
from service.tasks.tabular.probabilistic import ProbabilityModel, ProbabilityTask
from service.tasks.targets import UNLABELLED, ClassTarget, Target, require_classes
from service.wording import listed

# With fewer rows than this, a class has no more than a row or two on the test side.
_MEASURABLE_CLASS = 10


class ClassificationModel(ProbabilityModel, tag="classification_model"):
    task = "classification"

    target: ClassTarget

    def answer(self, X: Matrix, options: Options) -> Outputs:
        probabilities = self.pipeline.estimator.probabilities(X)
        labels = self._labels[self.decide(probabilities)]
        return {
            "predictions": labels.tolist() if labels.dtype.hasobject else labels,
            "classes": self.target.classes,
            "probabilities": probabilities,
        }

    def decide(self, probabilities: Floats) -> Ints:
        """The code of each row's class."""
        return _decide(probabilities, self.target.positive, self.threshold)

    def accumulate(self, X: Matrix, y: Array) -> ClassAccumulator:
        probabilities = self.pipeline.estimator.probabilities(X)
        predicted = self.decide(probabilities)
        return ClassAccumulator.of(y, probabilities, predicted, self.target.positive)

    def scored(self, table: Table) -> tuple[Array, Floats]:
        y, probabilities = self.sampled(table, self.pipeline.estimator.probabilities)
        return y == self.target.positive, probabilities[:, self.target.positive]

    def learnable(self, block: Block) -> Block:
        return block.take(np.flatnonzero(block.y != UNLABELLED))

    def summary(self) -> dict[str, Any]:
        classes, positive = self.target.classes, self.target.positive
        summary = super().summary() | {"classes": classes}
        if positive is not None:
            summary["positive"] = classes[positive]
        if positive is not None and len(classes) == 2:
            summary["threshold"] = 0.5 if self.threshold is None else self.threshold
        return summary

    @cached_property
    def _labels(self) -> Array:
        """Whole numbers stay in an array, which a table or a tensor takes without a copy."""
        classes = self.target.classes
        whole = all(type(label) is int and is_int64(label) for label in classes)
        return np.array(classes, np.int64 if whole else object)

    def _explained_outputs(self, outputs: Outputs) -> Ints:
        """Explain the positive one of two classes, and otherwise each row's predicted class."""
        codes = self.decide(outputs["probabilities"])
        return np.full_like(codes, self.target.positive) if len(self._labels) == 2 else codes


class Classification(ProbabilityTask[ClassificationModel]):
    name = "classification"
    model = ClassificationModel
    accepts = ProbabilityTask.accepts | {"positive", "threshold"}

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        target = self.targets[0]
        require_classes(target, context.rows)
        if self.request.threshold is not None and target.distinct != 2:
            raise InvalidError(
                f"`threshold` needs two classes, but {target.name!r} has {target.distinct}."
            )
        if target.distinct == len(target.commonest_values):
            ClassTarget.find_positive(target, self.request.positive, target.commonest_values)

    def scorable(self, data: PreparedData) -> Array | bool:
        return not self._uses_unlabelled() or data.target.known(data.table)

    def row_losses(self, predictions: Predictions) -> Floats:
        return class_log_losses(*predictions)

    def measure_predictions(self, data: PreparedData, predictions: Predictions) -> Metrics:
        assert isinstance(data.target, ClassTarget)
        (y, probabilities), positive, threshold = predictions, data.target.positive, None
        if self.request.threshold is not None:
            scores = thresholds.KnownScores(y == positive, probabilities[:, positive])
            threshold = thresholds.choose(self.request.threshold, scores, data.train, None)
        predicted = _decide(probabilities, positive, threshold)
        return ClassAccumulator.of(y, probabilities, predicted, positive).metrics()

    def trivial_metrics(self, data: PreparedData, train: Table, test: Table) -> Metrics:
        """The baseline gives every row the classes' shares, and predicts the commonest."""
        target = data.target
        assert isinstance(target, ClassTarget)
        counts, recent = target.counts(train), target.counts(self._baseline_rows(data, train))
        # One more row, shared among the classes, keeps a class that is absent lately possible.
        shares = (recent + counts / counts.sum()) / (recent.sum() + 1)

        def accumulate(codes: Ints) -> ClassAccumulator:
            y = codes[codes != UNLABELLED]
            prior = np.broadcast_to(shares, (len(y), len(shares)))
            return ClassAccumulator.of(y, prior, np.full(len(y), shares.argmax()), target.positive)

        return target.total(test, accumulate).metrics()

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """Whether the ranking is two standard errors better than chance."""
        if metrics["roc_auc"] is None:
            return bool(metrics["accuracy"] >= baseline["accuracy"])
        commonest = min(max(baseline["accuracy"], 0.5), 1 - 1 / rows)
        error = np.sqrt(1 / (12 * rows * commonest * (1 - commonest)))
        return bool(metrics["roc_auc"] > 0.5 + min(2 * error, 0.25))

    def report(self, data: PreparedData, model: ClassificationModel) -> Report:
        report, classes = super().report(data, model), model.target.classes
        if data.held_out:
            report.summary |= model.total(data.held_out, model.accumulate).curves()
        if len(classes) == 1:
            report.warnings.append(f"The target has one class, {classes[0]!r}.")
        is_rare = model.target.counts(data.table) < _MEASURABLE_CLASS
        if data.rule and (rare := [classes[at] for at in np.flatnonzero(is_rare)]):
            report.warnings.append(
                f"Classes with under {_MEASURABLE_CLASS} rows are too rare to measure: "
                f"{listed(rare)}."
            )
        return report

    def _target(self, table: Table) -> Target:
        wanted, previous = self.request.positive, self.context.previous_positive
        return ClassTarget.of(table, self.targets[0], wanted, previous)

    def _usable(self, table: Table) -> UsableRows:
        usable = super()._usable(table)
        return UsableRows(table, [], usable.target) if self._uses_unlabelled() else usable

    def _strata(self, data: PreparedData) -> Ints:
        return data.target.codes(data.table)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        """Unlabelled rows can measure nothing, so they all train, unless reserved for the test."""
        split = super()._split(data, rule)
        is_movable = (split.sides == VALIDATION) | (not split.reserves_test)
        idle = ~data.target.known(data.table) & is_movable
        return replace(split, sides=np.where(idle, TRAIN, split.sides))

    def _uses_unlabelled(self) -> bool:
        if self.request.algorithm == "auto":
            return False
        estimator = self.build(Candidate(self.request.algorithm, self.request.params))
        return bool(estimator.traits.unlabelled)


def _decide(probabilities: Floats, positive: int | None, threshold: float | None) -> Ints:
    if threshold is None or positive is None:
        return np.asarray(probabilities.argmax(1))
    return np.where(probabilities[:, positive] > threshold, positive, 1 - positive)
