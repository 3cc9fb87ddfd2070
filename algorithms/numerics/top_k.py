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
    """Find the positions of at most `k` of the highest float32 `scores`, highest first."""
    best = np.empty(min(k, len(scores)), np.int32)
    return best[: select_top(scores, best)]


def top_k_rows(scores: Floats, k: int) -> Ints:
    """Apply `top_k` to each row of a C-ordered matrix, padding short results with -1."""
    best = np.full((len(scores), min(k, scores.shape[1])), -1, np.int32)
    _select_top_rows(scores, best)
    return best


@kernel
def select_top(scores: Floats, best: Ints) -> int:
    """Fill `best` as `top_k` would, and return how many positions it holds. Kernels call this."""
    size = heap_push_range(scores, ZERO, len(scores), best, ZERO)
    heap_sort(scores, best, size)
    return size


@kernel
def heap_push_range(scores: Floats, start: int, stop: int, heap: Ints, size: int) -> int:
    """Offer the positions from `start` to `stop` to a heap, and return its new size.

    `heap` holds `size` positions in `scores`, all before `start`, with the worst at its root. Once
    it is full, a better position replaces the worst.
    """
    if len(heap) == 0:
        return 0
    cutoff = scores[heap[0]] if size == len(heap) else np.float32(-np.inf)
    for first in range(start, stop, _BLOCK):
        end, any_above = min(first + _BLOCK, stop), False
        # Unsigned positions need no test for negative ones, which lets this loop vectorise.
        for unsigned in range(np.uint64(first), np.uint64(end)):
            any_above |= scores[unsigned] > cutoff
        if not any_above:
            continue
        for position in range(first, end):
            if not scores[position] > cutoff:
                continue
            if size < len(heap):
                _sift_up(scores, heap, size, position)
                size += 1
            else:
                _sift_down(scores, heap, size, position)
            if size == len(heap):
                cutoff = scores[heap[0]]
    return size


@kernel
def heap_sort(scores: Floats, heap: Ints, size: int) -> None:
    """Sort the first `size` entries of a heap from `heap_push_range` in place, best first."""
    for last in range(size - 1, 0, -1):
        worst = heap[0]
        _sift_down(scores, heap, last, heap[last])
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
def _sift_up(scores: Floats, heap: Ints, size: int, position: int) -> None:
    """Add `position` to a heap of `size`."""
    slot = size
    while slot and _worse(scores, position, heap[(slot - 1) // 2]):
        heap[slot] = heap[(slot - 1) // 2]
        slot = (slot - 1) // 2
    heap[slot] = position


@kernel(inline=True)
def _sift_down(scores: Floats, heap: Ints, size: int, position: int) -> None:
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
