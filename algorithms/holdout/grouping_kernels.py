"""Groups of rows that share keys, and their places in a split, in a few bytes a row."""

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel


@kernel
def link_equal_keys(keys: Array, slots: Ints, leaders: Ints) -> None:
    """Join the groups of rows whose hashes are equal and not 0. A group's first row leads it.

    `slots` is a hash table, longer than `keys` and full of -1.
    """
    for row in range(len(keys)):
        if keys[row]:
            slot = np.int64(keys[row] % np.uint64(len(slots)))
            while slots[slot] >= 0 and keys[slots[slot]] != keys[row]:
                slot = np.int64(slot + 1 if slot + 1 < len(slots) else 0)
            if slots[slot] < 0:
                slots[slot] = row
            else:
                one, other = _leader(leaders, row), _leader(leaders, slots[slot])
                leaders[max(one, other)] = min(one, other)
    for row in range(len(keys)):
        leaders[row] = leaders[leaders[row]]


@kernel(inline=True)
def _leader(leaders: Ints, row: int) -> int:
    while leaders[row] != row:
        leaders[row] = leaders[leaders[row]]
        row = leaders[row]
    return row


@kernel
def lay_out(
    leaders: Ints, strata: Ints, order: Ints, sums: Floats, sizes: Ints, places: Floats
) -> None:
    """Lay each stratum's groups in `order` along the interval from 0 to 1, each at its middle.

    `sums`, two for each stratum, and `sizes` are zeros. `sizes` may share the memory of `places`.
    """
    for row in range(len(leaders)):
        sizes[leaders[row]] += 1
        sums[strata[leaders[row]], 0] += 1
    for row in order:
        if leaders[row] == row:
            size, stratum = sizes[row], strata[row]
            places[row] = (sums[stratum, 1] + size / 2) / sums[stratum, 0]
            sums[stratum, 1] += size
    for row in range(len(leaders)):
        places[row] = places[leaders[row]]
