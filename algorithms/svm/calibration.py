"""Platt scaling for any number of classes, which turns margins into log-odds.

The log-odds of class a against class b are slope · margin + offset[a] − offset[b].
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.optimize.objective import Objective
from algorithms.optimize.solvers import minimize

# A prior keeps a fit on few or separable rows finite, and near the machine's own decisions.
_PRIOR_SLOPE, _SLOPE_PRECISION, _OFFSET_PRECISION = 2.0, 0.2, 8.0
_MIN_SLOPE = 0.05


def calibrate(margins: Floats, y: Ints, weight: Floats) -> tuple[float, Floats]:
    """Fit the slope and the offsets.

    `margins` holds each row's leave-one-out margin over each other class, and 0 for its own.
    """
    platt = PlattObjective(margins, y, weight)
    theta = minimize(platt, platt.prior_mean, "lbfgs", tolerance=1e-4).theta
    if theta[0] < _MIN_SLOPE:
        # The margins are uninformative, so keep their order but predict the classes' shares.
        return _MIN_SLOPE, np.log(np.bincount(y, weight))
    return float(theta[0]), theta[1:]


class PlattObjective(Objective):
    """The log loss of θ = (slope, offsets), plus a Gaussian prior."""

    def __init__(self, margins: Floats, y: Ints, weight: Floats) -> None:
        # These are classes by rows, since NumPy reduces long axes faster.
        self._rival_margins = np.ascontiguousarray(-margins.T)
        self._weight = weight / weight.mean()
        self._totals = np.bincount(y, self._weight)
        self.prior_mean = np.append(_PRIOR_SLOPE, np.zeros(len(self._totals)))
        self._precision = np.append(_SLOPE_PRECISION, np.full(len(self._totals), _OFFSET_PRECISION))

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        probabilities, log_normalisers = self._probabilities(theta)
        prior_gradient = self._precision * (theta - self.prior_mean)
        loss = self._weight @ log_normalisers - self._totals @ theta[1:]
        by_slope = ((probabilities * self._rival_margins) @ self._weight).sum()
        gradient = np.append(by_slope, probabilities @ self._weight - self._totals)
        return loss + prior_gradient @ (theta - self.prior_mean) / 2, gradient + prior_gradient

    def approximate_hessian(self, theta: Floats) -> Floats:
        probabilities, _ = self._probabilities(theta)
        expected = probabilities * self._rival_margins
        variances = (expected * self._rival_margins).sum(axis=0) - expected.sum(axis=0) ** 2
        by_slope = variances @ self._weight
        by_offset = (probabilities * (1 - probabilities)) @ self._weight
        return np.asarray(np.append(by_slope, by_offset) + self._precision)

    def _probabilities(self, theta: Floats) -> tuple[Floats, Floats]:
        scores = theta[0] * self._rival_margins + theta[1:, None]
        top = scores.max(axis=0)
        odds = np.exp(scores - top)
        normalisers = odds.sum(axis=0)
        return odds / normalisers, np.log(normalisers) + top
