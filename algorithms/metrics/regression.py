"""The metrics of predicted numbers that are a mean of each row's loss, or the root of one."""

from typing import NamedTuple

import numpy as np
from scipy import special

from algorithms.arrays import Array, Floats

# A predicted count is raised to this, since the deviance of predicting none can be infinite.
_MIN_MEAN = 1e-6


class RegressionLoss(NamedTuple):
    """One of rmse, mae, mape, rmsle, poisson_deviance and pinball_loss, by its name."""

    name: str = "rmse"
    quantile: float = 0.5
    """The quantile that pinball_loss is least at."""

    def row_losses(self, y: Floats, predicted: Floats | float) -> Floats:
        """Compute each row's loss. It means nothing for a target that the loss `refuses`."""
        errors = np.subtract(y, predicted, dtype=float)
        with np.errstate(all="ignore"):
            match self.name:
                case "rmse":
                    losses: Floats = errors**2
                case "mae":
                    losses = np.abs(errors)
                case "mape":
                    losses = np.abs(errors / y)
                case "rmsle":
                    losses = (np.log1p(y) - np.log1p(np.maximum(predicted, 0))) ** 2
                case "poisson_deviance":
                    losses = 2 * special.kl_div(y, np.maximum(predicted, _MIN_MEAN))
                case _:
                    losses = errors * (self.quantile - (errors < 0))
        return losses

    def metric(self, mean_loss: float) -> float | None:
        """Turn the mean of the rows' losses into the metric, or None if it is undefined."""
        if not np.isfinite(mean_loss):
            return None
        return float(mean_loss**0.5 if self.name in ("rmse", "rmsle") else mean_loss)

    def refuses(self, y: Floats) -> Array:
        """For each target, whether the loss is undefined for it."""
        if self.name == "mape":
            return np.asarray(y == 0)
        return (y < 0) & (self.name in ("rmsle", "poisson_deviance"))

    def best_constant(self, y: Floats, weight: Floats) -> float:
        """Find the one prediction for all rows that has the least loss."""
        if self.name == "rmsle":
            return float(np.expm1(np.average(np.log1p(y), weights=weight)))
        if self.name in ("rmse", "poisson_deviance"):
            return float(np.average(y, weights=weight))
        weight = weight / np.abs(y) if self.name == "mape" else weight
        return weighted_quantile(y, weight, self.quantile if self.name == "pinball_loss" else 0.5)


def weighted_quantile(values: Floats, weight: Floats, quantile: float) -> float:
    """Return the smallest value that has this share of the weight at or below it."""
    if weight.min() == weight.max():
        rank = int(np.ceil(quantile * len(values))) - 1
        return float(np.partition(values, rank)[rank])
    order = np.argsort(values)
    cumulative = weight[order].cumsum()
    return float(values[order[np.searchsorted(cumulative, quantile * cumulative[-1])]])
