"""Predicting a number."""

from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats, Matrix
from algorithms.metrics.accumulators import (
    Accumulator,
    QuantileAccumulator,
    RegressionAccumulator,
    pinball_losses,
)
from service.errors import InvalidError
from service.tables.cells import FrameCells
from service.tables.rows.table import Table
from service.tasks.base import Predictions, Report, TrainingContext
from service.tasks.data import PreparedData
from service.tasks.metrics import (
    MAE,
    RMSE,
    Metric,
    Metrics,
)
from service.tasks.model import Options
from service.tasks.outputs import Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.supervised import SupervisedTask
from service.tasks.targets import NumberTarget, Target

_RESIDUAL_BINS = 30
_RESIDUAL_BANDS = 20
_BASELINE_QUANTILE_ROWS = 1_000_000
_PINBALL_LOSS = Metric("pinball_loss", lower_is_better=True)
# A model that is not fitted to the mean is judged by the metric that it does aim at.
_METRIC_OF_LOSS = {"absolute": MAE, "huber": MAE, "quantile": _PINBALL_LOSS}


class RegressionModel(FeatureModel, tag="regression_model"):
    task = "regression"

    target: NumberTarget

    def values(self, X: Matrix) -> Floats:
        """The estimator's predictions for prepared rows, kept to the target's sign."""
        values: Floats = self.pipeline.estimator.values(X)
        if self.target.lowest == 0:
            values = np.maximum(values, 0.0)
        return np.minimum(values, 0.0) if self.target.highest == 0 else values

    def answer(self, X: Matrix, options: Options) -> Outputs:
        return {"predictions": self.values(X)}

    def accumulate(self, X: Matrix, y: Array) -> Accumulator:
        return _accumulate(y, self.values(X), self.params.get("quantile"))

    def partial_fit_rows(self, cells: FrameCells) -> Metrics:
        self.target = self.target.admitting(self.target.encode(cells))
        return super().partial_fit_rows(cells)

    def _explain(self, raw: Matrix, outputs: Outputs) -> Outputs:
        """Shrink the contributions of a prediction held at zero, so that they add up to it."""
        explained = super()._explain(raw, outputs)
        if explained["explained"] == "prediction":
            for row in np.flatnonzero(outputs["predictions"] == 0):
                parts = explained["contributions"][row]
                share = -explained["base"][row] / total if (total := sum(parts.values())) else 1
                parts |= {name: part * share for name, part in parts.items()}
        return explained


class Regression(SupervisedTask[RegressionModel]):
    name = "regression"
    model = RegressionModel
    metrics = (RMSE, MAE, Metric("r2"))
    linear_algorithm = "linear_regression"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        if (target := self.targets[0]).type not in ("integer", "number", "boolean"):
            raise InvalidError(
                f"Regression needs numbers, but the target {target.name!r} is of type "
                f"{target.type}: use a classifier, or upload it with types={target.name}:number."
            )

    @property
    def metric(self) -> Metric:
        return _METRIC_OF_LOSS.get(str(self.request.params.get("loss")), RMSE)

    @property
    def _quantile(self) -> float | None:
        """The quantile that the request asks for, if it asks for one."""
        return float(self.request.params["quantile"]) if self.metric == _PINBALL_LOSS else None

    def measure(self, data: PreparedData, model: RegressionModel, table: Table) -> Metrics:
        """Measure every model, the live one included, at the quantile that is asked for now."""
        total = model.total(table, lambda X, y: _accumulate(y, model.values(X), self._quantile))
        metrics: Metrics = total.metrics()
        return metrics

    def predictions(self, model: RegressionModel, table: Table) -> Predictions:
        return Predictions(*model.sampled(table, model.values))

    def row_losses(self, predictions: Predictions) -> Floats:
        y, predicted = predictions
        if self._quantile:
            return pinball_losses(y, predicted, self._quantile)
        losses: Floats = np.abs(y - predicted) ** (2 if self.metric == RMSE else 1)
        return losses

    def measure_predictions(self, data: PreparedData, predictions: Predictions) -> Metrics:
        return _accumulate(predictions.y, predictions.outputs, self._quantile).metrics()

    def trivial_metrics(self, data: PreparedData, train: Table, test: Table) -> Metrics:
        """The baseline predicts one number for every row: the mean, the median or the quantile."""
        recent, quantile = self._baseline_rows(data, train), self._quantile
        if self.metric == RMSE:
            constant = data.target.total(recent, np.sum) / len(recent)
        else:
            sample = recent.reading(data.target.inputs).sample(_BASELINE_QUANTILE_ROWS)
            y = sample.gather(lambda part: data.target.encode(part.cells()))
            constant = np.quantile(y, quantile or 0.5)
        return data.target.total(test, lambda y: _accumulate(y, constant, quantile)).metrics()

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        # By luck alone, a model of noise rarely removes more than 4/rows of the squared error.
        needed, name = np.sqrt(1 - min(4 / rows, 0.25)), self.metric.name
        return bool(metrics[name] <= baseline[name] * needed)

    def report(self, data: PreparedData, model: RegressionModel) -> Report:
        report = super().report(data, model)
        if data.held_out:
            y, predicted = self.predictions(model, data.held_out)
            report.summary["residuals"] = _residual_summary(predicted, y - predicted)
        return report

    def contradicts(self, metrics: Metrics, reference: Metrics) -> bool:
        return bool(metrics["mae"] > 1.5 * reference["mae"])

    def _target(self, table: Table) -> Target:
        return NumberTarget.of(self.targets[0], len(table))


def _accumulate(y: Floats, predicted: Floats | float, quantile: float | None) -> Accumulator:
    if quantile:
        return QuantileAccumulator.of(y, predicted, quantile)
    return RegressionAccumulator.of(y, predicted)


def _residual_summary(predicted: Floats, residuals: Floats) -> dict[str, Any]:
    """Describe the residuals in aggregate, so that no row can be read from the model."""
    counts, edges = np.histogram(residuals.round(12), _RESIDUAL_BINS)
    band_count = max(1, min(_RESIDUAL_BANDS, len(predicted) // 5))
    bands = np.array_split(np.argsort(predicted), band_count)
    low, middle, high = np.array([np.quantile(residuals[b], [0.1, 0.5, 0.9]) for b in bands]).T
    return {
        "counts": counts.tolist(),
        "edges": edges.tolist(),
        "predicted": [float(predicted[band].mean()) for band in bands],
        "p10": low.tolist(),
        "median": middle.tolist(),
        "p90": high.tolist(),
    }
