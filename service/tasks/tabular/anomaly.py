"""The anomaly detection task, which scores how unusual each row is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.metrics.accumulators import Accumulator, BinaryAccumulator, curves
from algorithms.metrics.threshold_curve import ThresholdCurve
from algorithms.parallel import chunks
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.roles import Detector
from algorithms.rows import Block
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.names import name_matches
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.base import Candidate, Report, TrainingContext
from service.tasks.data import PreparedData
from service.tasks.event_time import date_uses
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

_DEFAULT_FLAGGED_SHARE = ThresholdGoal(share=0.01)
_SCORE_BINS = 40
# The expected values behind `reasons` are dense, so they are computed this many cells at a time.
_EXPECTED_CELLS = 1_000_000
_DEFAULT_DETECTOR = "anomaly_ensemble"
# With fewer rows or with no numbers, the ensemble has little to summarise. Images make it slow.
_MIN_ENSEMBLE_ROWS = 50
_NUMBERS = ("integer", "number")
_HOURS = 24


@dataclass(frozen=True)
class _AnomalyAccumulator(Accumulator):
    flagged: int
    labelled: tuple[BinaryAccumulator, ...]
    """One accumulator of the labelled metrics if there are labels, and otherwise none."""

    def metrics(self) -> Metrics:
        labelled = self.labelled[0].metrics() if self.labelled else {}
        return {**labelled, "flagged_share": self.flagged / self.rows}


class AnomalyModel(FeatureModel, tag="anomaly_model"):
    task = "anomaly"
    outputs: ClassVar[Declared] = {
        **FeatureModel.outputs,
        "scores": Output("score"),
        "threshold": SHARED,
        "reasons": Output("reason"),
    }

    pipeline: Pipeline[Detector]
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

    def _explain(self, raw: Matrix, outputs: Outputs) -> Outputs:
        """Add the column that is most to blame and its expected value, if the detector knows it."""
        explanation = super()._explain(raw, outputs)
        blamed = [max(parts, key=parts.get) for parts in explanation["contributions"]]
        values: list[Any] = []
        for piece in chunks(len(blamed), _EXPECTED_CELLS // raw.shape[1] + 1):
            expected = self.pipeline.estimator.expected(self.pipeline.prepare(raw[piece]))
            if expected is None:
                return explanation
            values += map(self.encoder.describe, blamed[piece], self.pipeline.invert(expected))
        pairs = zip(blamed, values, strict=True)
        return explanation | {"reasons": [{"column": name, "expected": v} for name, v in pairs]}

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

    def build(self, candidate: Candidate) -> Any:
        """Tell the ensemble which columns say when a row happened, since it sees only numbers."""
        detector = super().build(candidate)
        if candidate.algorithm != _DEFAULT_DETECTOR:
            return detector
        dates = date_uses(self.features, trend=False)
        times = [
            column.name for column in self.features if column.name in dates or _is_time(column)
        ]
        return detector.clone(context=tuple(dict.fromkeys([*detector.context, *times])))

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        gaussians = [Candidate("gaussian_anomaly", {"covariance": c}) for c in ("diagonal", "full")]
        if self.request.online:
            return gaussians if _is_labelled(data.target) else gaussians[1:]
        types = {column.type for column in self.features}
        suits = "image" not in types and not types.isdisjoint(_NUMBERS)
        suits &= len(data.train) >= _MIN_ENSEMBLE_ROWS
        names = [_DEFAULT_DETECTOR] * suits + ["isolation_forest"]
        if not _is_labelled(data.target):
            return [Candidate(names[0])]
        return [*gaussians, *map(Candidate, ("pca", *names, "autoencoder"))]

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
        usual: thresholds.Wanted = "f1" if has_anomalies else _DEFAULT_FLAGGED_SHARE
        wanted = usual if self.request.threshold is None else self.request.threshold
        # A detector scores its own training rows too low, so prefer its calibrated threshold.
        share = wanted.share if isinstance(wanted, ThresholdGoal) else None
        known = model.pipeline.estimator.threshold_for(share) if share else None
        if known is None:
            known = thresholds.choose(wanted, model, train, validation)
        model.threshold = known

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


def _is_time(column: Column) -> bool:
    """Whether the column holds dates or times of day, or by its name hours or weekdays."""
    is_named = name_matches(r"\b(hour( of( the)? day)?|weekday|day of( the)? week)$", column.name)
    return column.type in ("datetime", "time") or (is_named and column.distinct <= _HOURS)


def _is_labelled(target: Target) -> bool:
    return target.positive_label is not None


def _histogram(truth: Array, values: Floats, threshold: float) -> dict[str, list[float]]:
    # The last bin takes the far tail, which would otherwise squeeze all the rest into one.
    top = max(np.quantile(values, 0.99), threshold)
    shown = np.minimum(values, top + (top - values.min()) / 4)
    edges = np.linspace(shown.min(), shown.max(), _SCORE_BINS + 1)
    normal, anomalous = (np.histogram(shown[rows], edges)[0].tolist() for rows in (~truth, truth))
    return {"edges": edges.tolist(), "normal": normal, "anomalous": anomalous}
