"""The grower of ID3 and C4.5 (Quinlan, 1986 and 1993), which splits by information gain.

A category gets a branch for each level. A column's gain is measured on the rows that have a value
in it, and multiplied by their share. A row without a value goes down every branch, with a fraction
of its weight.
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
from algorithms.trees.binning import BinnedRows, fit_bins, threshold_between
from algorithms.trees.cart import GrowthLimits
from algorithms.trees.structure import TreeStructure
from algorithms.trees.target_encoding import TargetEncoder, level_codes

# Smaller fractions of a row are dropped, or rows with missing values would multiply without bound.
_MIN_FRACTION = 1e-3
_ROUNDING = 1e-9
# Codes have 16 bits. The commonest level comes first, so only the rarest count as missing.
_MAX_LEVELS = 65_535
_CELLS_PER_TASK = 200_000


class ColumnSplits(NamedTuple):
    """The best split of one node on each column. The gain is in bits, and -1 if there is none."""

    gain: Floats
    split_entropy: Floats
    below: Floats
    """For a number, the last bin of the left branch. `above` is the first bin of the right one."""
    above: Floats

    @property
    def ratio(self) -> Floats:
        return self.gain / np.maximum(self.split_entropy, _ROUNDING)


class _NodeRows(NamedTuple):
    """The rows that reach one node."""

    rows: Array
    labels: Ints
    weights: Floats
    fractions: Floats
    """How much of each row arrives: less than 1 below a split on a value that it lacks."""


def bin_by_level(
    block: Block, features: Features, classes: int
) -> tuple[BinnedRows, TargetEncoder, list[Floats]]:
    """Bin the rows with one bin for each level of a category.

    It also returns the encoder, which keeps every level's code, and each column's values.
    """
    levels = {at: min(len(names), _MAX_LEVELS) for at, names in features.levels.items()}
    tables = {at: np.append(np.arange(count), np.nan) for at, count in levels.items()}
    encoder = TargetEncoder.of(len(features), [(at, tables.get(at)) for at in range(len(features))])
    values = encoder.values(block.X)
    bins, narrow_codes = fit_bins(values)
    codes = narrow_codes.astype(np.uint16)
    for at, count in levels.items():
        bins.counts[at], codes[at] = count, level_codes(values[at], count)
    data = BinnedRows(bins, codes, block.y.astype(np.float64), block.weight, classes)
    return data, encoder, values


class ID3Grower:
    """Grows ID3 or C4.5 trees.

    Args:
        data: The rows, as `bin_by_level` returns them.
        categories: For each column, whether it gets a branch for each level.
        by_ratio: Whether to choose by gain ratio among the gains above average, as C4.5 does.
    """

    def __init__(
        self, data: BinnedRows, categories: Array, limits: GrowthLimits, *, by_ratio: bool
    ) -> None:
        self._data, self._categories = data, categories
        self._limits, self._by_ratio = limits, by_ratio
        self._y = data.y.astype(np.intp)

    def grow(self, rows: Ints) -> TreeStructure:
        data = self._data
        blank = {"child": 0, "child_count": 0, "column": 0, "threshold": 0.0, "gain": 0.0}
        nodes: list[dict[str, float]] = [blank | {"level": -1}]
        totals: dict[int, Floats] = {}
        stack = [(0, 0, rows.astype(np.uint32), np.ones(len(rows)))]
        while stack:
            at, depth, rows, fractions = stack.pop()
            totals[at] = np.bincount(self._y[rows], fractions * data.weight[rows], data.classes)
            if np.count_nonzero(totals[at]) < 2 or depth >= self._limits.max_depth:
                continue
            splits = self.column_splits(rows, fractions)
            column = self._best_column(splits)
            gain = splits.gain[column] * totals[at].sum()
            if splits.gain[column] < 0 or gain < self._limits.min_gain:
                continue
            nodes[at] |= {"child": len(nodes), "column": column, "gain": gain}
            nodes[at]["threshold"] = self.threshold(splits, column)
            for level, own, shares in self._branches(
                rows, fractions, column, int(splits.below[column])
            ):
                stack.append((len(nodes), depth + 1, own, shares))
                nodes.append(blank | {"level": level})
                nodes[at]["child_count"] += 1
        fields = {
            name: np.array([node[name] for node in nodes], np.int32 if type(zero) is int else float)
            for name, zero in (blank | {"level": 0}).items()
        }
        by_class = np.array([totals[at] for at in range(len(nodes))])
        weight, second = by_class.sum(axis=1), np.minimum(fields["child"] + 1, len(nodes) - 1)
        larger_right = 2 * weight[second] > weight
        return TreeStructure(
            **fields, missing_right=larger_right, weight=weight, means=by_class / weight[:, None]
        )

    def column_splits(self, rows: Ints, fractions: Floats) -> ColumnSplits:
        """Find the best split on each column of a node that holds these `fractions` of `rows`."""
        bins, codes, _, weight, classes = self._data
        splits = ColumnSplits(*np.zeros((4, len(codes))))
        node = _NodeRows(rows, self._y[rows], fractions * weight[rows], fractions)
        min_leaf = self._limits.min_leaf - _ROUNDING

        def search(group: slice) -> None:
            histogram = np.zeros((bins.counts.max() + 3, classes + 2))
            columns = group.start, group.stop
            find_best_split(
                self._data, self._categories, columns, node, min_leaf, histogram, splits
            )

        parallel_map(search, chunks(len(codes), 1 + _CELLS_PER_TASK // len(rows)))
        return splits

    def threshold(self, splits: ColumnSplits, column: int) -> float:
        if self._categories[column]:
            return 0.0
        below, above = int(splits.below[column]), int(splits.above[column])
        return threshold_between(self._data.bins, column, below, above)

    def _best_column(self, splits: ColumnSplits) -> int:
        """Return the column to split on. The first one wins a tie."""
        scores, possible = splits.gain, splits.gain >= 0
        if self._by_ratio and possible.any():
            good = scores >= scores[possible].mean() - _ROUNDING
            scores = np.where(good, splits.ratio, -1)
        return int(np.argmax(scores >= scores.max() - _ROUNDING))

    def _branches(
        self, rows: Ints, fractions: Floats, column: int, below: int
    ) -> Sequence[tuple[int, Ints, Floats]]:
        """Return each branch's level, rows and fractions. A side of a threshold has level -1."""
        codes, is_category = self._data.codes[column, rows], self._categories[column]
        missing = codes == self._data.bins.counts[column]
        unknown_rows, unknown_fractions = rows[missing], fractions[missing]
        rows, fractions, codes = rows[~missing], fractions[~missing], codes[~missing]
        keys = codes if is_category else (codes > below).astype(np.uint8)
        weights = np.bincount(keys, fractions * self._data.weight[rows])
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
def _x_log_x(weight: float) -> float:
    return weight * math.log2(weight) if weight > 0 else 0.0


