"""The classification task, which predicts one of several classes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.metrics.accumulators import ClassAccumulator, class_log_losses
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.roles import Classifier
from algorithms.rows import Block
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tables.series import is_int64
from service.tasks.base import Candidate, Predictions, Report, TrainingContext
from service.tasks.data import PreparedData, UsableRows
from service.tasks.metrics import CLASS_METRICS, Metric, Metrics
from service.tasks.model import Options
from service.tasks.outputs import Outputs
from service.tasks.request import SplitRule
from service.tasks.splits import TRAIN, VALIDATION, Split
from service.tasks.tabular import thresholds
from service.tasks.tabular.probabilistic import ProbabilityModel, ProbabilityTask
from service.tasks.targets import UNLABELLED, ClassTarget, Target, require_classes
from service.wording import listed

# With fewer rows than this, a class has only a row or two in the test set.
_MIN_MEASURABLE_CLASS_ROWS = 10
_BALANCED_ACCURACY = Metric("balanced_accuracy")


class ClassificationModel(ProbabilityModel, tag="classification_model"):
    task = "classification"

    pipeline: Pipeline[Classifier]
    target: ClassTarget
    priors: Floats | None = None
    """For balanced accuracy over three or more classes, their shares of the training rows. The
    class whose probability is the largest multiple of its share is predicted."""

    def answer(self, X: Matrix, options: Options) -> Outputs:
        probabilities = self.pipeline.estimator.probabilities(X)
        labels = self._labels[self.decide(probabilities)]
        return {
            "predictions": labels.tolist() if labels.dtype.hasobject else labels,
            "classes": self.target.classes,
            "probabilities": probabilities,
        }

    def decide(self, probabilities: Floats) -> Ints:
        """Return the index of each row's predicted class, given its probabilities."""
        return _decide(probabilities, self.target.positive, self.threshold, self.priors)

    def accumulate(self, X: Matrix, y: Array, weight: Floats) -> ClassAccumulator:
        probabilities = self.pipeline.estimator.probabilities(X)
        predicted = self.decide(probabilities)
        return ClassAccumulator.of(y, probabilities, predicted, self.target.positive, weight)

    def scored(self, table: Table) -> thresholds.Scores:
        y, probabilities, weight = self.sampled(table, self.pipeline.estimator.probabilities)
        positive = self.target.positive
        return thresholds.Scores(y == positive, probabilities[:, positive], weight)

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
    accepts = ProbabilityTask.accepts | {"positive", "threshold", "monotone"}
    metrics = (*CLASS_METRICS, _BALANCED_ACCURACY)

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        target = self.targets[0]
        require_classes(target, context.rows)
        if self.request.threshold is not None and target.distinct != 2:
            raise InvalidError(
                f"`threshold` needs two classes, but {target.name!r} has {target.distinct}."
            )
        if self.monotone and target.distinct != 2:
            raise InvalidError(
                f"`monotone` needs two classes, but {target.name!r} has {target.distinct}."
            )
        if target.distinct == len(target.commonest_values):
            ClassTarget.find_positive(target, self.request.positive, target.commonest_values)

    def scorable(self, data: PreparedData) -> Array | bool:
        return not self._uses_unlabelled() or data.target.known(data.table)

    def _row_losses(self, y: Array, outputs: Floats) -> Floats:
        return class_log_losses(y, outputs)

    def measure_predictions(self, data: PreparedData, predictions: Predictions) -> Metrics:
        assert isinstance(data.target, ClassTarget)
        (y, probabilities, weight), positive = predictions, data.target.positive
        threshold, priors = self._balanced_decision_rule(data.target, data.train)
        if self.request.threshold is not None:
            scores = thresholds.Scores(y == positive, probabilities[:, positive], weight)
            threshold = thresholds.choose(self.request.threshold, scores, data.train, None)
        predicted = _decide(probabilities, positive, threshold, priors)
        return ClassAccumulator.of(y, probabilities, predicted, positive, weight).metrics()

    def trivial_metrics(self, data: PreparedData, train: Table, test: Table) -> Metrics:
        """The baseline gives every row the classes' shares, and predicts the commonest."""
        target = data.target
        assert isinstance(target, ClassTarget)
        counts, recent = target.totals(train), target.totals(self._baseline_rows(data, train))
        # Add one pseudo-row, so that a class absent from recent rows has a probability above 0.
        shares = (recent + counts / counts.sum()) / (recent.sum() + 1)

        def accumulate(codes: Ints, weight: Floats) -> ClassAccumulator:
            y, weight = codes[codes != UNLABELLED], weight[codes != UNLABELLED]
            prior = np.broadcast_to(shares, (len(y), len(shares)))
            commonest = np.full(len(y), shares.argmax())
            return ClassAccumulator.of(y, prior, commonest, target.positive, weight)

        return target.weighted_total(test, accumulate).metrics()

    def _ranks_well(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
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
        is_rare = model.target.counts(data.table) < _MIN_MEASURABLE_CLASS_ROWS
        if data.rule and (rare := [classes[at] for at in np.flatnonzero(is_rare)]):
            report.warnings.append(
                f"Classes with under {_MIN_MEASURABLE_CLASS_ROWS} rows are too rare to measure: "
                f"{listed(rare)}."
            )
        return report

    def _choose_threshold(
        self, model: ClassificationModel, train: Table, validation: Table | None
    ) -> None:
        if not model.params.get("class_weight"):
            model.threshold, model.priors = self._balanced_decision_rule(model.target, train)
        super()._choose_threshold(model, train, validation)

    def _balanced_decision_rule(
        self, target: ClassTarget, train: Table
    ) -> tuple[float | None, Floats | None]:
        """The threshold or the priors that give the best balanced accuracy, if that is the goal."""
        if self.goal != _BALANCED_ACCURACY:
            return None, None
        totals = target.totals(train) + 0.5
        if len(totals) == 2:
            return float(totals[target.positive] / totals.sum()), None
        return None, totals / totals.sum()

    def _directions(self, target: Target) -> dict[str, int]:
        """Flip the `monotone` directions if `positive` is the first class.

        An estimator applies them to the probability of the second class.
        """
        assert isinstance(target, ClassTarget)
        sign = -1 if target.positive == 0 else 1
        return {name: sign * direction for name, direction in self.monotone.items()}

    def _target(self, table: Table) -> Target:
        wanted, previous = self.request.positive, self.context.previous_positive
        return ClassTarget.of(table, self.targets[0], wanted, previous)

    def _usable(self, table: Table) -> UsableRows:
        usable = super()._usable(table)
        if not self._uses_unlabelled():
            return usable
        weighed = table.reading(usable.target.columns)
        counts = weighed.gather(lambda part: usable.target.weigh(part.cells()) > 0)
        return UsableRows(table.where(counts), [], usable.target)

    def _strata(self, data: PreparedData) -> Ints:
        return data.target.codes(data.table)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        """Move unlabelled rows to the training set, unless the user reserved them for the test."""
        split = super()._split(data, rule)
        is_movable = (split.sides == VALIDATION) | (not split.reserves_test)
        idle = ~data.target.known(data.table) & is_movable
        return replace(split, sides=np.where(idle, TRAIN, split.sides))

    def _uses_unlabelled(self) -> bool:
        if self.request.algorithm == "auto":
            return False
        estimator = self.build(Candidate(self.request.algorithm, self.request.params))
        return bool(estimator.traits.unlabelled)


def _decide(
    probabilities: Floats, positive: int | None, threshold: float | None, priors: Floats | None
) -> Ints:
    if priors is not None:
        probabilities = probabilities / priors
    if threshold is None or positive is None:
        return np.asarray(probabilities.argmax(1))
    return np.where(probabilities[:, positive] > threshold, positive, 1 - positive)
