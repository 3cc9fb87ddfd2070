"""Random sampling for trees. Kernels use SplitMix64, with a state that the caller owns."""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel


def tree_rng(seed: int) -> np.random.Generator:
    """Return a generator for this seed that is independent of `default_rng(seed)`.

    Users often generate data with that one, and folds drawn from it would line up with the data.
    """
    return np.random.default_rng([seed, *b"trees"])


def random_states(seed: int, count: int) -> Array:
    """Return a state for each of `count` trees. Adding trees leaves the earlier ones unchanged."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64).reshape(count, 1)


@kernel(inline=True)
def uniform(state: Array) -> float:
    """Advance `state`, and return a number from 0 up to but not including 1."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@kernel(inline=True)
def draw_without_replacement(state: Array, items: Array, drawn: int) -> int:
    """Swap a random one of `items[drawn:]` into position `drawn`, and return it."""
    other = drawn + int(uniform(state) * (len(items) - drawn))
    item: int = items[other]
    items[other] = items[drawn]
    items[drawn] = item
    return item


class BootstrapSampler:
    """Draws rows with replacement, each with a probability in proportion to its `weight`."""

    def __init__(self, weight: Floats) -> None:
        # Row i covers the part of [0, rows) that ends at `_ends[i]`. The search for the row at a
        # point starts from the row at the whole number below it.
        self._ends = np.cumsum(weight / weight.mean())
        self._ends[-1] = np.inf
        starts = np.searchsorted(self._ends, np.arange(len(weight)), "right")
        self._search_starts = starts.astype(np.uint32)

    def bootstrap(self, state: Array) -> tuple[Array, Floats]:
        """Draw as many rows as there are. Return the distinct ones, and each row's count."""
        rows, counts = np.empty(len(self._ends), np.uint32), np.zeros(len(self._ends))
        return rows[: _bootstrap(state, self._ends, self._search_starts, counts, rows)], counts


@kernel
def _bootstrap(
    state: Array, ends: Floats, search_starts: Array, counts: Floats, rows: Array
) -> int:
    """Count the draws in `counts`, list the distinct rows in `rows`, and return their number."""
    for _ in range(len(ends)):
        point = uniform(state) * len(ends)
        row = np.uint64(search_starts[np.uint32(point)])
        while ends[row] <= point:
            row += np.uint64(1)
        counts[row] += 1
    drawn = 0
    for position in range(len(ends)):
        rows[drawn] = position
        drawn += counts[position] > 0
    return drawn
