"""The kernel for one pass of mini-batch or stochastic descent over a linear model's rows."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.linear.losses import to_residuals
from algorithms.optimize.lasso import add_l1_slope, stop_at_zero
from algorithms.optimize.steps import take_step


@kernel(reorder=True)
def step_through_batches(
    rows: tuple[Floats, Ints, Ints, Floats, Floats],
    order: Ints,
    link: int,
    penalties: tuple[Floats, Floats],
    optimizer: tuple[int, Floats, Floats, Floats],
    theta: Floats,
    scores: Floats,
    losses: Floats,
) -> None:
    """Take a step for each batch of the rows in `order`, and note its loss in `losses`.

    `rows` is CSR with targets and weights, or, without indices, a flat dense matrix. `scores` is
    room for one row's outputs.
    """
    data, indices, indptr, y, weight = rows
    l1, l2 = penalties
    rule, settings, first, second = optimizer
    outputs, dense = scores.shape[1], len(indices) == 0
    stride = len(theta) // outputs
    gradient, before = np.empty(len(theta)), np.empty(len(theta))
    for batch in range(len(losses)):
        for j in range(len(theta)):
            gradient[j] = l2[j] * theta[j]
        # Batches differ by a row at most: a small last one would take a wild step.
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
            add_l1_slope(theta, l1, gradient)
            for j in range(len(theta)):
                before[j] = theta[j]
        take_step(rule, settings, first, second, theta, gradient, 1.0)
        if len(l1):
            stop_at_zero(before, gradient, l1, theta)
