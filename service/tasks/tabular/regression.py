"""The regression task, which predicts a number."""

import math
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Matrix
from algorithms.base import silent
from algorithms.ensembles.conformal import ConformalIntervals
from algorithms.metrics.accumulators import Accumulator, LossAccumulator
from algorithms.metrics.regression import RegressionLoss
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.roles import Regressor
from service.errors import InvalidError
from service.tables.cells import Cells, FrameCells, RowCells
from service.tables.matrix.encoder import Encoder
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Predictions, Report, TrainingContext
from service.tasks.data import PreparedData, UsableRows
from service.tasks.forecast.columns import forecast_hint
from service.tasks.metrics import MAE, RMSE, Metric, Metrics
from service.tasks.model import Options
from service.tasks.outputs import Declared, Output, Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.intervals import fit_intervals
from service.tasks.tabular.supervised import SupervisedTask
from service.tasks.targets import NumberTarget, Target

_RESIDUAL_BINS = 30
_RESIDUAL_BANDS = 20
_BASELINE_ROWS = 1_000_000
# The loss of boosting that minimises each metric.
_LOSS_OF_METRIC = {
    "rmse": "squared",
    "mae": "absolute",
    "mape": "percentage",
    "rmsle": "squared_log",
    "poisson_deviance": "poisson",
}
# A model that is not fitted to the mean is judged by the metric that it does aim at.
_METRIC_OF_LOSS = {
    "absolute": "mae",
    "huber": "mae",
    "quantile": "pinball_loss",
    "percentage": "mape",
    "squared_log": "rmsle",
}


