"""Platt's scaling for any number of classes, from margins to log-odds.

The log-odds of class a against class b are slope · margin + offset[a] − offset[b].
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.optimize.objective import Objective
from algorithms.optimize.solvers import minimize

# A prior keeps a fit on few or separable rows finite, and near the machine's own decisions.
_USUAL_SLOPE, _SLOPE_PRECISION, _OFFSET_PRECISION = 2.0, 0.2, 8.0
_MIN_SLOPE = 0.05


def calibrate(margins: Floats, y: Ints, weight: Floats) -> tuple[float, Floats]:
    """The slope and offsets, from each row's left-out margin over each class (0 for its own)."""
    platt = Platt(margins, y, weight)
    theta = minimize(platt, platt.usual, "lbfgs", tolerance=1e-4).theta
    if theta[0] < _MIN_SLOPE:
        # The margins tell nothing: keep their order, and answer with the classes' shares.
        return _MIN_SLOPE, np.log(np.bincount(y, weight))
    return float(theta[0]), theta[1:]


class Platt(Objective):
    """The log loss of the slope and the offsets, with their prior."""

    def __init__(self, margins: Floats, y: Ints, weight: Floats) -> None:
        # Classes by rows, since NumPy reduces long axes faster.
        self._leads = np.ascontiguousarray(-margins.T)
        self._weight = weight / weight.mean()
        self._totals = np.bincount(y, self._weight)
        self.usual = np.append(_USUAL_SLOPE, np.zeros(len(self._totals)))
        self._precision = np.append(_SLOPE_PRECISION, np.full(len(self._totals), _OFFSET_PRECISION))

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        chances, log_partitions = self._chances(theta)
        pull = self._precision * (theta - self.usual)
        loss = self._weight @ log_partitions - self._totals @ theta[1:]
        by_slope = ((chances * self._leads) @ self._weight).sum()
        gradient = np.append(by_slope, chances @ self._weight - self._totals)
        return loss + pull @ (theta - self.usual) / 2, gradient + pull

    def curvature(self, theta: Floats) -> Floats:
        chances, _ = self._chances(theta)
        leads = chances * self._leads
        by_slope = ((leads * self._leads).sum(axis=0) - leads.sum(axis=0) ** 2) @ self._weight
        by_offset = (chances * (1 - chances)) @ self._weight
        return np.asarray(np.append(by_slope, by_offset) + self._precision)

    def _chances(self, theta: Floats) -> tuple[Floats, Floats]:
        scores = theta[0] * self._leads + theta[1:, None]
        top = scores.max(axis=0)
        odds = np.exp(scores - top)
        partitions = odds.sum(axis=0)
        return odds / partitions, np.log(partitions) + top
