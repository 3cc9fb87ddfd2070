"""Scoring how strange a row is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.metrics.accumulators import Accumulator, BinaryAccumulator, curves
from algorithms.metrics.threshold_curve import ThresholdCurve
from algorithms.metrics.thresholds import for_share
from algorithms.rows import Block
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tasks.base import Candidate, TrainingContext
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.request import ThresholdGoal
from service.tasks.tabular import thresholds
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.feature_task import FeatureTask
from service.tasks.tabular.targets import AnomalyTarget, ClassTarget

_USUAL_SHARE = ThresholdGoal(share=0.01)
_SCORE_BINS = 40


@dataclass(frozen=True)
class _Alarms(Accumulator):
    flagged: int
    labelled: tuple[BinaryAccumulator, ...]
    """One if there are labels."""

    def metrics(self) -> Metrics:
        labelled = self.labelled[0].metrics() if self.labelled else {}
        return {**labelled, "flagged_share": self.flagged / self.rows}


class AnomalyModel(FeatureModel, tag="anomaly_model"):
    task = "anomaly"
    shared_outputs = FeatureModel.shared_outputs | {"threshold"}

    target: AnomalyTarget
    threshold: float = 0.0

    def answer(self, X: Matrix, options: Options) -> Outputs:
        scores = self._scores(X)
        return {
            "predictions": scores > self.threshold,
            "scores": scores,
            "threshold": self.threshold,
        }

    def accumulate(self, X: Matrix, y: Array) -> Accumulator:
        return self.accumulate_scores(y, self._scores(X))

    def accumulate_scores(self, y: Array, scores: Floats) -> Accumulator:
        flagged = scores > self.threshold
        labelled = (BinaryAccumulator.of(y == 1, scores, flagged),) if self.target.inputs else ()
        return _Alarms(len(y), int(np.count_nonzero(flagged)), labelled)

    def scored(self, table: Table) -> tuple[Array, Floats]:
        """Whether each row is labelled as an anomaly, and its score."""
        y, scores = self.sampled(table, self._scores)
        return y == 1, scores

    def learnable(self, block: Block) -> Block:
        return block.take(np.flatnonzero(block.y == 0))

    def summary(self) -> dict[str, Any]:
        positive = {"positive": self.target.anomalous} if self.target.inputs else {}
        return super().summary() | positive | {"threshold": self.threshold}

    def _scores(self, X: Matrix) -> Floats:
        return np.asarray(self.pipeline.estimator.scores(X), float)


class AnomalyDetection(FeatureTask[AnomalyModel]):
    name = "anomaly"
    model = AnomalyModel
    metrics = ("average_precision", "roc_auc", "f1", "precision", "recall")
    accepts = FeatureTask.accepts | {"target", "positive", "threshold"}
    coding: AnomalyTarget

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        if not self.targets and thresholds.needs_labels(self.request.threshold):
            raise InvalidError('That `threshold` needs labels in `target`; or use {"share": 0.01}.')
        if self.targets and self.targets[0].distinct > 2 and self.request.positive is None:
            raise InvalidError(
                f"The labels in {self.target!r} have {self.targets[0].distinct:,} values: "
                "name the anomalous one in `positive`."
            )
        self.coding = AnomalyTarget(inputs=list(map(Input.of, self.targets)))

    def usable(self, table: Table) -> Table:
        for column in self.targets:
            labels = ClassTarget.of(
                table, column, self.request.positive, self.setting.previous_positive
            )
            if labels.positive is not None:
                self.coding.anomalous = labels.classes[labels.positive]
            else:
                self.warnings.append(
                    "No label marks an anomaly; if one does, name it in `positive`."
                )
        return table

    def strata(self, table: Table) -> Ints:
        return self.coding.codes(table)

    def learnable(self, table: Table) -> Table:
        return table.where(self.coding.codes(table) == 0)

    def shortlist(self, table: Table) -> list[Candidate]:
        gaussians = [Candidate("gaussian_anomaly", {"covariance": c}) for c in ("diagonal", "full")]
        if self.coding.anomalous is None:
            return gaussians[1:] if self.request.online else [Candidate("isolation_forest")]
        others = map(Candidate, ("pca", "isolation_forest", "autoencoder"))
        return gaussians if self.request.online else [*gaussians, *others]

    def finish(self, model: AnomalyModel, train: Table, validation: Table | None) -> None:
        wanted = self._wanted()
        if thresholds.needs_labels(wanted):
            # The model is fitted on normal rows only, so the training anomalies are unseen too.
            usable = validation and self.coding.codes(validation).any()
            truth, scores = model.scored(validation if validation and usable else train)
            if truth.any() or self.request.threshold is not None:
                model.threshold = thresholds.from_labels(wanted, truth, scores)
                return
            wanted = _USUAL_SHARE
        model.threshold = thresholds.from_scores(wanted, model.scored(train)[1])

    def carry_over(self, measured: AnomalyModel, model: AnomalyModel, table: Table) -> None:
        """A refit moves the scores, so the new threshold flags as many rows as the old one."""
        if thresholds.needs_labels(self._wanted()):
            share = np.mean(measured.scored(table)[1] > measured.threshold)
            model.threshold = for_share(model.scored(table)[1], float(share))
        else:
            self.finish(model, table, None)

    def baseline(self, model: AnomalyModel, train: Table, test: Table) -> Metrics:
        """Flags nothing."""

        def accumulate(y: Array) -> Accumulator:
            return model.accumulate_scores(y, np.full(len(y), model.threshold))

        return self.coding.total(test, accumulate).metrics()

    def describe(self, model: AnomalyModel, held_out: Table) -> dict[str, Any]:
        truth, scores = model.scored(held_out)
        if self.coding.anomalous is not None and not truth.any():
            self.warnings.append("Too few different rows are labelled anomalies to measure by.")
        # The last bin takes the far tail, which would otherwise squeeze all the rest into one.
        top = max(np.quantile(scores, 0.99), model.threshold)
        shown = np.minimum(scores, top + (top - scores.min()) / 4)
        edges = np.linspace(shown.min(), shown.max(), _SCORE_BINS + 1)
        normal, anomalous = (
            np.histogram(shown[rows], edges)[0].tolist() for rows in (~truth, truth)
        )
        histogram = {"edges": edges.tolist(), "normal": normal, "anomalous": anomalous}
        return {"score_histogram": histogram, **curves(ThresholdCurve.of(truth, scores))}

    def _wanted(self) -> thresholds.Wanted:
        if self.request.threshold is not None:
            return self.request.threshold
        return _USUAL_SHARE if self.coding.anomalous is None else "f1"
