"""Predicting which of several labels apply."""

from itertools import compress
from typing import Any

import numpy as np

from algorithms import catalogue
from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.ensembles.multilabel import MultiLabel
from algorithms.metrics.accumulators import MultiLabelAccumulator, label_log_losses
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.base import Candidate, TrainingContext
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.tabular import thresholds
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.supervised import SupervisedTask
from service.tasks.tabular.targets import LabelsTarget
from service.tasks.yes_or_no import is_yes_or_no


class MultiLabelModel(FeatureModel, tag="multi_label_model"):
    task = "multilabel"
    shared_outputs = FeatureModel.shared_outputs | {"classes"}

    target: LabelsTarget
    threshold: float = 0.5
    """One for all labels: the rare ones have too few rows to choose their own."""

    def answer(self, X: Matrix, options: Options) -> Outputs:
        labels, probabilities = self.target.classes, self.pipeline.estimator.probabilities(X)
        flags = (probabilities > self.threshold).tolist()
        return {
            "predictions": [list(compress(labels, row)) for row in flags],
            "classes": labels,
            "probabilities": probabilities,
        }

    def accumulate(self, X: Matrix, y: Array) -> MultiLabelAccumulator:
        chances = self.pipeline.estimator.probabilities(X)
        return MultiLabelAccumulator.of(y, chances, chances > self.threshold)

    def chances(self, table: Table) -> tuple[Ints, Floats]:
        """The labels of the labelled rows, and their probabilities."""
        return self.sampled(table, self.pipeline.estimator.probabilities)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"classes": self.target.classes, "threshold": self.threshold}

    def _explained_outputs(self, outputs: Outputs) -> Ints:
        """Each row's likeliest label."""
        return np.asarray(outputs["probabilities"].argmax(1))


class MultiLabelling(SupervisedTask[MultiLabelModel]):
    name = "multilabel"
    model = MultiLabelModel
    metrics = ("log_loss", "accuracy", "precision", "recall", "f1", "roc_auc", "average_precision")
    accepts = SupervisedTask.accepts | {"chain", "threshold"}
    several_targets = True

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        for column in self.targets:
            if not is_yes_or_no(column):
                raise InvalidError(
                    f"Each multi-label target must hold only 0 and 1, but {column.name!r} does not."
                )
        thresholds.require_probability(self.request.threshold)
        self.coding = LabelsTarget(inputs=list(map(Input.of, self.targets)), classes=self.target)

    @property
    def target(self) -> list[str]:
        return sorted(column.name for column in self.targets)

    def algorithm_class(self, algorithm: str) -> Any:
        task = self.name if self._is_native(algorithm) else "classification"
        return catalogue.lookup(algorithm, task)

    def build(self, candidate: Candidate) -> Any:
        base = super().build(candidate)
        if self._is_native(candidate.algorithm):
            return base
        return MultiLabel(base=base, chain=self.request.chain, seed=base.seed)

    def finish(self, model: MultiLabelModel, train: Table, validation: Table | None) -> None:
        if (wanted := self.request.threshold) is None:
            return
        if thresholds.needs_labels(wanted):
            y, chances = model.chances(validation or train)
            model.threshold = thresholds.from_labels(wanted, y.ravel() == 1, chances.ravel())
        else:
            model.threshold = thresholds.from_scores(wanted, model.chances(train)[1].ravel())

    def carry_over(self, measured: MultiLabelModel, model: MultiLabelModel, table: Table) -> None:
        model.threshold = measured.threshold
        if not thresholds.needs_labels(self.request.threshold):
            self.finish(model, table, None)

    def row_losses(self, model: MultiLabelModel, table: Table) -> Floats:
        losses: Floats = label_log_losses(*model.chances(table)).mean(axis=1)
        return losses

    def baseline(self, model: MultiLabelModel, train: Table, test: Table) -> Metrics:
        shares = self.coding.total(train, lambda y: y.sum(axis=0)) / len(train)

        def accumulate(y: Array) -> MultiLabelAccumulator:
            prior = np.broadcast_to(shares, y.shape)
            return MultiLabelAccumulator.of(y, prior, prior > 0.5)

        return self.coding.total(test, accumulate).metrics()

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """By ranking, since a useful model may still be overconfident."""
        return metrics["roc_auc"] is None or bool(metrics["roc_auc"] > baseline["roc_auc"])

    def _is_native(self, algorithm: str) -> bool:
        """Whether it learns all labels at once, and not as one classifier a label."""
        return self.name in catalogue.tasks_of(algorithm) and not self.request.chain

    def _find_targets(self) -> list[Column]:
        return sorted(super()._find_targets(), key=lambda column: column.name)
