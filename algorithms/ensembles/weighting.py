"""Chooses an average's weights and temperature from its members' out-of-fold predictions.

The weights come from ensemble selection (Caruana and others, 2004): each round adds one more vote
for the member that most lowers the loss. Members that add too little for the time that they take
are then dropped.
"""

from collections.abc import Callable

import numpy as np
import scipy

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.metrics.accumulators import class_log_losses
from algorithms.metrics.regression import RegressionLoss

_ROUNDS = 20
_SQUARED_ERROR = RegressionLoss()
# A member is worth keeping if the loss would be higher by this share without it.
_MIN_GAIN = 0.0005
_MIN_PROBABILITY = 1e-6
# The deviation of the prior on the temperature's logarithm, which keeps few rows from moving it.
_TEMPERATURE_PRIOR = 0.1


def select_weights(
    y: Array,
    outputs: Floats,
    costs: Floats,
    budget: float,
    weight: Floats | None = None,
    numeric_loss: RegressionLoss = _SQUARED_ERROR,
) -> Floats:
    """Return a weight for each member. The weights add up to 1, and most may be 0.

    Args:
        y: The rows' numbers or class codes.
        outputs: Members by rows, for numbers. For log loss, members by rows by classes.
        costs: What each member costs to predict with.
        budget: The most that the chosen members may cost together, unless only one is left.
        weight: How much each row counts.
        numeric_loss: What to minimise if `y` holds numbers.
    """
    is_numeric = outputs.ndim == 2
    # Either loss depends on one number a row, which is linear in the weights.
    parts = outputs if is_numeric else outputs[:, np.arange(len(y)), y]

    def loss(mixed: Floats) -> Floats:
        if is_numeric:
            losses = numeric_loss.row_losses(y, mixed)
        else:
            losses = -np.log(np.maximum(mixed, _MIN_PROBABILITY))
        return np.asarray(np.average(losses, axis=-1, weights=weight))

    kept = np.arange(len(parts))
    while True:
        shares = _greedy_shares(parts[kept], loss)
        kept, shares = kept[shares > 0], shares[shares > 0]
        if len(kept) == 1:
            break
        mixed = shares @ parts[kept]
        without_each = (mixed - shares[:, None] * parts[kept]) / (1 - shares[:, None])
        gains = loss(without_each) - loss(mixed)
        if costs[kept].sum() > budget:
            kept = np.delete(kept, np.argmin(gains / costs[kept]))
        elif gains.min() < _MIN_GAIN * loss(mixed):
            kept = np.delete(kept, gains.argmin())
        else:
            break
    return np.bincount(kept, shares, len(parts))


def _greedy_shares(parts: Floats, loss: Callable[[Floats], Floats]) -> Floats:
    """Return each member's share of the votes after the round with the least loss."""
    total, votes, losses = np.zeros(parts.shape[1]), [], []
    for count in range(1, _ROUNDS + 1):
        after_each = loss((total + parts) / count)
        votes.append(best := after_each.argmin())
        losses.append(after_each[best])
        total += parts[best]
    count = int(np.argmin(losses)) + 1
    return np.bincount(votes[:count], minlength=len(parts)) / count


def fit_temperature(
    y: Ints, probabilities: Floats, smoothing: float, weight: Floats | float = 1
) -> float:
    """Return the likeliest temperature for `calibrate`, given the rows' true classes."""

    def cost(log_temperature: float) -> float:
        calibrate(calibrated := probabilities.copy(), np.exp(log_temperature), smoothing)
        prior = (log_temperature / _TEMPERATURE_PRIOR) ** 2 / 2
        return float((weight * class_log_losses(y, calibrated)).sum() + prior)

    # SciPy imports `optimize` only now, which spares a process that just predicts 15 MB.
    best = scipy.optimize.minimize_scalar(cost, bounds=(-1.5, 1.5), options={"xatol": 1e-3})
    return float(np.exp(best.x))


@kernel
def calibrate(probabilities: Floats, temperature: float, smoothing: float) -> None:
    """Divide log probabilities by `temperature`, then spread the share `smoothing` evenly."""
    rows, classes = probabilities.shape
    for row in range(rows):
        total = 0.0
        for at in range(classes):
            probabilities[row, at] **= 1 / temperature
            total += probabilities[row, at]
        for at in range(classes):
            share = probabilities[row, at] / total
            probabilities[row, at] = (1 - smoothing) * share + smoothing / classes
