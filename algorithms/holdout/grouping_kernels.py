"""Kernels that group rows by their keys and place the groups in a split, in a few bytes a row."""

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel


@kernel
def link_equal_keys(keys: Array, slots: Ints, roots: Ints) -> None:
    """Merge the groups of rows that have equal keys, by union-find.

    Args:
        keys: A 64-bit hash for each row. A row whose hash is 0 is linked to no other.
        slots: The workspace of a hash table. It is longer than `keys` and filled with -1.
        roots: For each row, the first row of its group. It is updated in place.
    """
    for row in range(len(keys)):
        if keys[row]:
            slot = np.int64(keys[row] % np.uint64(len(slots)))
            while slots[slot] >= 0 and keys[slots[slot]] != keys[row]:
                slot = np.int64(slot + 1 if slot + 1 < len(slots) else 0)
            if slots[slot] < 0:
                slots[slot] = row
            else:
                one, other = _find_root(roots, row), _find_root(roots, slots[slot])
                roots[max(one, other)] = min(one, other)
    for row in range(len(keys)):
        roots[row] = roots[roots[row]]


@kernel(inline=True)
def _find_root(roots: Ints, row: int) -> int:
    while roots[row] != row:
        roots[row] = roots[roots[row]]
        row = roots[row]
    return row


@kernel
def lay_out(
    roots: Ints, strata: Ints, order: Ints, sums: Floats, sizes: Ints, positions: Floats
) -> None:
    """Spread each stratum's groups over the interval from 0 to 1, in proportion to their sizes.

    Args:
        roots: For each row, the first row of its group.
        strata: Each row's stratum. A group belongs to that of its first row.
        order: All rows, in the order in which their groups are laid out.
        sums: A workspace of zeros, strata by 2: each stratum's rows, and those placed so far.
        sizes: A workspace of zeros, one for each row. It may share the memory of `positions`.
        positions: Receives, for each row, the middle of its group's part of the interval.
    """
    for row in range(len(roots)):
        sizes[roots[row]] += 1
        sums[strata[roots[row]], 0] += 1
    for row in order:
        if roots[row] == row:
            size, stratum = sizes[row], strata[row]
            positions[row] = (sums[stratum, 1] + size / 2) / sums[stratum, 0]
            sums[stratum, 1] += size
    for row in range(len(roots)):
        positions[row] = positions[roots[row]]
