"""An exact search for the items with the highest score, where score = affinity × gain + prior.

The affinity is the dot product of a user's factors and an item's. By the Cauchy–Schwarz inequality
it is at most the product of their norms, so most blocks of a long tail of items are skipped without
being read.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.top_k import ZERO, heap_push_range, heap_sort, top_k
from algorithms.parallel import chunks, parallel_map
from algorithms.recommend.blend import ScoreTerms
from algorithms.stored import read_only

# This many items are scored, or skipped, together.
_BLOCK = 256
_ITEMS_PER_THREAD = _BLOCK << 9
_NO_EXTRA = np.empty(0, np.float32)


class TopKIndex(NamedTuple):
    """The items' factors and score terms, with upper bounds for each block of items."""

    item_factors: Floats
    """One row for each fitted item. Items that were added later have an affinity of 0."""
    gain: Floats
    prior: Floats
    max_norms: Floats
    """The largest ‖item factors‖ × gain in each block."""
    max_priors: Floats
    """The largest prior in each block."""

    @classmethod
    def of(
        cls, item_factors: Floats, terms: ScoreTerms, norms: Floats | None = None
    ) -> "TopKIndex":
        """Index the items. `norms` saves computing the norm of each item's factors again."""
        norms = row_norms(item_factors) if norms is None else norms
        gain, prior = terms
        blocks = np.arange(0, len(gain), _BLOCK)
        norms = np.pad(norms, (0, len(gain) - len(item_factors))) * gain
        bounds = np.maximum.reduceat(norms, blocks), np.maximum.reduceat(prior, blocks)
        return cls(read_only(item_factors), gain, prior, *bounds)

    def search(
        self, user_factors: Floats, n: int, allowed: Array, extra: Floats = _NO_EXTRA
    ) -> tuple[Ints, Floats]:
        """Return the best `n` items under the mask `allowed`, best first, and their scores.

        `extra` is added to the affinities of the first items, all of which must have factors.
        """
        count = len(self.gain)
        scores = np.empty(count, np.float32)

        def select(part: slice) -> Ints:
            best = np.empty(min(n, count), np.int32)
            found = _search(self, user_factors, extra, allowed, part.start, part.stop, scores, best)
            return best[:found]

        if n < 1:
            items = np.empty(0, np.int32)
        elif count <= _ITEMS_PER_THREAD:
            items = select(slice(0, count))
        else:
            items = np.concatenate(parallel_map(select, chunks(count, _ITEMS_PER_THREAD)))
            items = items[top_k(scores[items], n)]
        return items, scores[items]


def row_norms(matrix: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return norms


@kernel(reorder=True)
def _search(
    index: TopKIndex,
    user_factors: Floats,
    extra: Floats,
    allowed: Array,
    start: int,
    stop: int,
    scores: Floats,
    best: Ints,
) -> int:
    """Find the best allowed items from `start` to `stop`, and return how many were found.

    Args:
        index: The items to search.
        user_factors: The vector to multiply each item's factors by.
        extra: What is added to the affinity of each of the first items.
        allowed: A mask of the items that may be returned.
        start: The first item, which must begin a block.
        stop: The item after the last.
        scores: Receives the score of every item that is read.
        best: Receives the best items, best first. Its length is the number wanted.
    """
    item_factors, gain, prior, max_norms, max_priors = index
    zero, last, found = np.float32(0), len(item_factors) - 1, ZERO
    user_norm = zero
    for k in range(len(user_factors)):
        user_norm += user_factors[k] * user_factors[k]
    # The margin covers rounding in the products.
    user_norm = np.sqrt(user_norm) * np.float32(1.001)
    for first in range(start, stop, _BLOCK):
        end, block = min(first + _BLOCK, stop), first // _BLOCK
        with_extra = range(np.uint64(first), np.uint64(max(first, min(end, len(extra)))))
        if found == len(best):
            room = scores[best[0]] - user_norm * max_norms[block] - max_priors[block]
            may_enter = room <= 0
            for item in with_extra:
                may_enter |= extra[item] * gain[item] >= room
            if not may_enter:
                continue
        if first <= last and allowed[first:end].any():
            fitted = min(end, last + 1)
            np.dot(item_factors[first:fitted], user_factors, scores[first:fitted])
            for item in with_extra:
                scores[item] += extra[item]
        for item in range(np.uint64(first), np.uint64(end)):
            affinity = scores[item] if np.int64(item) <= last else zero
            blended = affinity * gain[item] + prior[item]
            scores[item] = blended if allowed[item] else np.float32(-np.inf)
        found = heap_push_range(scores, first, end, best, found)
    heap_sort(scores, best, found)
    return int(found)
