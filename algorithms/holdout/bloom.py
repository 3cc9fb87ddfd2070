"""A Bloom filter of 64-bit hashes: it never forgets one, but may claim one that it never saw."""

import math

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import kernel

_PROBES = 7


def false_share(bits: Array, count: int) -> float:
    """The share of unknown hashes that a filter of `count` hashes claims."""
    return (1 - math.exp(-_PROBES * count / (8 * len(bits)))) ** _PROBES


@kernel
def remember(bits: Array, hashes: Array) -> None:
    """Add to a filter of 1 to 2**29 bytes."""
    for value in hashes:
        for probe in range(_PROBES):
            at = _bit(value, probe, len(bits))
            bits[at >> 3] |= 1 << (at & 7)


@kernel
def recall(bits: Array, hashes: Array, found: Array) -> None:
    """Clear `found` for the hashes that were never remembered."""
    for row in range(len(hashes)):
        for probe in range(_PROBES):
            at = _bit(hashes[row], probe, len(bits))
            found[row] &= (bits[at >> 3] >> (at & 7)) & 1 == 1


@kernel(inline=True)
def _bit(value: np.uint64, probe: int, size: int) -> np.int64:
    half = np.uint64(32)
    mixed = (value + np.uint64(probe) * (value << half)) >> half
    return np.int64((mixed * np.uint64(8 * size)) >> half)
