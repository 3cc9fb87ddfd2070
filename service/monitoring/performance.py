"""A version's performance, as sums that add up over windows and can be taken away again.

Real performance sums over outcomes. Estimated performance is the same sums with each row's
calibrated probabilities in the place of its outcome, which needs no labels.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from pydantic import BaseModel
from scipy.special import expit, xlogy

from algorithms.arrays import Array, Floats, Ints
from algorithms.forecast.backtest import error_terms
from algorithms.metrics.accumulators import MIN_PROBABILITY, class_log_losses
from service.store.monitoring import NO_SUMS
from service.tables.vocabulary import Vocabulary

Figures = dict[str, Any]

# ROC AUC comes from histograms of the positive class's probability, in even steps of log-odds.
_SCORE_EDGES = expit(np.linspace(-10, 10, 399))
_SCORE_BINS = len(_SCORE_EDGES) + 1
_MIN_CALIBRATION_ROWS = 100
# The sums start with the moments of the rows' losses, and those of a shadow's gaps in loss.
_LOSSES, _GAPS, _OWN = slice(0, 3), slice(3, 6), slice(6, None)


class Scored(NamedTuple):
    """What the sums need of one prediction and its outcome. Classes are given by their codes."""

    truth: float
    predicted: float
    loss: float
    """The log loss, the squared error, or a forecast's scaled absolute error."""
    score: float = 0.0
    """The probability of the positive class. For a forecast, 1 if its interval held the truth."""
    gap: float | None = None
    """For a shadow, its loss less that of the answer which the caller got."""


class Mean(NamedTuple):
    """A mean over some rows, with their variance."""

    rows: float
    value: float
    variance: float

    @classmethod
    def of(cls, moments: Floats) -> Self:
        rows, total, squares = moments.tolist()
        mean = total / max(rows, 1)
        return cls(rows, mean, max(squares - mean * total, 0) / max(rows - 1, 1))


