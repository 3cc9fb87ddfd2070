"""The metrics that models are ranked by, each of which knows which way is better."""

from dataclasses import dataclass
from typing import Any

Metrics = dict[str, Any]
"""Metric names to numbers, or to None where a metric is undefined."""


@dataclass(frozen=True)
class Metric:
    """The name of a metric, and whether lower or higher values are better."""

    name: str
    lower_is_better: bool = False

    def loss(self, metrics: Metrics) -> float | None:
        """This metric's value, negated if need be so that lower is better."""
        value: float | None = metrics.get(self.name)
        return value if value is None or self.lower_is_better else -value


def scores(*names: str) -> tuple[Metric, ...]:
    """Metrics for which higher is better."""
    return tuple(map(Metric, names))


LOG_LOSS = Metric("log_loss", lower_is_better=True)
RMSE = Metric("rmse", lower_is_better=True)
MAE = Metric("mae", lower_is_better=True)
ACCURACY = Metric("accuracy")
ROC_AUC = Metric("roc_auc")
LOG_LIKELIHOOD = Metric("log_likelihood")
CLASS_METRICS = (
    LOG_LOSS,
    ACCURACY,
    *scores("precision", "recall", "f1"),
    ROC_AUC,
    Metric("average_precision"),
)
