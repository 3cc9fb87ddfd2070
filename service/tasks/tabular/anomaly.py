"""Scoring how strange a row is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.metrics.accumulators import Accumulator, BinaryAccumulator, curves
from algorithms.metrics.threshold_curve import ThresholdCurve
from algorithms.rows import Block
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tasks.base import Candidate, Report, TrainingContext
from service.tasks.data import PreparedData
from service.tasks.metrics import (
    ROC_AUC,
    Metric,
    Metrics,
)
from service.tasks.model import Options
from service.tasks.outputs import SHARED, Declared, Output, Outputs
from service.tasks.request import ThresholdGoal
from service.tasks.tabular import thresholds
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.feature_task import FeatureTask
from service.tasks.targets import AnomalyTarget, ClassTarget, Target

_USUAL_SHARE = ThresholdGoal(share=0.01)
_SCORE_BINS = 40


@dataclass(frozen=True)
class _AnomalyAccumulator(Accumulator):
    flagged: int
    labelled: tuple[BinaryAccumulator, ...]
    """It has one entry if there are labels, and otherwise none."""

    def metrics(self) -> Metrics:
        labelled = self.labelled[0].metrics() if self.labelled else {}
        return {**labelled, "flagged_share": self.flagged / self.rows}


class AnomalyModel(FeatureModel, tag="anomaly_model"):
    task = "anomaly"
    outputs: ClassVar[Declared] = {
        **FeatureModel.outputs,
        "scores": Output("score"),
        "threshold": SHARED,
    }

    target: AnomalyTarget
    threshold: float = 0.0

    def answer(self, X: Matrix, options: Options) -> Outputs:
        scores = self._scores(X)
        return {
            "predictions": scores > self.threshold,
            "scores": scores,
            "threshold": self.threshold,
        }

    def accumulate(self, X: Matrix, y: Array, weight: Floats) -> Accumulator:
        return self.accumulate_scores(y, self._scores(X))

    def accumulate_scores(self, y: Array, scores: Floats) -> Accumulator:
        flagged = scores > self.threshold
        labelled = (BinaryAccumulator.of(y == 1, scores, flagged),) if self.target.inputs else ()
        return _AnomalyAccumulator(len(y), int(np.count_nonzero(flagged)), labelled)

    def scored(self, table: Table) -> thresholds.Scores:
        """Whether each row is labelled as an anomaly, and its score."""
        y, scores, weight = self.sampled(table, self._scores)
        return thresholds.Scores(y == 1, scores, weight)

    def learnable(self, block: Block) -> Block:
        return block.take(np.flatnonzero(block.y == 0))

    def summary(self) -> dict[str, Any]:
        positive = {"positive": self.target.anomalous} if self.target.inputs else {}
        return super().summary() | positive | {"threshold": self.threshold}

    def _scores(self, X: Matrix) -> Floats:
        return np.asarray(self.pipeline.estimator.scores(X), float)


class AnomalyDetection(FeatureTask[AnomalyModel]):
    """Learns from the normal rows. Labels, if there are any, choose the threshold and measure."""

    name = "anomaly"
    model = AnomalyModel
    metrics = tuple(map(Metric, ("average_precision", "roc_auc", "f1", "precision", "recall")))
    accepts = FeatureTask.accepts | {"target", "positive", "threshold"}

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        if not self.targets and thresholds.needs_labels(self.request.threshold):
            raise InvalidError('That `threshold` needs labels in `target`; or use {"share": 0.01}.')
        if self.targets and self.targets[0].distinct > 2 and self.request.positive is None:
            raise InvalidError(
                f"The labels in {self.target!r} have {self.targets[0].distinct:,} values: "
                "name the anomalous one in `positive`."
            )
        if self.request.preprocess.trend:
            raise InvalidError("With `preprocess.trend`, every later row would be an anomaly.")

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        gaussians = [Candidate("gaussian_anomaly", {"covariance": c}) for c in ("diagonal", "full")]
        if not _is_labelled(data.target):
            return gaussians[1:] if self.request.online else [Candidate("isolation_forest")]
        others = map(Candidate, ("pca", "isolation_forest", "autoencoder"))
        return gaussians if self.request.online else [*gaussians, *others]

    def baseline(
        self, data: PreparedData, model: AnomalyModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline flags nothing."""

        def accumulate(y: Array) -> Accumulator:
            return model.accumulate_scores(y, np.full(len(y), model.threshold))

        return data.target.total(test, accumulate).metrics()

    def report(self, data: PreparedData, model: AnomalyModel) -> Report:
        report = Report()
        if self.targets and not _is_labelled(data.target):
            report.warnings.append("No label marks an anomaly; if one does, name it in `positive`.")
        if data.held_out:
            truth, values, _ = model.scored(data.held_out)
            histogram = _histogram(truth, values, model.threshold)
            report.summary = {
                "score_histogram": histogram,
                **curves(ThresholdCurve.of(truth, values)),
            }
            if _is_labelled(data.target) and not truth.any():
                report.warnings.append(
                    "Too few different rows are labelled anomalies to measure by."
                )
        return report

    def comparison_metrics(self, model: AnomalyModel) -> Sequence[Metric]:
        return [ROC_AUC] if _is_labelled(model.target) else []

    def contradicts(self, metrics: Metrics, reference: Metrics) -> bool:
        return bool(metrics["flagged_share"] > 0.5)

    def _target(self, table: Table) -> Target:
        target = AnomalyTarget(inputs=list(map(Input.of, self.targets)))
        for column in self.targets:
            wanted, previous = self.request.positive, self.context.previous_positive
            labels = ClassTarget.of(table, column, wanted, previous)
            target.anomalous = labels.positive_label
        return target

    def _strata(self, data: PreparedData) -> Ints:
        return data.target.codes(data.table)

    def _learnable(self, target: Target, table: Table) -> Table:
        return table.where(target.codes(table) == 0)

    def _choose_threshold(
        self, model: AnomalyModel, train: Table, validation: Table | None
    ) -> None:
        # The model is fitted on normal rows only, so the training anomalies are new to it too.
        has_anomalies = any(model.target.codes(part).any() for part in (validation, train) if part)
        usual: thresholds.Wanted = "f1" if has_anomalies else _USUAL_SHARE
        wanted = usual if self.request.threshold is None else self.request.threshold
        model.threshold = thresholds.choose(wanted, model, train, validation)

    def _carry_over_threshold(
        self, data: PreparedData, measured: AnomalyModel, refitted: AnomalyModel, table: Table
    ) -> None:
        wanted = self.request.threshold
        if thresholds.needs_labels(wanted) or (wanted is None and _is_labelled(data.target)):
            # A refit moves the scores, so the number itself would not mean the same.
            old = measured.threshold
            refitted.threshold = thresholds.flagging_alike(old, measured, refitted, table)
        else:
            self._choose_threshold(refitted, table, None)


def _is_labelled(target: Target) -> bool:
    return target.positive_label is not None


def _histogram(truth: Array, values: Floats, threshold: float) -> dict[str, list[float]]:
    # The last bin takes the far tail, which would otherwise squeeze all the rest into one.
    top = max(np.quantile(values, 0.99), threshold)
    shown = np.minimum(values, top + (top - values.min()) / 4)
    edges = np.linspace(shown.min(), shown.max(), _SCORE_BINS + 1)
    normal, anomalous = (np.histogram(shown[rows], edges)[0].tolist() for rows in (~truth, truth))
    return {"edges": edges.tolist(), "normal": normal, "anomalous": anomalous}
