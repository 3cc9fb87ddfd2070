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
from service.tasks.base import Candidate, TrainingContext
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.splits import TRAIN, VALIDATION, Split
from service.tasks.tabular import thresholds
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.supervised import SupervisedTask
from service.tasks.tabular.targets import UNLABELLED, ClassTarget, require_classes
from service.wording import listed

# With fewer rows than this, a class has no more than a row or two on the test side.
_MEASURABLE_CLASS = 10


class ClassificationModel(FeatureModel, tag="classification_model"):
    task = "classification"
    shared_outputs = FeatureModel.shared_outputs | {"classes"}

    target: ClassTarget
    threshold: float | None = None
    """Of two classes, the positive one wins above this probability. None: the likeliest wins."""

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
        if self.threshold is None or (positive := self.target.positive) is None:
            return np.asarray(probabilities.argmax(1))
        return np.where(probabilities[:, positive] > self.threshold, positive, 1 - positive)

    def accumulate(self, X: Matrix, y: Array) -> ClassAccumulator:
        chances = self.pipeline.estimator.probabilities(X)
        return ClassAccumulator.of(y, chances, self.decide(chances), self.target.positive)

    def chances(self, table: Table) -> tuple[Ints, Floats]:
        """The codes of the labelled rows, and their probabilities."""
        return self.sampled(table, self.pipeline.estimator.probabilities)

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
        """Of two classes the positive one, otherwise each row's predicted class."""
        codes = self.decide(outputs["probabilities"])
        return np.full_like(codes, self.target.positive) if len(self._labels) == 2 else codes


class Classification(SupervisedTask[ClassificationModel]):
    name = "classification"
    model = ClassificationModel
    metrics = ("log_loss", "accuracy", "precision", "recall", "f1", "roc_auc", "average_precision")
    accepts = SupervisedTask.accepts | {"positive", "threshold"}
    coding: ClassTarget

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        target, threshold = self.targets[0], self.request.threshold
        require_classes(target, setting.rows)
        if threshold is not None and target.distinct != 2:
            raise InvalidError(
                f"`threshold` needs two classes, but {target.name!r} has {target.distinct}."
            )
        thresholds.require_probability(threshold)
        if target.distinct == len(target.commonest_values):
            ClassTarget.find_positive(target, self.request.positive, target.commonest_values)

    def usable(self, table: Table) -> Table:
        wanted, previous = self.request.positive, self.setting.previous_positive
        self.coding = ClassTarget.of(table, self.targets[0], wanted, previous)
        self._warn_of_classes(self.coding.counts(table))
        return table if self._uses_unlabelled() and self.coding.classes else super().usable(table)

    def scorable(self, table: Table) -> Array | bool:
        return not self._uses_unlabelled() or self.coding.known(table)

    def strata(self, table: Table) -> Ints:
        return self.coding.codes(table)

    def split(self, table: Table) -> Split:
        split = super().split(table)
        idle = ~self.coding.known(table) & ((split.sides == VALIDATION) | (not split.reserves_test))
        return replace(split, sides=np.where(idle, TRAIN, split.sides))

    def finish(self, model: ClassificationModel, train: Table, validation: Table | None) -> None:
        if (wanted := self.request.threshold) is None or len(self.coding.classes) != 2:
            return
        positive = self.coding.positive
        if thresholds.needs_labels(wanted):
            y, chances = model.chances(validation or train)
            model.threshold = thresholds.from_labels(wanted, y == positive, chances[:, positive])
        else:
            model.threshold = thresholds.from_scores(wanted, model.chances(train)[1][:, positive])

    def carry_over(
        self, measured: ClassificationModel, model: ClassificationModel, table: Table
    ) -> None:
        model.threshold = measured.threshold
        if not thresholds.needs_labels(self.request.threshold):
            self.finish(model, table, None)

    def row_losses(self, model: ClassificationModel, table: Table) -> Floats:
        return class_log_losses(*model.chances(table))

    def baseline(self, model: ClassificationModel, train: Table, test: Table) -> Metrics:
        counts, positive = self.coding.counts(train), self.coding.positive

        def accumulate(codes: Ints) -> ClassAccumulator:
            y = codes[codes != UNLABELLED]
            prior = np.broadcast_to(counts / counts.sum(), (len(y), len(counts)))
            return ClassAccumulator.of(y, prior, np.full(len(y), counts.argmax()), positive)

        return self.coding.total(test, accumulate).metrics()

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """Whether the ranking is two standard errors better than chance."""
        if metrics["roc_auc"] is None:
            return bool(metrics["accuracy"] >= baseline["accuracy"])
        commonest = min(max(baseline["accuracy"], 0.5), 1 - 1 / rows)
        error = np.sqrt(1 / (12 * rows * commonest * (1 - commonest)))
        return bool(metrics["roc_auc"] > 0.5 + min(2 * error, 0.25))

    def describe(self, model: ClassificationModel, held_out: Table) -> dict[str, Any]:
        accumulate: ClassAccumulator = model.total(held_out, model.accumulate)
        return accumulate.curves()

    def _uses_unlabelled(self) -> bool:
        if self.request.algorithm == "auto":
            return False
        estimator = self.build(Candidate(self.request.algorithm, self.request.params))
        return bool(estimator.traits.unlabelled)

    def _warn_of_classes(self, counts: Ints) -> None:
        if len(counts) == 1:
            self.warnings.append(f"The target has one class, {self.coding.classes[0]!r}.")
        rare = [self.coding.classes[at] for at in np.flatnonzero(counts < _MEASURABLE_CLASS)]
        if rare and self.rule:
            self.warnings.append(
                f"Classes with under {_MEASURABLE_CLASS} rows are too rare to measure: "
                f"{listed(rare)}."
            )