class Scorer(BaseModel):
    """Scores one version of a classifier or, if it has no `classes`, of a model of numbers."""

    classes: list[Any] | None = None
    positive: int | None = None
    center: float = 0.0
    """A typical target. Sums are taken around it, so that large targets lose no precision."""
    forecasts: bool = False
    """Whether it is a forecaster, which `monitoring/actuals.py` scores."""
    calibration: tuple[list[float], list[float]] | None = None
    """Stated probabilities, and how often each came true on held-out rows."""

    def calibrate(self, codes: Ints, probabilities: Floats) -> None:
        """Fit the calibration by isotonic regression, with all classes pooled unless two."""
        if len(codes) < _MIN_CALIBRATION_ROWS:
            return
        came_true = codes[:, None] == np.arange(probabilities.shape[1])
        if self._is_binary:
            came_true, probabilities = came_true[:, self.positive], probabilities[:, self.positive]
        stated, at, rows = np.unique(probabilities.ravel(), return_inverse=True, return_counts=True)
        shares = np.bincount(at, came_true.ravel()) / rows
        fit = scipy.optimize.isotonic_regression(shares, weights=rows)  # Imported only by jobs.
        centers = np.add.reduceat(stated * rows, fit.blocks[:-1]) / fit.weights
        self.calibration = centers.tolist(), fit.x[fit.blocks[:-1]].tolist()

    def score(self, answer: dict[str, Any], outcome: Any) -> Scored | None:
        """Score a logged answer, or return None if it or its outcome has no value."""
        predicted = answer["prediction"]
        if outcome is None or predicted is None:
            return None
        if self.classes is None:
            error = float(outcome) - predicted
            # The variance of the losses needs the fourth power of the error.
            is_summable = abs(error) < 1e70 and abs(predicted) < 1e70
            return Scored(float(outcome), predicted, error * error) if is_summable else None
        truth = self._codes.get(self._vocabulary.respell(outcome), -1)
        probabilities = np.array([answer["probabilities"]], float)
        loss = float(class_log_losses(np.array([truth]), probabilities)[0])
        score = float(probabilities[0, self.positive or 0])
        return Scored(truth, self._codes[predicted], loss, score) if math.isfinite(loss) else None

    def sums(self, scored: Sequence[Sequence[float | None]]) -> Floats:
        """Add up rows that have outcomes into the totals from which their metrics are computed.

        Each row holds the fields of `Scored`. The totals of different windows can be added.
        """
        truth, predicted, loss, score, gap = np.array(scored, float).reshape(-1, 5).T
        shared = *_moments(loss), *_moments(gap[~np.isnan(gap)])
        if self.forecasts:
            return np.array([*shared, *map(np.sum, (*error_terms(truth, predicted), score))])
        if self.classes is None:
            return np.array([*shared, np.sqrt(loss).sum(), *_moments(truth - self.center)[1:]])
        counted = truth[truth == predicted], truth[truth >= 0], predicted
        counts = [np.bincount(one.astype(np.intp), minlength=len(self.classes)) for one in counted]
        return np.concatenate([shared, *counts, *_histograms(score, truth == self.positive)])

    def estimated_sums(self, probabilities: Floats, predicted: Ints) -> Floats:
        """Return the sums that these answers should have, if the calibration still holds."""
        likely, (rows, count) = self._calibrated(probabilities), probabilities.shape
        loss = -xlogy(likely, np.maximum(probabilities, MIN_PROBABILITY)).sum(axis=1)
        hits = np.bincount(predicted, likely[np.arange(rows), predicted], count)
        counts = hits, likely.sum(axis=0), np.bincount(predicted, minlength=count)
        at = self.positive or 0
        histograms = _histograms(probabilities[:, at], likely[:, at])
        return np.concatenate([_moments(loss), np.zeros(3), *counts, *histograms])

    def adopt(self, sums: Floats, other: "Scorer") -> Floats:
        """Convert another version's sums to add to these. Those of other classes are left out."""
        if (other.classes, other.positive) != (self.classes, self.positive):
            return NO_SUMS
        if self.classes is None:
            sums, shift = sums.copy(), other.center - self.center
            sums[-1] += shift * (2 * sums[-2] + sums[0] * shift)
            sums[-2] += sums[0] * shift
        return sums

    def metrics(self, sums: Floats) -> Figures | None:
        """Return the number of `rows` and their metrics, which mean what they do in training."""
        if not len(sums) or not (rows := round(sums[0])):
            return None
        loss = max(mean_loss(sums).value, 0.0)
        if self.forecasts:
            mae, smape, coverage = (sums[_OWN] / rows).tolist()
            return {"rows": rows, "mase": loss, "mae": mae, "smape": smape, "coverage": coverage}
        if self.classes is None:
            absolute, total, squares = sums[_OWN].tolist()
            scatter = squares - total * total / rows
            r2 = 1 - loss * rows / scatter if scatter > 1e-9 * squares else None
            return {"rows": rows, "rmse": loss**0.5, "mae": absolute / rows, "r2": r2}
        counts, histograms = np.split(sums[_OWN], [3 * len(self.classes)])
        hits, true, flagged = counts.reshape(3, -1)
        scored = np.flatnonzero(true + flagged) if self.positive is None else [self.positive]
        ratios = {
            "precision": (hits, flagged),
            "recall": (hits, true),
            "f1": (2 * hits, true + flagged),
        }
        figures: Figures = {"rows": rows, "accuracy": float(hits.sum() / rows)}
        for name, (part, whole) in ratios.items():
            mean = float(np.mean([part[at] / whole[at] if whole[at] else 0 for at in scored]))
            figures[name] = mean if self.positive is None or whole[self.positive] else None
        roc_auc = None if self.positive is None else _roc_auc(*histograms.reshape(2, -1))
        balanced = float(np.mean(hits[true > 0] / true[true > 0])) if true.any() else None
        return figures | {"roc_auc": roc_auc, "log_loss": loss, "balanced_accuracy": balanced}

    @property
    def loss_name(self) -> str:
        return "mase" if self.forecasts else "mse" if self.classes is None else "log_loss"

    @property
    def _is_binary(self) -> bool:
        return self.positive is not None and len(self.classes or ()) == 2

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.classes or ())}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.classes or ())

    def _calibrated(self, probabilities: Floats) -> Array:
        if not self.calibration:
            return probabilities
        if self._is_binary:
            yes = np.interp(probabilities[:, self.positive], *self.calibration)
            return np.column_stack([1 - yes, yes] if self.positive else [yes, 1 - yes])
        likely = np.interp(probabilities, *self.calibration) + 1e-12
        return np.asarray(likely / likely.sum(axis=1, keepdims=True))


def loss_sums(sums: Floats) -> Floats:
    """Return only those of the sums that `mean_loss` and `mean_gap` need."""
    return sums[: _OWN.start].copy()


def mean_loss(sums: Floats) -> Mean:
    """Return the mean loss of the rows."""
    return Mean.of(sums[_LOSSES] if len(sums) else np.zeros(3))


def mean_gap(sums: Floats) -> Mean:
    """Return by how much a shadow's loss was above the served answer's, on the same rows."""
    return Mean.of(sums[_GAPS] if len(sums) else np.zeros(3))


def _moments(values: Floats) -> tuple[float, float, float]:
    return len(values), values.sum(), np.square(values).sum()


def _histograms(scores: Floats, is_positive: Array) -> tuple[Array, Array]:
    bins = _SCORE_EDGES.searchsorted(scores)
    positives = np.bincount(bins, is_positive, _SCORE_BINS)
    return positives, np.bincount(bins, minlength=_SCORE_BINS) - positives


def _roc_auc(positives: Floats, negatives: Floats) -> float | None:
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs > 0 else None
