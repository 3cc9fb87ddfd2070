"""The default forecaster: a weighted mean of the others, with weights from a backtest.

The best weights on a backtest are noisy, and equal ones ignore it. So the weights are a blend of
the best ones and of weights that fall with each member's own loss.
"""

from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress, stage
from algorithms.errors import DamagedModelError
from algorithms.forecast.backtest import Backtest
from algorithms.forecast.base import Forecaster
from algorithms.forecast.boosted import BoostedForecaster
from algorithms.forecast.naive import SeasonalNaive
from algorithms.forecast.panel import Panel, Queries
from algorithms.forecast.smoothing import ExponentialSmoothing, Theta
from algorithms.stored import learned

_MEMBERS: dict[str, type[Forecaster]] = {
    "seasonal_naive": SeasonalNaive,
    "exponential_smoothing": ExponentialSmoothing,
    "theta": Theta,
    "boosted_forecaster": BoostedForecaster,
}
# The members' weights before any backtest.
_PRIOR = np.array([0.1, 1, 1, 1])
_LOSS_POWER = 4
_SHARE_OF_BEST = 0.25
_GREEDY_ROUNDS = 12
_MIN_WEIGHT = 0.03


class ForecastEnsemble(Forecaster, tag="forecast_ensemble"):
    """Combines seasonal naive, exponential smoothing, Theta and a boosted forecaster, weighted by
    how they did in rolling-origin backtests. It is what `auto` trains for a forecast."""

    reads_known: ClassVar[bool] = True

    members_: dict[str, Forecaster] = learned()
    weights_: dict[str, float] = learned()
    scores_: dict[str, float | None] = learned()
    """Each algorithm's MASE in the backtest, whether or not it became a member."""

    def learn(self, panel: Panel, progress: Progress) -> None:
        self.members_ = self._fit_members(list(self.weights_), panel, progress)

    def summary(self) -> dict[str, Any]:
        own = {key: value for one in self.members_.values() for key, value in one.summary().items()}
        return own | {"forecaster_weights": self.weights_, "backtest_mase": self.scores_}

    def verify(self) -> None:
        if not self.members_ or self.members_.keys() != self.weights_.keys():
            raise DamagedModelError("Its members do not match their weights.")

    def _values(self, panel: Panel, queries: Queries) -> Floats:
        parts = [
            self.weights_[name] * one.values(panel, queries) for name, one in self.members_.items()
        ]
        total: Floats = np.sum(parts, axis=0)
        return total

    def _try(self, earlier: Panel, backtest: Backtest, progress: Progress) -> Floats:
        members = self._fit_members(list(_MEMBERS), earlier, progress)
        tried = np.array([one.values(backtest.panel, backtest.queries) for one in members.values()])
        weights = _weights(backtest, tried)
        self.weights_ = {name: float(w) for name, w in zip(members, weights, strict=True) if w}
        self.scores_ = {
            name: backtest.metrics(own)["mase"] for name, own in zip(members, tried, strict=True)
        }
        forecasts: Floats = (weights[:, None] * tried).sum(axis=0)
        return forecasts

    def _fit_members(
        self, names: list[str], panel: Panel, progress: Progress
    ) -> dict[str, Forecaster]:
        members = {name: _MEMBERS[name](seed=self.seed) for name in names}
        for done, member in enumerate(members.values()):
            member.horizon_, member.intervals_ = self.horizon_, None
            member.learn(panel, stage(progress, done / len(names), (done + 1) / len(names)))
        return members


def _weights(backtest: Backtest, forecasts: Floats) -> Floats:
    """Weigh the members, whose forecasts for the backtest are the rows of `forecasts`.

    The loss is the mean, over the origins, of the root mean squared scaled error. An absolute error
    would not do: for a series that is mostly zero, it is least for a forecast of always zero.
    """
    origins, errors = np.cumsum(backtest.queries.opens_origin()) - 1, forecasts - backtest.actuals
    counts = np.bincount(origins)

    def by_origin(errors: Floats) -> Floats:
        sizes: Floats = np.sqrt(np.bincount(origins, errors**2) / counts)
        return sizes

    def loss(errors: Floats) -> float:
        return float(by_origin(errors).mean())

    weights: Floats = _PRIOR / _PRIOR.sum()
    if errors.any():
        # Without this floor, one series that had been nearly constant would decide for all.
        floor = by_origin(np.abs(errors).max(axis=0))[origins] / 10
        errors /= np.fmax(np.fmax(backtest.scales, floor), 1e-300)
        losses = np.array(list(map(loss, errors))) + 1e-9
        falling = _PRIOR * (losses.min() / losses) ** _LOSS_POWER
        best, total = np.zeros(len(errors)), np.zeros(len(origins))
        for _ in range(_GREEDY_ROUNDS):  # Caruana and others, 2004.
            member = int(np.argmin([loss(total + own) for own in errors]))
            best[member], total = best[member] + 1, total + errors[member]
        weights = (
            _SHARE_OF_BEST * best / best.sum() + (1 - _SHARE_OF_BEST) * falling / falling.sum()
        )
    weights[weights < _MIN_WEIGHT] = 0
    return weights / float(weights.sum())
