"""Prediction intervals by split conformal prediction, with a scale for each row (Lei et al., 2018).

A small booster learns from one set of held-out rows how large a model's errors tend to be. On a
second set, each error is divided by its row's scale. A new row is as likely to take any rank among
those scores as any other, so their quantile times its scale bounds its error that often.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix, dense
from algorithms.ensembles.boosting import GradientBoostingRegressor
from algorithms.errors import DamagedModelError
from algorithms.features import Features, Kind
from algorithms.stored import Stored

# With fewer rows to learn it from, the scale is the same for all rows.
_MIN_SCALE_ROWS = 100
_MAX_COLUMNS = 100
_MAX_STORED_SCORES = 500
# Intervals in proportion to the expected error would cover all rows equally often. A power just
# below 1 gives up a little of that for intervals that are narrower on average.
_POWER = 0.8
# Errors are counted up to this quantile, so that a few outliers do not decide the scale.
_ERROR_CAP = 0.99


class HeldOutErrors(NamedTuple):
    """Rows that a model was not fitted on: their raw features, its predictions and its errors."""

    X: Matrix
    predictions: Floats
    errors: Floats
    """The absolute differences between the targets and the predictions."""


class ConformalIntervals(Stored, tag="conformal_intervals"):
    """Gives the half-width of the interval about each prediction."""

    scale_model: GradientBoostingRegressor | None
    columns: Ints
    """The raw features that `scale_model` reads, before the prediction itself."""
    levels: Floats
    """The share of new rows that are expected to score no more than each of `scores`."""
    scores: Floats

    @classmethod
    def fit(cls, sets: Sequence[HeldOutErrors], features: Features, seed: int) -> Self:
        """Learn the scale from the first of two `sets`, and score the second.

        If there is one set, or they are small, all rows are scored on one scale.
        """
        columns = np.flatnonzero(~np.isin(features.kinds, (Kind.COUNT, Kind.PIXEL)))[:_MAX_COLUMNS]
        found = cls(scale_model=None, columns=columns, levels=np.empty(0), scores=np.empty(0))
        scaling, cap = sets[0], np.quantile(sets[0].errors, _ERROR_CAP)
        if len(sets) > 1 and min(len(rows.errors) for rows in sets) >= _MIN_SCALE_ROWS and cap > 0:
            sets = sets[1:]
            # The floor keeps the scale of rows that are predicted exactly from reaching 0.
            errors = np.minimum(scaling.errors, cap) / cap
            errors += 0.02 * errors.mean()
            prediction = Features.numbers(["prediction"], np.array([-1]), features.inputs)
            found.scale_model = GradientBoostingRegressor(
                loss="poisson", iterations=40, leaves=4, min_leaf=20, l2=10.0, seed=seed
            ).fit(
                found._inputs(scaling.X, scaling.predictions),
                errors,
                features=features.take(columns).joined(prediction),
            )
        scaled = [rows.errors / found._scales(rows.X, rows.predictions) for rows in sets]
        scores = np.sort(np.concatenate(scaled))
        ranks = np.unique(np.linspace(1, len(scores), _MAX_STORED_SCORES).astype(int))
        found.levels, found.scores = ranks / (len(scores) + 1), scores[ranks - 1]
        return found

    @property
    def max_level(self) -> float:
        """The highest coverage that so many scored rows can vouch for."""
        return float(self.levels[-1])

    def half_widths(self, X: Matrix, predictions: Floats, level: float) -> Floats:
        """Return how far each interval reaches, so that the share `level` of rows is covered."""
        return float(np.interp(level, self.levels, self.scores)) * self._scales(X, predictions)

    def verify(self) -> None:
        fits = not self.scale_model or self.scale_model.n_features_in_ == len(self.columns) + 1
        if not (fits and 0 < len(self.levels) == len(self.scores)):
            raise DamagedModelError("The parts of its intervals do not fit together.")

    def _scales(self, X: Matrix, predictions: Floats) -> Floats:
        if not self.scale_model:
            return np.ones(len(predictions))
        return self.scale_model.values(self._inputs(X, predictions)) ** _POWER

    def _inputs(self, X: Matrix, predictions: Floats) -> Floats:
        inputs = np.empty((len(predictions), len(self.columns) + 1))
        inputs[:, :-1], inputs[:, -1] = dense(X[:, self.columns]), predictions
        return inputs
