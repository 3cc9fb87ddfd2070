"""What the tasks that predict probabilities of classes or labels have in common."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

import numpy as np

from algorithms.arrays import Matrix
from service.store.cards import RowsCompared
from service.tables.rows.table import Table
from service.tasks.base import TrainingContext
from service.tasks.data import PreparedData
from service.tasks.metrics import CLASS_METRICS, LOG_LOSS, ROC_AUC, Metric, Metrics
from service.tasks.model import Options
from service.tasks.outputs import SHARED, Declared, Output, Outputs
from service.tasks.tabular import thresholds
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.supervised import SupervisedTask

# New rows that all have one class are suspect if at least this many rows of other classes were
# expected.
_MIN_EXPECTED_ROWS = 10
# Under real drift, a new version should keep at least this share of the live version's lead over
# the baseline on the old rows.
_MIN_KEPT_SKILL = 0.4


class ProbabilityModel(FeatureModel, tag="probability_model"):
    """A model that gives a probability for each of its `classes`."""

    outputs: ClassVar[Declared] = {
        **FeatureModel.outputs,
        "probabilities": Output("probability", labels="classes"),
        "classes": SHARED,
        "top": Output("top", ranked=True),
    }
    options: ClassVar[frozenset[str]] = FeatureModel.options | {"top"}

    threshold: float | None = None
    """The probability above which the positive class or a label is predicted, if not 0.5."""

    def scored(self, table: Table) -> thresholds.Scores:
        """Return the true yes-or-no labels, their probabilities and the rows' weights."""
        raise NotImplementedError

    def _with_options(self, raw: Matrix, outputs: Outputs, options: Options) -> Outputs:
        if options.top:
            labels, probabilities = outputs.pop("classes"), outputs.pop("probabilities")
            codes = np.argsort(-probabilities, axis=1, kind="stable")[:, : options.top]
            likeliest = np.take_along_axis(probabilities, codes, axis=1)
            outputs["top"] = [
                [{"label": labels[code], "probability": p} for code, p in zip(*row, strict=True)]
                for row in zip(codes.tolist(), likeliest.tolist(), strict=True)
            ]
        return outputs


Fitted = TypeVar("Fitted", bound=ProbabilityModel)


class ProbabilityTask(SupervisedTask[Fitted]):
    """A task that is judged by its probabilities, and may turn them into answers by a threshold."""

    metrics = CLASS_METRICS

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        thresholds.require_probability(self.request.threshold)

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """Say whether the model ranks better than chance, and wins by any requested `metric`."""
        wins = not self.request.metric or super().beats(metrics, baseline, rows)
        return wins and self._ranks_well(metrics, baseline, rows)

    def _ranks_well(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        raise NotImplementedError

    def comparison_metrics(self, model: Fitted) -> Sequence[Metric]:
        """Return the request's `metric`, or else ROC AUC and log loss, which need no threshold.

        Log loss is left out under `class_weight`, which shifts the probabilities on purpose.
        """
        if self.request.metric:
            return [self.goal]
        return [ROC_AUC] if model.params.get("class_weight") else [ROC_AUC, LOG_LOSS]

    def contradicts(self, metrics: Metrics, reference: Metrics) -> bool:
        """The ranking is reversed, or the model is sure of wrong classes far more often than a
        change in how common they are would explain."""
        loss, poor = metrics["log_loss"], reference["log_loss"]
        is_reversed = (metrics["roc_auc"] is not None and metrics["roc_auc"] < 0.4) and loss > poor
        return bool(is_reversed or loss > 1.25 * poor + 0.35)

    def doubts_drift(
        self, new: RowsCompared, old: RowsCompared | None, baseline: Metrics
    ) -> str | None:
        """Why the change from the old rows to the new ones looks like damage, if it does.

        Labels that are lost or not yet filled in look like a rate that drifts, only far faster.
        """
        expected_others = new.rows * (1 - baseline["accuracy"])
        if new.new["roc_auc"] is None and expected_others >= _MIN_EXPECTED_ROWS:
            return f"all {new.rows:,} new rows that were held out have the same class"
        if old and LOG_LOSS.name in old.worse:
            trivial, before, after = (one["log_loss"] for one in (baseline, old.live, old.new))
            if trivial - after < _MIN_KEPT_SKILL * (trivial - before):
                return (
                    f"on the old rows the new version's log_loss is {after:.4g}, against "
                    f"{before:.4g}, which is more than drift explains"
                )
        return None

    def _choose_threshold(self, model: Fitted, train: Table, validation: Table | None) -> None:
        if (wanted := self.request.threshold) is not None:
            model.threshold = thresholds.choose(wanted, model, train, validation)

    def _carry_over_threshold(
        self, data: PreparedData, measured: Fitted, refitted: Fitted, table: Table
    ) -> None:
        if (old := measured.threshold) is None or not thresholds.needs_labels(
            self.request.threshold
        ):
            self._choose_threshold(refitted, table, None)
        else:
            refitted.threshold = thresholds.carry_over_probability(old, measured, refitted, data)
