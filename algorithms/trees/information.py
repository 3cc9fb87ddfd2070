"""The grower of ID3 and C4.5 (Quinlan, 1986 and 1993): a branch for each level, chosen by entropy.

A column's gain is measured on the rows that have a value in it, and multiplied by their share. A
row without one goes down every branch, with a fraction of its weight.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.features import Features
from algorithms.parallel import chunks, parallel_map
from algorithms.rows import Block
from algorithms.trees.bins import binned, threshold_between
from algorithms.trees.cart import Limits, Sample
from algorithms.trees.columns import Columns, level_codes
from algorithms.trees.outline import Outline

# Smaller fractions of a row are dropped: missing values could otherwise multiply without bound.
_MIN_FRACTION = 1e-3
_ROUNDING = 1e-9
# Codes are 16-bit. They run from the commonest level, so only the rarest count as missing.
_MAX_LEVELS = 65_535
_CELLS_PER_TASK = 200_000


class Candidates(NamedTuple):
    """Each column's best split of a node. The gain is in bits, and -1 where there is no split."""

    gain: Floats
    split_entropy: Floats
    below: Floats
    """For a number, the last bin of the first branch."""
    above: Floats

    @property
    def ratio(self) -> Floats:
        return self.gain / np.maximum(self.split_entropy, _ROUNDING)


def level_sample(
    block: Block, features: Features, classes: int
) -> tuple[Sample, Columns, list[Floats]]:
    """The rows with a bin for each level of a category, the columns, and their values."""
    levels = {at: min(len(names), _MAX_LEVELS) for at, names in features.levels.items()}
    tables = {at: np.append(np.arange(count), np.nan) for at, count in levels.items()}
    columns = Columns.of(len(features), [(at, tables.get(at)) for at in range(len(features))])
    values = columns.values(block.X)
    bins, narrow_codes = binned(values)
    codes = narrow_codes.astype(np.uint16)
    for at, count in levels.items():
        bins.sizes[at], codes[at] = count, level_codes(values[at], count)
    return Sample(bins, codes, block.y.astype(np.float64), block.weight, classes), columns, values


class InformationGrower:
    """Grows on a `level_sample`, in which `categories` marks the columns that have levels."""

    def __init__(
        self, sample: Sample, categories: Array, limits: Limits, *, by_ratio: bool
    ) -> None:
        self._sample, self._categories = sample, categories
        self._limits, self._by_ratio = limits, by_ratio
        self._y = sample.y.astype(np.intp)

    def grow(self, rows: Ints) -> Outline:
        sample = self._sample
        blank = {"child": 0, "fan": 0, "column": 0, "threshold": 0.0, "gain": 0.0}
        nodes: list[dict[str, float]] = [blank | {"level": -1}]
        totals: dict[int, Floats] = {}
        waiting = [(0, 0, rows.astype(np.uint32), np.ones(len(rows)))]
        while waiting:
            at, depth, rows, fractions = waiting.pop()
            totals[at] = np.bincount(self._y[rows], fractions * sample.weight[rows], sample.classes)
            if np.count_nonzero(totals[at]) < 2 or depth >= self._limits.max_depth:
                continue
            found = self.candidates(rows, fractions)
            column = self._choose(found)
            gain = found.gain[column] * totals[at].sum()
            if found.gain[column] < 0 or gain < self._limits.min_gain:
                continue
            nodes[at] |= {"child": len(nodes), "column": column, "gain": gain}
            nodes[at]["threshold"] = self.threshold(found, column)
            for level, own, shares in self._branches(
                rows, fractions, column, int(found.below[column])
            ):
                waiting.append((len(nodes), depth + 1, own, shares))
                nodes.append(blank | {"level": level})
                nodes[at]["fan"] += 1
        fields = {
            name: np.array([node[name] for node in nodes], np.int32 if type(zero) is int else float)
            for name, zero in (blank | {"level": 0}).items()
        }
        by_class = np.array([totals[at] for at in range(len(nodes))])
        weight, second = by_class.sum(axis=1), np.minimum(fields["child"] + 1, len(nodes) - 1)
        larger_right = 2 * weight[second] > weight
        return Outline(
            **fields, missing_right=larger_right, weight=weight, means=by_class / weight[:, None]
        )

    def candidates(self, rows: Ints, fractions: Floats) -> Candidates:
        bins, codes, _, weight, classes = self._sample
        found = np.zeros((4, len(codes)))
        labels, weights = self._y[rows], fractions * weight[rows]

        def measure(group: slice) -> None:
            histogram = np.zeros((bins.sizes.max() + 3, classes + 2))
            _measure(
                codes, group.start, group.stop, bins.sizes, self._categories, rows, labels, weights,
                fractions, self._limits.min_leaf - _ROUNDING, histogram, found,
            )  # fmt: skip

        parallel_map(measure, chunks(len(codes), 1 + _CELLS_PER_TASK // len(rows)))
        return Candidates(*found)

    def threshold(self, found: Candidates, column: int) -> float:
        if self._categories[column]:
            return 0.0
        below, above = int(found.below[column]), int(found.above[column])
        return threshold_between(self._sample.bins, column, below, above)

    def _choose(self, found: Candidates) -> int:
        """The first of the best columns."""
        merit, possible = found.gain, found.gain >= 0
        if self._by_ratio and possible.any():
            good = merit >= merit[possible].mean() - _ROUNDING
            merit = np.where(good, found.ratio, -1)
        return int(np.argmax(merit >= merit.max() - _ROUNDING))

    def _branches(
        self, rows: Ints, fractions: Floats, column: int, below: int
    ) -> Sequence[tuple[int, Ints, Floats]]:
        """Each branch's level (-1 for a side of a threshold), rows and fractions of rows."""
        codes, is_category = self._sample.codes[column, rows], self._categories[column]
        missing = codes == self._sample.bins.sizes[column]
        unknown_rows, unknown_fractions = rows[missing], fractions[missing]
        rows, fractions, codes = rows[~missing], fractions[~missing], codes[~missing]
        keys = codes if is_category else (codes > below).astype(np.uint8)
        weights = np.bincount(keys, fractions * self._sample.weight[rows])
        order, ends = np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys)).tolist()
        branches, start, total = [], 0, weights.sum()
        for key in np.flatnonzero(weights).tolist():
            own, start = order[start : ends[key]], ends[key]
            part = rows[own], fractions[own]
            if len(unknown_rows):
                shared = unknown_fractions * (weights[key] / total)
                kept = shared >= _MIN_FRACTION
                part = np.append(part[0], unknown_rows[kept]), np.append(part[1], shared[kept])
            branches.append((key if is_category else -1, *part))
        return branches


