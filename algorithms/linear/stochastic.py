"""The kernel for one epoch of mini-batch or stochastic gradient descent on a linear model."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.linear.flat_rows import FlatBlock
from algorithms.linear.losses import to_residuals
from algorithms.optimize.lasso import add_l1_subgradient, stop_at_zero
from algorithms.optimize.steps import OptimizerState, take_step


@kernel(reorder=True)
def run_minibatches(
    rows: FlatBlock,
    order: Ints,
    link: int,
    penalties: tuple[Floats, Floats],
    optimizer: OptimizerState,
    theta: Floats,
    outputs: int,
    losses: Floats,
) -> None:
    """Update `theta` once for each batch of the rows, which are taken in the given `order`.

    Args:
        penalties: The L1 and L2 strength of each θⱼ. The first is empty if there is no L1 penalty.
        losses: Has a zero for each batch, and receives its loss before the step.
    """
    data, indices, indptr, y, weight = rows
    l1, l2 = penalties
    rule, settings, first, second = optimizer
    scores, dense = np.empty((1, outputs)), len(indices) == 0
    stride = len(theta) // outputs
    gradient, before = np.empty(len(theta)), np.empty(len(theta))
    for batch in range(len(losses)):
        for j in range(len(theta)):
            gradient[j] = l2[j] * theta[j]
        # Batch sizes differ by one row at most, since a small last batch would take a noisy step.
        for turn in range(
            batch * len(order) // len(losses), (batch + 1) * len(order) // len(losses)
        ):
            i = order[turn]
            start, stop = indptr[i], indptr[i + 1]
            for k in range(outputs):
                score = theta[k * stride]
                for at in range(start, stop):
                    j = at - start if dense else indices[at]
                    score += data[at] * theta[k * stride + 1 + j]
                scores[0, k] = score
            losses[batch] += to_residuals(link, y[i : i + 1], weight[i : i + 1], scores)
            for k in range(outputs):
                gradient[k * stride] += scores[0, k]
                for at in range(start, stop):
                    j = at - start if dense else indices[at]
                    gradient[k * stride + 1 + j] += scores[0, k] * data[at]
        if len(l1):
            add_l1_subgradient(theta, l1, gradient)
            for j in range(len(theta)):
                before[j] = theta[j]
        take_step(rule, settings, first, second, theta, gradient, 1.0)
        if len(l1):
            stop_at_zero(before, gradient, l1, theta)
