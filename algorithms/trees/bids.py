"""A score and its position in one integer, so that `max` finds the best without a branch.

The bits of floats that are not negative rise with them. The lowest give way to the position,
counted downwards so that the first of equal scores wins.
"""

import numpy as np

from algorithms.compiled import kernel

NO_BID = -1
_LAST_POSITION = 255


@kernel(inline=True)
def bid(score: float, position: int, allowed: bool) -> int:
    """`NO_BID`, which is below any other, unless it is `allowed`."""
    bits = int(np.float64(score).view(np.int64))
    return ((bits | _LAST_POSITION) - position) | -int(np.int64(allowed ^ True))


@kernel(inline=True)
def score_of(offer: int) -> float:
    """To 13 digits. That of `NO_BID` is NaN, which exceeds nothing."""
    return float(np.int64(offer & ~_LAST_POSITION).view(np.float64))


@kernel(inline=True)
def position_of(offer: int) -> int:
    return ~offer & _LAST_POSITION
