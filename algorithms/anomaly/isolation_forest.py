"""Isolation forests (Liu, Ting and Zhou, 2008): few random splits isolate an anomalous row.

The score is 2^(−mean depth / expected depth), from 0 to 1. Splits fall only inside the range of a
tree's small sample, so the trees cannot tell a value just outside it from one far outside, and they
never look at a constant column. Each value outside its column's usual range therefore adds to the
score. A category is read as the rarity of its level.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.errors import DamagedModelError
from algorithms.estimator import Explanation
from algorithms.features import Features
from algorithms.parallel import chunks, parallel_map
from algorithms.parameters import param
from algorithms.roles import Detector
from algorithms.rows import Block, Rows
from algorithms.stored import learned, read_only
from algorithms.trees.isolation import add_range_penalties, expected_depth, grow_isolation_tree
from algorithms.trees.model import TreeModel
from algorithms.trees.nodes import GROWING_NODE, MAX_FLOAT
from algorithms.trees.sampling import random_states, tree_rng
from algorithms.trees.target_encoding import TargetEncoder, level_codes
from algorithms.trees.tree_ensemble import PackedTree, TreeEnsemble, pack_tree

_RANGE_SAMPLE_ROWS = 2048
_UNUSUAL_SHARE = 0.002
# Ordinary rows score about 0.45 and the trees give at most 1, so this outranks any of theirs.
_NEW_VALUE_IN_CONSTANT_COLUMN = 0.6
_TREES_PER_TASK = 25


class IsolationForest(TreeModel, Detector, tag="isolation_forest"):
    """Scores a row by how few random cuts set it apart from the others. It assumes no shape for
    normal data, and takes categories and missing values as they are."""

    trees: int = param(100, "How many trees. More are steadier and slower.", ge=1, le=10_000)
    sample_size: int = param(
        256,
        "The rows behind each tree. More can find subtler anomalies, but lets groups of them hide.",
        ge=2,
        le=65_536,
        search=(64, 256, 1024),
    )

    sample_size_: int = learned()
    bounds_: Floats = learned()
    """For each column: its usual minimum and maximum, its scale, and a flat penalty."""

    def scores(self, X: Matrix) -> Floats:
        scores = np.exp2(self.ensemble_.outputs(X))
        add_range_penalties(X, *self._ranges, scores)
        return scores[:, 0]

    def explain(self, X: Matrix) -> Explanation:
        """Scale the depth's Shapley values to the score, and add each out-of-range penalty."""
        mean, contributions = self.ensemble_.shapley_values(X)
        change = math.log(2) * contributions.sum(axis=1, keepdims=True)
        growth = np.divide(np.expm1(change), change, np.ones_like(change), where=change != 0)
        contributions *= np.exp2(mean) * math.log(2) * growth
        add_range_penalties(X, *self._ranges, contributions.reshape(X.shape))
        return Explanation(np.exp2(mean), contributions, "score")

    def summary(self, features: Features) -> dict[str, Any]:
        constant = np.flatnonzero(self.bounds_[:, 3])
        return {
            "trees": self.trees,
            "sample_size": self.sample_size_,
            "constant_columns": [features.names[at] for at in constant],
        }

    def verify(self) -> None:
        super().verify()
        if not (
            self.bounds_.shape == (self.n_features_in_, 4)
            and len(self.ensemble_.encoder) == self.n_features_in_
        ):
            raise DamagedModelError("Its ranges are not those of its columns.")

    @cached_property
    def _ranges(self) -> tuple[Ints, Floats, Floats]:
        columns = self.ensemble_.encoder
        return read_only(columns.layout), read_only(columns.tables), read_only(self.bounds_)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        block = self._training_block(rows)
        columns = _rarity_columns(block, rows.features)
        rng, count = tree_rng(self.seed), len(block.y)
        size = self.sample_size_ = min(self.sample_size, count)
        if np.ptp(block.weight):
            samples = list(
                rng.choice(count, (self.trees, size), p=block.weight / block.weight.sum())
            )
        else:
            samples = [rng.choice(count, size, False, shuffle=False) for _ in range(self.trees)]
        usual = rng.choice(count, min(count, _RANGE_SAMPLE_ROWS), False)
        self.bounds_ = _bounds(block.X, usual, columns)

        states, reading = random_states(self.seed, self.trees), (columns.layout, columns.tables)
        depth, scale = math.ceil(math.log2(size)), -1 / (expected_depth(size) or 1)

        def grow(tree: int) -> PackedTree:
            nodes, order = np.empty(2 * size, GROWING_NODE), np.arange(len(columns))
            used = grow_isolation_tree(
                block.X, *reading, samples[tree], order, depth, states[tree], nodes
            )
            nodes = nodes[:used]
            return pack_tree(nodes, len(columns), scale * nodes["value"][nodes["child"] == 0, None])

        # Growing a small tree takes less time than handing it to another thread.
        groups = chunks(self.trees, _TREES_PER_TASK if size > 1000 else self.trees)
        grown = parallel_map(lambda group: list(map(grow, range(group.start, group.stop))), groups)
        trees = [tree for group in grown for tree in group]
        self.ensemble_ = TreeEnsemble.of(columns, trees, np.zeros(1), self.trees)
        progress(1.0)


def _rarity_columns(block: Block, features: Features) -> TargetEncoder:
    """Encode each category by how rare its level is, and leave numbers as they are."""
    columns: list[tuple[int, Floats | None]] = [(at, None) for at in range(len(features))]
    for at, names in features.levels.items():
        counts = np.bincount(level_codes(block.X[:, at], len(names)), minlength=len(names) + 1)
        seen = counts > 0
        # Equally common levels get slightly different values, so that a cut can part them.
        rarity = np.linspace(0, 0.25, len(counts)) - np.log(np.maximum(counts, 0.5))
        # Where some levels occur only once, a new one is no stranger than they are.
        rarity[~seen] = rarity[seen].max() if (counts == 1).sum() > 1 else rarity[-1]
        columns[at] = at, rarity
    return TargetEncoder.of(len(features), columns)


def _bounds(X: Matrix, usual: Ints, columns: TargetEncoder) -> Floats:
    """Compute `IsolationForest.bounds_`. The `usual` rows give the range, and all the scale."""
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    for at in np.flatnonzero(columns.has_table).tolist():
        values = columns.column_values(X, at)
        low[at], high[at] = values.min(), values.max()
    ordered = np.sort(np.clip(columns.values(X[usual]), -MAX_FLOAT, MAX_FLOAT), axis=1)
    known = np.count_nonzero(~np.isnan(ordered), axis=1)
    margin, each = (known * _UNUSUAL_SHARE).astype(int), np.arange(len(ordered))
    low, high = np.clip([low, high], -MAX_FLOAT / 2, MAX_FLOAT / 2)
    first = np.where(known, ordered[each, margin], low)
    last = np.where(known, ordered[each, known - 1 - margin], high)
    varied, empty = low < high, np.isnan(low)
    scale = np.where(varied, high - low, np.fmax(abs(low), 1))
    # A column that was always missing has a range that holds nothing.
    first[empty], last[empty] = 1, -1
    return np.stack([first, last, scale, ~varied * _NEW_VALUE_IN_CONSTANT_COLUMN], axis=1)
