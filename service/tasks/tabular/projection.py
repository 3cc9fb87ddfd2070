"""The projection task, which reduces each row to a short vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Matrix, dense
from algorithms.metrics.accumulators import Accumulator
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.roles import Projector
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.base import Candidate, TrainingContext
from service.tasks.data import PreparedData
from service.tasks.metrics import (
    RMSE,
    Metric,
    Metrics,
)
from service.tasks.model import Model, Options
from service.tasks.outputs import Declared, Output, Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.feature_task import FeatureTask
from service.tasks.targets import ClassTarget, Target, require_classes


@dataclass(frozen=True)
class _ReconstructionAccumulator(Accumulator):
    squares: float
    """The sum of each row's mean squared error."""

    def metrics(self) -> Metrics:
        return {"rmse": (self.squares / self.rows) ** 0.5}


class ProjectionModel(FeatureModel, tag="projection_model"):
    task = "projection"
    outputs: ClassVar[Declared] = {**Model.outputs, "reconstructions": Output("reconstruction")}
    options = frozenset({"reconstruct"})

    pipeline: Pipeline[Projector]

    def answer(self, X: Matrix, options: Options) -> Outputs:
        codes = self.pipeline.estimator.project(X)
        if not options.reconstruct:
            return {"predictions": codes}
        raw = self.pipeline.invert(self.pipeline.estimator.reconstruct(codes))
        return {"predictions": codes, "reconstructions": self.encoder.decode(raw)}

    def accumulate(self, X: Matrix, y: Array, weight: Floats) -> Accumulator:
        """The error of the reconstruction, in the scaled features."""
        estimator = self.pipeline.estimator
        errors = dense(X) - estimator.reconstruct(estimator.project(X))
        return _ReconstructionAccumulator(
            len(y), len(y) * float(np.mean(np.square(errors), dtype=float))
        )


class Projection(FeatureTask[ProjectionModel]):
    name = "projection"
    model = ProjectionModel
    metrics = (RMSE,)
    accepts = FeatureTask.accepts | {"target"}

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        for column in self.targets:
            require_classes(column, context.rows)

    def build(self, candidate: Candidate) -> Any:
        projector = super().build(candidate)
        if projector.traits.needs_classes != bool(self.targets):
            advice = "needs the classes in" if projector.traits.needs_classes else "does not use a"
            raise InvalidError(f"As a projection, {candidate.algorithm} {advice} `target`.")
        return projector

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        return [Candidate("lda" if self.targets else "pca")]

    def baseline(
        self, data: PreparedData, model: ProjectionModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline reconstructs every row as the mean."""
        cells = len(test) * len(model.pipeline.features)
        return {"rmse": float(np.sqrt(model.scatter(train, test) / cells))}

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        # A projection that separates classes does not try to reconstruct.
        return bool(self.targets) or super().beats(metrics, baseline, rows)

    def comparison_metrics(self, model: ProjectionModel) -> Sequence[Metric]:
        """Each version scales the rows in its own way, so their errors cannot be compared."""
        return []

    def _target(self, table: Table) -> Target:
        if not self.targets:
            return super()._target(table)
        return ClassTarget.of(table, self.targets[0], None, None)
