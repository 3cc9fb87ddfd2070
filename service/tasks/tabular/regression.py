"""Predicting a number."""

from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats, Matrix
from algorithms.metrics.accumulators import RegressionAccumulator
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tasks.base import TrainingContext
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.supervised import SupervisedTask
from service.tasks.tabular.targets import NumberTarget

_RESIDUAL_BINS = 30
_RESIDUAL_BANDS = 20


class RegressionModel(FeatureModel, tag="regression_model"):
    task = "regression"

    def answer(self, X: Matrix, options: Options) -> Outputs:
        return {"predictions": self.pipeline.estimator.values(X)}

    def accumulate(self, X: Matrix, y: Array) -> RegressionAccumulator:
        return RegressionAccumulator.of(y, self.pipeline.estimator.values(X))

    def errors(self, table: Table) -> tuple[Floats, Floats]:
        """The predictions, and by how much the truth exceeds them."""
        y, predicted = self.sampled(table, self.pipeline.estimator.values)
        return predicted, y - predicted


class Regression(SupervisedTask[RegressionModel]):
    name = "regression"
    model = RegressionModel
    metrics = ("rmse", "mae", "r2")

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        if (target := self.targets[0]).type not in ("integer", "number", "boolean"):
            raise InvalidError(
                f"Regression needs numbers, but the target {target.name!r} is of type "
                f"{target.type}: use a classifier, or upload it with types={target.name}:number."
            )
        self.coding = NumberTarget(inputs=[Input.of(target)])

    def row_losses(self, model: RegressionModel, table: Table) -> Floats:
        return model.errors(table)[1] ** 2

    def baseline(self, model: RegressionModel, train: Table, test: Table) -> Metrics:
        mean = self.coding.total(train, np.sum) / len(train)
        return self.coding.total(
            test, lambda y: RegressionAccumulator.of(y, np.full(len(y), mean))
        ).metrics()

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        # By luck alone, a model of noise rarely removes more than 4/rows of the squared error.
        needed = np.sqrt(1 - min(4 / rows, 0.25))
        return bool(metrics["rmse"] <= baseline["rmse"] * needed)

    def describe(self, model: RegressionModel, held_out: Table) -> dict[str, Any]:
        """The residuals, in aggregate so that no row can be read from the model."""
        predicted, residuals = model.errors(held_out)
        counts, edges = np.histogram(residuals.round(12), _RESIDUAL_BINS)
        band_count = max(1, min(_RESIDUAL_BANDS, len(predicted) // 5))
        bands = np.array_split(np.argsort(predicted), band_count)
        low, middle, high = np.array([np.quantile(residuals[b], [0.1, 0.5, 0.9]) for b in bands]).T
        return {
            "residuals": {
                "counts": counts.tolist(),
                "edges": edges.tolist(),
                "predicted": [float(predicted[band].mean()) for band in bands],
                "p10": low.tolist(),
                "median": middle.tolist(),
                "p90": high.tolist(),
            }
        }
