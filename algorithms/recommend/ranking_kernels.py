"""The best items by  affinity × gain + prior."""

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.top_k import ZERO, heap_push_range, heap_sort, select_top

BLOCK = 256
"""Items that are scored, or passed over, together."""


@kernel
def best_blends(
    affinities: Floats, gain: Floats, prior: Floats, scores: Floats, best: Ints
) -> None:
    """Fill a row of `best` for each row of `affinities`, in which NaN rules an item out."""
    for row in range(len(affinities)):
        for item in range(len(scores)):
            scores[item] = affinities[row, item] * gain[item] + prior[item]
        select_top(scores, best[row])


@kernel(reorder=True)
def best_products(
    vectors: Floats,
    gain: Floats,
    prior: Floats,
    reaches: Floats,
    ceilings: Floats,
    taste: Floats,
    allowed: Array,
    start: int,
    stop: int,
    scores: Floats,
    best: Ints,
) -> int:
    """Select from a range of items whose affinity is `vectors` · `taste`, or 0 past its end.

    A block's `reaches` is its largest ‖vector‖ × gain and `ceilings` its largest prior, so by
    Cauchy–Schwarz most blocks of a long tail are known to lose before they are read.
    """
    zero, last, held = np.float32(0), len(vectors) - 1, ZERO
    length = zero
    for k in range(len(taste)):
        length += taste[k] * taste[k]
    # The margin covers rounding in the products.
    length = np.sqrt(length) * np.float32(1.001)
    for first in range(start, stop, BLOCK):
        end, block = min(first + BLOCK, stop), first // BLOCK
        if held == len(best) and length * reaches[block] + ceilings[block] < scores[best[0]]:
            continue
        if first <= last and allowed[first:end].any():
            fitted = min(end, last + 1)
            np.dot(vectors[first:fitted], taste, scores[first:fitted])
        for item in range(np.uint64(first), np.uint64(end)):
            affinity = scores[item] if np.int64(item) <= last else zero
            blended = affinity * gain[item] + prior[item]
            scores[item] = blended if allowed[item] else np.float32(-np.inf)
        held = heap_push_range(scores, first, end, best, held)
    heap_sort(scores, best, held)
    return int(held)
