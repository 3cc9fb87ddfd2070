"""What gradient boosting minimises: the interface of a loss, and the losses for classes.

A score is a row's sum of tree outputs, and a loss's inverse link turns scores into predictions.
During a fit, scores, gradients and hessians are arrays of outputs by rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.estimator import Explanation
from algorithms.numerics.exponential import exp_negative
from algorithms.numerics.softmax import sigmoid, softmax_rows
from algorithms.rows import Block

# A class with no training rows starts with this probability.
_MIN_CLASS_SHARE = 1e-15
# Beyond about 36, a predicted probability would round to exactly 1.
_MAX_LOG_ODDS = 35.0


@dataclass
class ScoredRows:
    """The targets and weights of some rows, and their scores so far."""

    y: Floats
    weight: Floats
    scores: Floats


class Loss:
    """A loss for gradient boosting.

    A subclass implements `initial_scores`, `row_losses` and `derivatives`. The other methods suit a
    smooth loss of one score that is itself the prediction.
    """

    outputs: int = 1
    """The number of scores for each row, and so of trees in each round."""

    def prepared(self, block: Block) -> Block:
        """Return the rows as the trees are to fit them, or raise `FitError` for a bad target."""
        return block

    def initial_scores(self, y: Floats, weight: Floats) -> Floats:
        """Return the constant scores that boosting starts from."""
        raise NotImplementedError

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        """Return each row's loss, without its weight."""
        raise NotImplementedError

    def derivatives(
        self, rows: ScoredRows, part: slice, gradients: Floats, hessians: Floats
    ) -> None:
        """Write the weighted first and second derivatives by the scores, for `part` of the rows."""
        raise NotImplementedError

    def adapted_to(self, rows: ScoredRows) -> Self:
        """Return the loss for the next round, if it has a scale that depends on the rows."""
        return self

    def leaf_values(
        self, newton_steps: Floats, leaves: Iterable[Ints], rows: ScoredRows, l2: float
    ) -> Floats:
        """Return the values of a new tree's leaves, given −G/(H + l2) and the rows of each."""
        return newton_steps

    def inverse_link(self, scores: Floats) -> Floats:
        """Turn an ensemble's outputs, rows by outputs, into predictions."""
        return scores[:, 0]

    def explanation(self, base: Floats, contributions: Floats) -> Explanation:
        """Turn Shapley values of the scores into an explanation of what the model answers."""
        return Explanation(base, contributions, "prediction")


class BinaryLogLoss(Loss):
    """The log loss of two classes. The one score is the log-odds of the second class."""

    def initial_scores(self, y: Floats, weight: Floats) -> Floats:
        return np.diff(_log_class_shares(y, weight, 2))

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        margins = scores[0] * (2 * y - 1)
        losses: Floats = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        return losses

    def derivatives(
        self, rows: ScoredRows, part: slice, gradients: Floats, hessians: Floats
    ) -> None:
        y, weight, scores = rows.y[part], rows.weight[part], rows.scores[0, part]
        _binary_derivatives(y, weight, scores, gradients[0, part], hessians[0, part])

    def inverse_link(self, scores: Floats) -> Floats:
        probabilities = np.empty((len(scores), 2))
        _binary_probabilities(scores, probabilities)
        return probabilities

    def explanation(self, base: Floats, contributions: Floats) -> Explanation:
        signs = np.array([-1.0, 1.0])
        return Explanation(base * signs, contributions * signs, "log_odds")


class SoftmaxLogLoss(Loss):
    """The cross-entropy of a softmax, with one score for each of the `classes`."""

    def __init__(self, classes: int) -> None:
        self.outputs = classes

    def initial_scores(self, y: Floats, weight: Floats) -> Floats:
        return _log_class_shares(y, weight, self.outputs)

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        gaps = scores - scores.max(axis=0)
        own = gaps[y.astype(np.intp), np.arange(len(y))]
        losses: Floats = np.log(np.exp(gaps, out=gaps).sum(axis=0)) - own
        return losses

    def derivatives(
        self, rows: ScoredRows, part: slice, gradients: Floats, hessians: Floats
    ) -> None:
        _softmax_derivatives(
            rows.y, rows.weight, rows.scores, part.start, part.stop, gradients, hessians
        )

    def inverse_link(self, scores: Floats) -> Floats:
        probabilities = np.empty(scores.shape)
        softmax_rows(scores, probabilities, _MAX_LOG_ODDS)
        return probabilities

    def explanation(self, base: Floats, contributions: Floats) -> Explanation:
        return Explanation(base, contributions, "log_odds")


def _log_class_shares(y: Floats, weight: Floats, classes: int) -> Floats:
    shares = np.bincount(y.astype(np.intp), weight, classes) / weight.sum()
    logs: Floats = np.log(np.maximum(shares, _MIN_CLASS_SHARE))
    return logs


@kernel
def _binary_derivatives(
    y: Floats, weight: Floats, scores: Floats, gradients: Floats, hessians: Floats
) -> None:
    for row in range(len(y)):
        odds = exp_negative(abs(scores[row]))  # They are those of the less likely class.
        probability = (1.0 if scores[row] >= 0 else odds) / (1 + odds)
        gradients[row] = weight[row] * (probability - y[row])
        hessians[row] = weight[row] * probability * (1 - probability)


@kernel
def _softmax_derivatives(
    y: Floats,
    weight: Floats,
    scores: Floats,
    start: int,
    stop: int,
    gradients: Floats,
    hessians: Floats,
) -> None:
    """Fill `gradients` and `hessians`, classes by rows, for the rows from `start` up to `stop`."""
    # Every inner loop runs along the rows, so that it vectorises.
    classes, rows = len(scores), range(stop - start)
    y, weight = y[start:], weight[start:]
    highest, totals = np.empty(stop - start), np.empty(stop - start)
    for row in rows:
        highest[row], totals[row] = -np.inf, 0.0
    for code in range(classes):
        own = scores[code][start:]
        for row in rows:
            highest[row] = max(highest[row], own[row])
    for code in range(classes):
        own, powers = scores[code][start:], gradients[code][start:]
        for row in rows:
            powers[row] = exp_negative(highest[row] - own[row])
            totals[row] += powers[row]
    # All of a softmax's scores move at once, so each takes a shorter step (Friedman, 2001).
    damping = classes / max(classes - 1, 1)
    for code in range(classes):
        own_gradients, own_hessians = gradients[code][start:], hessians[code][start:]
        for row in rows:
            probability = own_gradients[row] / totals[row]
            own_gradients[row] = weight[row] * (probability - (y[row] == code))
            own_hessians[row] = weight[row] * damping * probability * (1 - probability)


@kernel
def _binary_probabilities(scores: Floats, probabilities: Floats) -> None:
    for row in range(len(scores)):
        score = min(max(scores[row, 0], -_MAX_LOG_ODDS), _MAX_LOG_ODDS)
        probabilities[row, 0], probabilities[row, 1] = sigmoid(-score), sigmoid(score)