@kernel(inline=True)
def _bits(weight: float) -> float:
    return weight * math.log2(weight) if weight > 0 else 0.0


@kernel(inline=True)
def _entropy(histogram: Floats, at: int) -> float:
    """A bin's weight times its entropy. It holds each class's weight, their sum, and its rows."""
    bits = _bits(histogram[at, -2])
    for code in range(histogram.shape[1] - 2):
        bits -= _bits(histogram[at, code])
    return bits


@kernel
def _measure(
    codes: Array,
    first: int,
    stop: int,
    sizes: Ints,
    categories: Array,
    rows: Array,
    labels: Ints,
    weights: Floats,
    fractions: Floats,
    min_leaf: float,
    histogram: Floats,
    found: Floats,
) -> None:
    """Fill some columns of `Candidates`. Two branches, at least, must have `min_leaf` rows."""
    left, right, width = len(histogram) - 2, len(histogram) - 1, histogram.shape[1]
    for column in range(first, stop):
        missing = np.int64(sizes[column])
        for position in range(len(rows)):
            code = codes[column, rows[position]]
            histogram[code, labels[position]] += weights[position]
            histogram[code, width - 2] += weights[position]
            histogram[code, width - 1] += fractions[position]
        for slot in range(width):
            histogram[left, slot] = histogram[right, slot] = 0
        for code in range(missing):
            if histogram[code, -1]:
                for slot in range(width):
                    histogram[right, slot] += histogram[code, slot]
        before, total = _entropy(histogram, right), histogram[right, -2] + histogram[missing, -2]

        after, spread_bits, previous, large = 0.0 if categories[column] else np.inf, 0.0, 0, 0
        for code in range(missing):
            if not histogram[code, -1]:
                continue
            if categories[column]:
                after += _entropy(histogram, code)
                spread_bits += _bits(histogram[code, -2])
                large += histogram[code, -1] >= min_leaf
            elif min(histogram[left, -1], histogram[right, -1]) >= min_leaf:
                here = _entropy(histogram, left) + _entropy(histogram, right)
                if here < after - _ROUNDING * total:
                    after, large, found[2, column], found[3, column] = here, 2, previous, code
                    spread_bits = _bits(histogram[left, -2]) + _bits(histogram[right, -2])
            previous = code
            for slot in range(width):
                histogram[left, slot] += histogram[code, slot]
                histogram[right, slot] -= histogram[code, slot]
                histogram[code, slot] = 0
        found[0, column] = max(before - after, 0.0) / total if large >= 2 else -1
        found[1, column] = (_bits(total) - spread_bits - _bits(histogram[missing, -2])) / total
        for slot in range(width):
            histogram[missing, slot] = 0