@kernel(inline=True)
def _entropy(histogram: Floats, at: int) -> float:
    """Return the entropy of bin `at` times its weight.

    A bin holds the weight of each class, then their sum, then its number of rows.
    """
    bits = _x_log_x(histogram[at, -2])
    for code in range(histogram.shape[1] - 2):
        bits -= _x_log_x(histogram[at, code])
    return bits


@kernel
def find_best_split(
    data: BinnedRows,
    categories: Array,
    columns: tuple[int, int],
    node: _NodeRows,
    min_leaf: float,
    histogram: Floats,
    splits: ColumnSplits,
) -> None:
    """Fill `splits` with the best split of `node` on each column in the range `columns`.

    Args:
        categories: For each column, whether it gets a branch for each level.
        min_leaf: At least two branches must have this many rows.
        histogram: Zeroed scratch space with a row for each bin, then one for each side of a cut.
    """
    codes, counts = data.codes, data.bins.counts
    rows, labels, weights, fractions = node
    gains, split_entropies, below, above = splits
    first, stop = columns
    left, right, width = len(histogram) - 2, len(histogram) - 1, histogram.shape[1]
    for column in range(first, stop):
        missing = np.int64(counts[column])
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

        after = 0.0 if categories[column] else np.inf
        branch_terms, previous, large_branches = 0.0, 0, 0
        for code in range(missing):
            if not histogram[code, -1]:
                continue
            if categories[column]:
                after += _entropy(histogram, code)
                branch_terms += _x_log_x(histogram[code, -2])
                large_branches += histogram[code, -1] >= min_leaf
            elif min(histogram[left, -1], histogram[right, -1]) >= min_leaf:
                here = _entropy(histogram, left) + _entropy(histogram, right)
                if here < after - _ROUNDING * total:
                    after, large_branches, below[column], above[column] = here, 2, previous, code
                    branch_terms = _x_log_x(histogram[left, -2]) + _x_log_x(histogram[right, -2])
            previous = code
            for slot in range(width):
                histogram[left, slot] += histogram[code, slot]
                histogram[right, slot] -= histogram[code, slot]
                histogram[code, slot] = 0
        gains[column] = max(before - after, 0.0) / total if large_branches >= 2 else -1
        branch_bits = _x_log_x(total) - branch_terms - _x_log_x(histogram[missing, -2])
        split_entropies[column] = branch_bits / total
        for slot in range(width):
            histogram[missing, slot] = 0
