"""The metrics that models are ranked by, each of which knows which way is better."""

from dataclasses import dataclass
from typing import Any

from service import glossary

Metrics = dict[str, Any]
"""Metric names to numbers, or to None where a metric is undefined."""


@dataclass(frozen=True)
class Metric:
    """One of the metrics in `service/glossary.py`, by its name."""

    name: str

    @property
    def lower_is_better(self) -> bool:
        return glossary.METRICS[self.name].better == "lower"

    def loss(self, metrics: Metrics) -> float | None:
        """This metric's value, negated if need be so that lower is better."""
        value: float | None = metrics.get(self.name)
        return value if value is None or self.lower_is_better else -value


def scores(*names: str) -> tuple[Metric, ...]:
    """The metrics that have these names."""
    return tuple(map(Metric, names))


LOG_LOSS = Metric("log_loss")
RMSE = Metric("rmse")
MAE = Metric("mae")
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
