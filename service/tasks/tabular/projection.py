"""Mapping each row to a short vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from algorithms.arrays import Array, Matrix, dense
from algorithms.metrics.accumulators import Accumulator
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tasks.base import Candidate, TrainingContext
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.feature_task import FeatureTask
from service.tasks.tabular.targets import ClassTarget, require_classes


@dataclass(frozen=True)
class _Errors(Accumulator):
    squares: float
    """The sum of each row's mean squared error."""

    def metrics(self) -> Metrics:
        return {"rmse": (self.squares / self.rows) ** 0.5}


class ProjectionModel(FeatureModel, tag="projection_model"):
    task = "projection"
    options = frozenset({"reconstruct"})

    def answer(self, X: Matrix, options: Options) -> Outputs:
        codes = self.pipeline.estimator.project(X)
        if not options.reconstruct:
            return {"predictions": codes}
        raw = self.pipeline.invert(self.pipeline.estimator.reconstruct(codes))
        return {"predictions": codes, "reconstructions": self.encoder.decode(raw)}

    def accumulate(self, X: Matrix, y: Array) -> Accumulator:
        """The error of the reconstruction, in the scaled features."""
        estimator = self.pipeline.estimator
        errors = dense(X) - estimator.reconstruct(estimator.project(X))
        return _Errors(len(y), len(y) * float(np.mean(np.square(errors), dtype=float)))


class Projection(FeatureTask[ProjectionModel]):
    name = "projection"
    model = ProjectionModel
    metrics = ("rmse",)
    accepts = FeatureTask.accepts | {"target"}

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        for column in self.targets:
            require_classes(column, setting.rows)

    def build(self, candidate: Candidate) -> Any:
        projector = super().build(candidate)
        if projector.traits.needs_classes != bool(self.targets):
            advice = "needs the classes in" if projector.traits.needs_classes else "does not use a"
            raise InvalidError(f"As a projection, {candidate.algorithm} {advice} `target`.")
        return projector

    def shortlist(self, table: Table) -> list[Candidate]:
        return [Candidate("lda" if self.targets else "pca")]

    def usable(self, table: Table) -> Table:
        if self.targets:
            self.coding = ClassTarget.of(table, self.targets[0], None, None)
        return super().usable(table)

    def baseline(self, model: ProjectionModel, train: Table, test: Table) -> Metrics:
        """Every row reconstructed as the mean."""
        cells = len(test) * len(model.pipeline.features)
        return {"rmse": float(np.sqrt(model.scatter(train, test) / cells))}

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        # A projection that separates classes does not try to reconstruct.
        return bool(self.targets) or super().beats(metrics, baseline, rows)
