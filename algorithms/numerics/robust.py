"""A centre and a spread of each column that a few wild values cannot move."""

import numpy as np

from algorithms.arrays import Floats

# Scaled values are clipped to this. No real value reaches it, and its square fits a float32.
MAX_DEVIATIONS = 1e15
# The quartiles of a normal distribution are this many standard deviations apart.
_NORMAL_QUARTILE_RANGE = 1.349


def robust_scales(X: Floats) -> tuple[Floats, Floats]:
    """Return each column's median and its spread, which is positive. NaN is ignored.

    The spread is the interquartile range, in the standard deviations of a normal distribution.
    Where most values are equal, it is the median distance of the others from them.
    """
    centres, spreads = np.zeros(X.shape[1]), np.ones(X.shape[1])
    for at, column in enumerate(X.T):
        if len(values := column[np.isfinite(column)]):
            low, centres[at], high = np.quantile(values, [0.25, 0.5, 0.75])
            if high > low:
                spreads[at] = (high - low) / _NORMAL_QUARTILE_RANGE
            elif len(others := values[values != low]):
                spreads[at] = np.median(np.abs(others - low))
    return centres, spreads
