"""An argmax without branches: a score and its position are packed into one integer for `max`.

Non-negative floats sort in the same order as their bit patterns. The lowest eight bits are replaced
by the position, counted downwards so that the first of equal scores wins.
"""

import numpy as np

from algorithms.compiled import kernel

NO_CANDIDATE = -1
_MAX_POSITION = 255


@kernel(inline=True)
def pack_candidate(score: float, position: int, allowed: bool) -> int:
    """Pack a score with its position. A candidate that is not `allowed` loses to every other."""
    bits = int(np.float64(score).view(np.int64))
    return ((bits | _MAX_POSITION) - position) | -int(np.int64(allowed ^ True))


@kernel(inline=True)
def unpack_score(candidate: int) -> float:
    """Return the score to 13 digits. `NO_CANDIDATE` gives NaN, which fails every comparison."""
    return float(np.int64(candidate & ~_MAX_POSITION).view(np.float64))


@kernel(inline=True)
def unpack_position(candidate: int) -> int:
    return ~candidate & _MAX_POSITION
