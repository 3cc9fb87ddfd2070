"""Random numbers inside kernels, by SplitMix64 from a state that the caller owns."""

import numpy as np

from algorithms.arrays import Array, Floats
from algorithms.compiled import kernel


def generator(seed: int) -> np.random.Generator:
    """Not `default_rng(seed)`: folds drawn from it would line up with data that was, too."""
    return np.random.default_rng([seed, *b"trees"])


def random_states(seed: int, count: int) -> Array:
    """One state for each of `count` trees. More trees leave the earlier ones as they were."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64).reshape(count, 1)


@kernel(inline=True)
def uniform(state: Array) -> float:
    """A number from 0 up to, but not including, 1."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@kernel(inline=True)
def draw_next(state: Array, items: Array, drawn: int) -> int:
    """One more of `items` without replacement, when the first `drawn` are already taken."""
    other = drawn + int(uniform(state) * (len(items) - drawn))
    item: int = items[other]
    items[other] = items[drawn]
    items[drawn] = item
    return item


class BootstrapSampler:
    """Rows to draw with replacement, each with a chance in proportion to its weight."""

    def __init__(self, weight: Floats) -> None:
        # Row i owns the stretch of [0, rows) up to `_ends[i]`; `_owners` starts the search nearby.
        self._ends = np.cumsum(weight / weight.mean())
        self._ends[-1] = np.inf
        self._owners = np.searchsorted(self._ends, np.arange(len(weight)), "right").astype(
            np.uint32
        )

    def bootstrap(self, state: Array) -> tuple[Array, Floats]:
        """Draw as many rows as there are: those that were drawn, and how often each row was."""
        rows, counts = np.empty(len(self._ends), np.uint32), np.zeros(len(self._ends))
        return rows[: _draw(state, self._ends, self._owners, counts, rows)], counts


@kernel
def _draw(state: Array, ends: Floats, owners: Array, counts: Floats, rows: Array) -> int:
    for _ in range(len(ends)):
        point = uniform(state) * len(ends)
        row = np.uint64(owners[np.uint32(point)])
        while ends[row] <= point:
            row += np.uint64(1)
        counts[row] += 1
    drawn = 0
    for position in range(len(ends)):
        rows[drawn] = position
        drawn += counts[position] > 0
    return drawn
