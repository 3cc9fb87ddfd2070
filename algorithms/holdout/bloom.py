"""A Bloom filter of 64-bit hashes. It has false positives, but no false negatives."""

import math

import numpy as np

from algorithms.arrays import Array
from algorithms.compiled import kernel

_PROBES = 7


def false_share(bits: Array, count: int) -> float:
    """Estimate the false positive rate of a filter that holds `count` hashes."""
    return (1 - math.exp(-_PROBES * count / (8 * len(bits)))) ** _PROBES


@kernel
def remember(bits: Array, hashes: Array) -> None:
    """Add `hashes` to the filter `bits`, which has from 1 to 2**29 bytes."""
    for value in hashes:
        for probe in range(_PROBES):
            at = _bit(value, probe, len(bits))
            bits[at >> 3] |= 1 << (at & 7)


@kernel
def recall(bits: Array, hashes: Array, found: Array) -> None:
    """Set `found` to False for each of the `hashes` that is certainly not in the filter."""
    for row in range(len(hashes)):
        for probe in range(_PROBES):
            at = _bit(hashes[row], probe, len(bits))
            found[row] &= (bits[at >> 3] >> (at & 7)) & 1 == 1


@kernel(inline=True)
def _bit(value: np.uint64, probe: int, size: int) -> np.int64:
    half = np.uint64(32)
    mixed = (value + np.uint64(probe) * (value << half)) >> half
    return np.int64((mixed * np.uint64(8 * size)) >> half)
