"""The multi-label task, which predicts which of several labels apply to a row."""

from itertools import compress
from typing import Any

import numpy as np

from algorithms import catalogue
from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Algorithm
from algorithms.ensembles.multilabel import MultiLabel
from algorithms.metrics.accumulators import MultiLabelAccumulator, label_log_losses
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.roles import Labeller
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.base import Candidate, TrainingContext
from service.tasks.data import PreparedData
from service.tasks.metrics import (
    Metrics,
)
from service.tasks.model import Options
from service.tasks.outputs import Outputs
from service.tasks.tabular.probabilistic import ProbabilityModel, ProbabilityTask
from service.tasks.tabular.thresholds import Scores
from service.tasks.targets import LabelsTarget, Target
from service.tasks.yes_or_no import is_yes_or_no


class MultiLabelModel(ProbabilityModel, tag="multi_label_model"):
    task = "multilabel"

    pipeline: Pipeline[Labeller]
    target: LabelsTarget
    threshold: float = 0.5
    """All labels share one threshold, because rare labels have too few rows to choose their own."""

    def answer(self, X: Matrix, options: Options) -> Outputs:
        labels, probabilities = self.target.classes, self.pipeline.estimator.probabilities(X)
        flags = (probabilities > self.threshold).tolist()
        return {
            "predictions": [list(compress(labels, row)) for row in flags],
            "classes": labels,
            "probabilities": probabilities,
        }

    def accumulate(self, X: Matrix, y: Array, weight: Floats) -> MultiLabelAccumulator:
        probabilities = self.pipeline.estimator.probabilities(X)
        return MultiLabelAccumulator.of(y, probabilities, probabilities > self.threshold, weight)

    def scored(self, table: Table) -> Scores:
        y, probabilities, weight = self.sampled(table, self.pipeline.estimator.probabilities)
        return Scores(y.ravel() == 1, probabilities.ravel(), weight.repeat(y.shape[1]))

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"classes": self.target.classes, "threshold": self.threshold}

    def _explained_outputs(self, outputs: Outputs) -> Ints:
        """Explain each row's likeliest label."""
        return np.asarray(outputs["probabilities"].argmax(1))


class MultiLabelling(ProbabilityTask[MultiLabelModel]):
    name = "multilabel"
    model = MultiLabelModel
    accepts = ProbabilityTask.accepts | {"chain", "threshold"}
    several_targets = True

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        for column in self.targets:
            if not is_yes_or_no(column):
                raise InvalidError(
                    f"Each multi-label target must hold only 0 and 1, but {column.name!r} does not."
                )

    @property
    def target(self) -> list[str]:
        return sorted(column.name for column in self.targets)

    def algorithm_class(self, algorithm: str) -> type[Algorithm]:
        task = self.name if self._is_native(algorithm) else "classification"
        return catalogue.lookup(algorithm, task)

    def build(self, candidate: Candidate) -> Any:
        base = super().build(candidate)
        if self._is_native(candidate.algorithm):
            return base
        return MultiLabel(base=base, chain=self.request.chain, seed=base.seed)

    def _row_losses(self, y: Array, outputs: Floats) -> Floats:
        losses: Floats = label_log_losses(y, outputs).mean(axis=1)
        return losses

    def trivial_metrics(self, data: PreparedData, train: Table, test: Table) -> Metrics:
        """The baseline gives every row each label's share."""
        recent = self._baseline_rows(data, train)
        yeses, total = data.target.weighted_total(recent, lambda y, w: (w @ y, w.sum()))
        shares = (yeses + 0.5) / (total + 1)

        def accumulate(y: Array, weight: Floats) -> MultiLabelAccumulator:
            prior = np.broadcast_to(shares, y.shape)
            return MultiLabelAccumulator.of(y, prior, prior > 0.5, weight)

        return data.target.weighted_total(test, accumulate).metrics()

    def _ranks_well(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """Compare by ROC AUC, since a useful model may still be overconfident."""
        return metrics["roc_auc"] is None or bool(metrics["roc_auc"] > baseline["roc_auc"])

    def _target(self, table: Table) -> Target:
        return LabelsTarget(inputs=list(map(Input.of, self.targets)), classes=self.target)

    def _is_native(self, algorithm: str) -> bool:
        """Say whether the algorithm learns all labels at once, without a classifier for each."""
        return self.name in catalogue.tasks_of(algorithm) and not self.request.chain

    def _find_targets(self) -> list[Column]:
        return sorted(super()._find_targets(), key=lambda column: column.name)