class RegressionModel(FeatureModel, tag="regression_model"):
    task = "regression"
    outputs: ClassVar[Declared] = {
        **FeatureModel.outputs,
        "lower": Output("lower"),
        "upper": Output("upper"),
    }
    options: ClassVar[frozenset[str]] = FeatureModel.options | {"interval"}

    pipeline: Pipeline[Regressor]
    target: NumberTarget
    metric: str = "rmse"
    """The metric that judges the model, which is reported beside the usual ones."""
    quantile: float = 0.5
    intervals: ConformalIntervals | None = None

    def values(self, X: Matrix) -> Floats:
        """Predict for prepared rows, clipping at zero if the training targets had one sign."""
        values = self.pipeline.estimator.values(X)
        if self.target.lowest == 0:
            values = np.maximum(values, 0.0)
        return np.minimum(values, 0.0) if self.target.highest == 0 else values

    def table_values(self, table: Table) -> Floats:
        return self.values(self.pipeline.prepare(table.encoded(self.encoder)))

    def answer(self, X: Matrix, options: Options) -> Outputs:
        return {"predictions": self.values(X)}

    def accumulate(self, X: Matrix, y: Array, weight: Floats) -> Accumulator:
        return LossAccumulator.of(self._loss, y, self.values(X), weight)

    def require_options(self, options: Options) -> None:
        super().require_options(options)
        if options.interval:
            self._intervals_for(options.interval)

    def warm(self) -> None:
        super().warm()
        if self.intervals:
            self.predict(RowCells([self.example()]), Options(interval=self.intervals.max_level))

    def check_feedback(self, cells: Cells) -> None:
        _require_defined(self._loss, cells.numbers(self.target.inputs[0]))

    def partial_fit_rows(self, cells: FrameCells) -> Metrics:
        self.target = self.target.admitting(self.target.encode(cells))
        return super().partial_fit_rows(cells)

    @property
    def _loss(self) -> RegressionLoss:
        return RegressionLoss(self.metric, self.quantile)

    def _with_options(self, raw: Matrix, outputs: Outputs, options: Options) -> Outputs:
        if level := options.interval:
            predictions, target = outputs["predictions"], self.target
            half_width = self._intervals_for(level).half_widths(raw, predictions, level)
            outputs["lower"] = np.maximum(predictions - half_width, target.lowest)
            outputs["upper"] = np.minimum(predictions + half_width, target.highest)
        return outputs

    def _intervals_for(self, level: float) -> ConformalIntervals:
        if not self.intervals:
            raise InvalidError(
                "This version has no `interval`: it came from ONNX, release 0.1.0 trained it, or "
                "no rows were held out. To get one, retrain it with a `split` that is not null."
            )
        if level > (most := self.intervals.max_level):
            raise InvalidError(
                f"This version's held-out rows support an `interval` of at most "
                f"{math.floor(most * 1e4) / 1e4}: ask for less."
            )
        return self.intervals

    def _explain(self, raw: Matrix, outputs: Outputs) -> Outputs:
        """Rescale the contributions of a prediction clipped at zero, so they still add up to it."""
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
    other_metrics = ("mape", "rmsle", "poisson_deviance")
    accepts = SupervisedTask.accepts | {"monotone"}
    linear_algorithm = "linear_regression"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        if (target := self.targets[0]).type not in ("integer", "number", "boolean"):
            raise InvalidError(
                f"Regression needs numbers, but the target {target.name!r} is of type "
                f"{target.type}: use a classifier, or upload it with types={target.name}:number."
            )
        if target.type != "boolean" and target.min is not None:
            _require_defined(
                RegressionLoss(self.metric.name), np.array([target.min, target.max], float)
            )

    @property
    def metric(self) -> Metric:
        asked, loss = self.request.metric or "", str(self.request.params.get("loss"))
        name = asked if asked in _LOSS_OF_METRIC else _METRIC_OF_LOSS.get(loss, "rmse")
        return Metric(name)

    @property
    def numeric_loss(self) -> RegressionLoss:
        return RegressionLoss(self.metric.name, float(self.request.params.get("quantile") or 0.5))

    def build(self, candidate: Candidate) -> Any:
        """Fit for the request's `metric`, unless the candidate states a loss of its own."""
        estimator, loss = super().build(candidate), _LOSS_OF_METRIC.get(self.request.metric or "")
        return estimator.with_loss(loss) if loss and "loss" not in candidate.params else estimator

    def calibrate(
        self, data: PreparedData, measured: RegressionModel, served: RegressionModel
    ) -> None:
        def refit(table: Table) -> RegressionModel:
            return self.refit(data, measured, table, silent)

        served.intervals = fit_intervals(data, measured, served, refit, self.request.seed)

    def predictions(self, model: RegressionModel, table: Table) -> Predictions:
        return model.sampled(table, model.values)

    def measure_predictions(self, data: PreparedData, predictions: Predictions) -> Metrics:
        return LossAccumulator.of(self.numeric_loss, *predictions).metrics()

    def trivial_metrics(self, data: PreparedData, train: Table, test: Table) -> Metrics:
        """The baseline predicts for every row the one number that suits the metric best."""
        target, loss = data.target, self.numeric_loss
        recent = self._baseline_rows(data, train).reading(target.columns)
        cells = recent.sample(_BASELINE_ROWS).whole().cells()
        constant = loss.best_constant(target.encode(cells), target.weigh(cells))
        total = target.weighted_total(test, lambda y, w: LossAccumulator.of(loss, y, constant, w))
        return total.metrics()

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        # By luck alone, a model of noise rarely removes more than 4/rows of the squared error.
        needed, name = np.sqrt(1 - min(4 / rows, 0.25)), self.metric.name
        return bool(metrics[name] <= baseline[name] * needed)

    def report(self, data: PreparedData, model: RegressionModel) -> Report:
        report = super().report(data, model)
        if data.held_out:
            y, predicted, _ = self.predictions(model, data.held_out)
            report.summary["residuals"] = _residual_summary(predicted, y - predicted)
        report.warnings += forecast_hint(data.table, self.targets[0])
        return report

    def contradicts(self, metrics: Metrics, reference: Metrics) -> bool:
        return bool(metrics["mae"] > 1.5 * reference["mae"])

    def _target(self, table: Table) -> Target:
        return NumberTarget.of(self.targets[0], len(table))

    def _usable(self, table: Table) -> UsableRows:
        usable = super()._usable(table)
        if self.metric.name in self.other_metrics:
            for part in usable.table.reading(self.targets).map(Table.cells):
                _require_defined(self.numeric_loss, usable.target.encode(part))
        return usable

    def _row_losses(self, y: Array, outputs: Floats) -> Floats:
        return self.numeric_loss.row_losses(y, outputs)

    def _model(self, encoder: Encoder, pipeline: Pipeline, target: Target) -> RegressionModel:
        return self._with_loss(super()._model(encoder, pipeline, target))

    def _comparable(self, data: PreparedData, model: RegressionModel) -> RegressionModel:
        return self._with_loss(super()._comparable(data, model))

    def _with_loss(self, model: RegressionModel) -> RegressionModel:
        model.metric, model.quantile = self.numeric_loss
        return model


def _require_defined(loss: RegressionLoss, y: Floats) -> None:
    for value in y[loss.refuses(y)][:1]:
        instead = "mae" if value < 0 else "mae or rmsle"
        raise InvalidError(
            f"The metric {loss.name} cannot take a target of {value:g}: correct such rows, or "
            f"train with the `metric` {instead}."
        )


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
