"""The losses with which gradient boosting predicts a number. A residual is y less the score."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.ensembles.losses import Loss, ScoredRows
from algorithms.errors import FitError
from algorithms.estimator import Explanation
from algorithms.metrics.regression import weighted_quantile
from algorithms.parallel import parallel_map
from algorithms.rows import Block

# Huber's usual threshold is 1.345 standard deviations, or this many median absolute residuals.
_HUBER_MEDIANS = 2.0
# That median is taken over about this many rows.
_HUBER_ROWS = 10_000
# With fewer rows, threads that find the leaves' values would mostly wait for the interpreter lock.
_MIN_ROWS_FOR_THREADS = 300_000


class SquaredError(Loss):
    """Half the squared residual, which the mean minimises."""

    def initial_scores(self, y: Floats, weight: Floats) -> Floats:
        return np.array([np.average(y, weights=weight)])

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        losses: Floats = (scores[0] - y) ** 2 / 2
        return losses

    def derivatives(
        self, rows: ScoredRows, part: slice, gradients: Floats, hessians: Floats
    ) -> None:
        y, weight, scores = rows.y[part], rows.weight[part], rows.scores[0, part]
        _squared_derivatives(y, weight, scores, gradients[0, part], hessians[0, part])


@kernel
def _squared_derivatives(
    y: Floats, weight: Floats, scores: Floats, gradients: Floats, hessians: Floats
) -> None:
    for row in range(len(y)):
        gradients[row], hessians[row] = weight[row] * (scores[row] - y[row]), weight[row]


class SquaredLogError(SquaredError):
    """The squared error of log(1 + y), so that an error counts by its ratio to the target."""

    def prepared(self, block: Block) -> Block:
        _refuse_negative(block.y, "squared_log")
        return block._replace(y=np.log1p(block.y))

    def inverse_link(self, scores: Floats) -> Floats:
        values: Floats = np.expm1(scores[:, 0])
        return values

    def explanation(self, base: Floats, contributions: Floats) -> Explanation:
        return _exponentiated(base, contributions)._replace(base=np.expm1(base))


class _LineSearchLoss(Loss):
    """A loss that is straight for most residuals, so that a Newton step is of no use.

    Trees are fitted to its gradients by least squares, with the weights as hessians. Each leaf then
    takes the value that is best for its own rows (Friedman, 2001).
    """

    def _negative_gradients(self, residuals: Floats) -> Floats:
        raise NotImplementedError

    def _best_constant(self, residuals: Floats, weight: Floats) -> float:
        raise NotImplementedError

    def initial_scores(self, y: Floats, weight: Floats) -> Floats:
        return np.array([self._best_constant(y, weight)])

    def derivatives(
        self, rows: ScoredRows, part: slice, gradients: Floats, hessians: Floats
    ) -> None:
        residuals, weight = rows.y[part] - rows.scores[0, part], rows.weight[part]
        gradients[0, part] = -weight * self._negative_gradients(residuals)
        hessians[0, part] = weight

    def leaf_values(
        self, newton_steps: Floats, leaves: Iterable[Ints], rows: ScoredRows, l2: float
    ) -> Floats:

        def value(leaf: Ints) -> float:
            residuals, weight = np.empty((2, len(leaf)))
            _gather(leaf, rows.y, rows.scores[0], rows.weight, residuals, weight)
            total = float(weight.sum())
            # The penalty shrinks a leaf by the same factor as under squared error.
            return self._best_constant(residuals, weight) * total / (total + l2)

        each = parallel_map if len(rows.y) >= _MIN_ROWS_FOR_THREADS else map
        return np.fromiter(each(value, leaves), float)


@kernel
def _gather(
    leaf: Ints, y: Floats, scores: Floats, weight: Floats, residuals: Floats, leaf_weight: Floats
) -> None:
    """Fill `residuals` and `leaf_weight` for the rows in `leaf`."""
    for position in range(len(leaf)):
        row = leaf[position]
        residuals[position], leaf_weight[position] = y[row] - scores[row], weight[row]


@dataclass
class QuantileLoss(_LineSearchLoss):
    """The pinball loss, which the given `quantile` of the target minimises."""

    quantile: float

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        residuals = y - scores[0]
        losses: Floats = residuals * self._negative_gradients(residuals)
        return losses

    def _negative_gradients(self, residuals: Floats) -> Floats:
        # An exact prediction gets 0. Otherwise a target that is mostly one value could give every
        # row the same gradient, and no tree would ever split.
        return np.where(residuals == 0, 0.0, self.quantile - (residuals < 0))

    def _best_constant(self, residuals: Floats, weight: Floats) -> float:
        return weighted_quantile(residuals, weight, self.quantile)


@dataclass
class AbsoluteError(QuantileLoss):
    """The absolute residual, which the median minimises."""

    quantile: float = 0.5

    def _negative_gradients(self, residuals: Floats) -> Floats:
        return np.sign(residuals)


class PercentageError(AbsoluteError):
    """The absolute residual as a share of the target: absolute error with weights of 1/|y|."""

    def prepared(self, block: Block) -> Block:
        if zeros := np.count_nonzero(block.y == 0):
            raise FitError(
                f"The percentage loss cannot take a target of zero, but the rows have {zeros:,}: "
                "use the loss 'absolute' or 'squared_log'."
            )
        weight = block.weight / np.abs(block.y)
        return block._replace(weight=weight / weight.mean())


@dataclass
class HuberLoss(_LineSearchLoss):
    """Half the squared residual up to `delta`, and a straight line beyond, so outliers pull less.

    Each round takes `delta` from its residuals, so the loss suits a target in any unit.
    """

    delta: float = 0.0

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        losses: Floats = special.huber(self.delta, y - scores[0])
        return losses

    def adapted_to(self, rows: ScoredRows) -> Self:
        sizes = np.abs(rows.y - rows.scores[0])
        # Exact predictions are left out, since a delta of zero would end all learning.
        if not len(inexact := np.flatnonzero(sizes > 0)):
            return self
        inexact = inexact[:: 1 + len(inexact) // _HUBER_ROWS]
        median = weighted_quantile(sizes[inexact], rows.weight[inexact], 0.5)
        return replace(self, delta=_HUBER_MEDIANS * median)

    def _negative_gradients(self, residuals: Floats) -> Floats:
        return residuals.clip(-self.delta, self.delta)

    def _best_constant(self, residuals: Floats, weight: Floats) -> float:
        """Approximate the minimum by one step from the median."""
        median = weighted_quantile(residuals, weight, 0.5)
        return median + _clipped_mean(residuals, weight, median, self.delta)


@kernel(reorder=True)
def _clipped_mean(values: Floats, weight: Floats, center: float, limit: float) -> float:
    """Return the weighted mean of `values` less `center`, each clipped to ±`limit`."""
    total, total_weight = 0.0, 0.0
    for at in range(len(values)):
        total += weight[at] * min(max(values[at] - center, -limit), limit)
        total_weight += weight[at]
    return total / total_weight


@dataclass
class TweedieLoss(Loss):
    """Half the deviance of a target whose variance grows as its mean to the given `power`.

    A power of 1 is the Poisson loss and 2 is the gamma loss. The score is the logarithm of the
    predicted mean, so predictions are positive. Losses are multiplied by `scale`, which gives a
    typical row a hessian of 1, so that `l2` means the same for a target in any unit.
    """

    power: float
    scale: float = 1.0

    def prepared(self, block: Block) -> Block:
        _refuse_negative(block.y, {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie"))
        if self.power == 2 and (zeros := np.count_nonzero(block.y == 0)):
            raise FitError(
                f"The gamma loss cannot take a target of zero, but the rows have {zeros:,}: "
                "use the loss 'tweedie', which allows zeros."
            )
        return block

    def initial_scores(self, y: Floats, weight: Floats) -> Floats:
        if not (mean := np.average(y, weights=weight)) > 0:
            raise FitError("Every target is zero, but this loss needs some that are positive.")
        return np.log([mean])

    def adapted_to(self, rows: ScoredRows) -> Self:
        mean = float(rows.weight @ rows.y / rows.weight.sum())
        return replace(self, scale=mean ** (self.power - 2))

    def row_losses(self, y: Floats, scores: Floats) -> Floats:
        power, mean = self.power, np.exp(scores[0])
        ratio = y / mean
        if power == 1:
            relative = special.xlogy(ratio, ratio) - ratio + 1
        else:
            # The Box-Cox transform is (ratio^λ − 1)/λ, and log(ratio) at λ = 0.
            relative = (ratio - 1 - special.boxcox(ratio, 2 - power)) / (power - 1)
        losses: Floats = self.scale * mean ** (2 - power) * relative
        return losses

    def derivatives(
        self, rows: ScoredRows, part: slice, gradients: Floats, hessians: Floats
    ) -> None:
        power, scores, weight = self.power, rows.scores[0, part], self.scale * rows.weight[part]
        predicted = weight * np.exp((2 - power) * scores)
        observed = weight * rows.y[part] * np.exp((1 - power) * scores)
        gradients[0, part] = predicted - observed
        hessians[0, part] = (2 - power) * predicted + (power - 1) * observed

    def leaf_values(
        self, newton_steps: Floats, leaves: Iterable[Ints], rows: ScoredRows, l2: float
    ) -> Floats:
        """Shorten each step s to ±log(1 + |s|), which never passes the leaf's minimum.

        Under the Poisson loss, a leaf whose counts are 1,000 times its prediction has a Newton step
        of 999, where log 1,000 is right.
        """
        values: Floats = np.sign(newton_steps) * np.log1p(np.abs(newton_steps))
        return values

    def inverse_link(self, scores: Floats) -> Floats:
        means: Floats = np.exp(scores[:, 0])
        return means

    def explanation(self, base: Floats, contributions: Floats) -> Explanation:
        return _exponentiated(base, contributions)


def _exponentiated(base: Floats, contributions: Floats) -> Explanation:
    """Share out exp(score) less exp(base) in proportion to the log-scale contributions.

    They then add up to the prediction in the target's own unit, and keep their signs.
    """
    growth = special.exprel(contributions.sum(axis=1, keepdims=True))
    return Explanation(np.exp(base), np.exp(base) * growth * contributions, "prediction")


def _refuse_negative(y: Floats, loss: str) -> None:
    if negative := np.count_nonzero(y < 0):
        raise FitError(
            f"The {loss} loss cannot take a negative target, but the rows have {negative:,}: "
            "correct those rows, or use the loss 'squared'."
        )
