"""The highest few of many scores, in one pass.

Equal scores keep the order of their positions. A score of -inf or NaN is never chosen, so that is
how a caller rules a position out.
"""

from typing import Any

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

# Most blocks hold no score above the k-th best so far, which one vectorised test shows.
_BLOCK = 64
# A literal 0 would make Numba compile the callee again, for that value alone.
ZERO: Any = np.int64(0)


def top_k(scores: Floats, k: int) -> Ints:
    """The positions of at most `k` of the highest float32 `scores`, highest first."""
    best = np.empty(min(k, len(scores)), np.int32)
    return best[: select_top(scores, best)]


def top_k_rows(scores: Floats, k: int) -> Ints:
    """`top_k` of each row of a C-ordered matrix, with -1 after the last where a row runs out."""
    best = np.full((len(scores), min(k, scores.shape[1])), -1, np.int32)
    _select_top_rows(scores, best)
    return best


@kernel
def select_top(scores: Floats, best: Ints) -> int:
    """`top_k` for kernels: fill `best` from its start, and return how many positions it holds."""
    held = admit(scores, ZERO, len(scores), best, ZERO)
    put_in_order(scores, best, held)
    return held


@kernel
def admit(scores: Floats, start: int, stop: int, heap: Ints, held: int) -> int:
    """Offer a range of later positions to a heap of `held`, whose root is the worst one kept."""
    if len(heap) == 0:
        return 0
    bar = scores[heap[0]] if held == len(heap) else np.float32(-np.inf)
    for first in range(start, stop, _BLOCK):
        end, promising = min(first + _BLOCK, stop), False
        # Unsigned positions need no test for negative ones, which lets this loop vectorise.
        for unsigned in range(np.uint64(first), np.uint64(end)):
            promising |= scores[unsigned] > bar
        if not promising:
            continue
        for position in range(first, end):
            if not scores[position] > bar:
                continue
            if held < len(heap):
                _rise(scores, heap, held, position)
                held += 1
            else:
                _sink(scores, heap, held, position)
            if held == len(heap):
                bar = scores[heap[0]]
    return held


@kernel
def put_in_order(scores: Floats, heap: Ints, held: int) -> None:
    """Turn the heap that `admit` built into a list, best first."""
    for last in range(held - 1, 0, -1):
        worst = heap[0]
        _sink(scores, heap, last, heap[last])
        heap[last] = worst


@kernel
def _select_top_rows(scores: Floats, best: Ints) -> None:
    for row in range(len(scores)):
        select_top(scores[row], best[row])


@kernel(inline=True)
def _worse(scores: Floats, one: int, other: int) -> bool:
    # With no branch here, Numba counts no references to `scores`.
    mine, theirs = scores[one], scores[other]
    return bool((mine < theirs) | ((mine == theirs) & (one > other)))


@kernel(inline=True)
def _rise(scores: Floats, heap: Ints, size: int, position: int) -> None:
    """Add `position` to a heap of `size`."""
    slot = size
    while slot and _worse(scores, position, heap[(slot - 1) // 2]):
        heap[slot] = heap[(slot - 1) // 2]
        slot = (slot - 1) // 2
    heap[slot] = position


@kernel(inline=True)
def _sink(scores: Floats, heap: Ints, size: int, position: int) -> None:
    """Put `position` in place of the root of a heap of `size`."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and _worse(scores, heap[child + 1], heap[child]):
            child += 1
        if not _worse(scores, heap[child], position):
            break
        heap[slot] = heap[child]
        slot = child
    heap[slot] = position
