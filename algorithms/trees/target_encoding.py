"""Turning features into the columns that trees compare with thresholds.

A number is its own column. For two classes or a numeric target, the best way to divide a category's
levels in two is a cut in their order by mean target (Fisher, 1958). Ranking them once, before
growing, keeps every node a plain comparison. With many levels the ranks would memorise the targets,
so each row gets its level's out-of-fold mean target instead. The level's code is then a further
column, which tells levels apart without using the targets.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.errors import DamagedModelError
from algorithms.features import Features
from algorithms.rows import Block
from algorithms.stored import Stored
from algorithms.trees.sampling import tree_rng

_FOLDS = 10
_MAX_CLASS_AXES = 4


class TargetEncoder(Stored, tag="target_encoder"):
    """Maps a matrix of features to the columns of a tree. A category may have several columns."""

    feature_count: int
    layout: Ints
    """One row for each column: its feature, the start of its table or -1, its number of levels, a
    second feature or -1, and that one's number of levels. Columns with a second feature come last.
    """
    tables: Floats
    """All tables, end to end. Each has a value for every level, then one for a missing level.
    The table of a pair has such a row of values for each level of its second feature."""

    @classmethod
    def of(cls, feature_count: int, columns: Sequence[tuple[int, Floats | None]]) -> Self:
        """Build an encoder from each column's feature and its table, which is None for a number."""
        empty = cls(feature_count=feature_count, layout=np.empty((0, 5), int), tables=np.empty(0))
        return empty.extended([((feature,), table) for feature, table in columns])

    def extended(self, columns: Sequence[tuple[tuple[int, ...], Floats | None]]) -> Self:
        """Add columns that each read one feature, or two through a table of two dimensions."""
        layout, tables, start = self.layout.tolist(), [self.tables], len(self.tables)
        for (feature, *second), table in columns:
            if table is None:
                layout.append((feature, -1, 0, -1, 0))
                continue
            pair = (*second, len(table) - 1) if second else (-1, 0)
            layout.append((feature, start, table.shape[-1] - 1, *pair))
            tables.append(table.ravel())
            start += table.size
        rows = np.array(layout, np.int32).reshape(-1, 5)
        return replace(self, layout=rows, tables=np.concatenate(tables))

    @classmethod
    def identity(cls, feature_count: int) -> Self:
        """Build an encoder that passes every feature through unchanged."""
        return cls.of(feature_count, [(feature, None) for feature in range(feature_count)])

    def __len__(self) -> int:
        return len(self.layout)

    @property
    def features(self) -> Ints:
        return self.layout[:, 0]

    @property
    def has_table(self) -> Array:
        """For each column, whether its values are looked up by a category's level."""
        return self.layout[:, 1] >= 0

    @property
    def pairs(self) -> Ints:
        """The two features of each column that reads a pair."""
        pairs: Ints = self.layout[self.layout[:, 3] >= 0][:, [0, 3]]
        return pairs

    def table(self, column: int) -> Floats | None:
        _, start, levels, _, other_levels = self.layout[column]
        return None if start < 0 else self.tables[start : start + (levels + 1) * (other_levels + 1)]

    def values(self, X: Matrix) -> list[Floats]:
        """Return each column's values for the rows of `X`."""
        return [self.column_values(X, column) for column in range(len(self))]

    def column_values(self, X: Matrix, column: int) -> Floats:
        feature, start, levels, other, other_levels = self.layout[column]
        values: Floats = X[:, feature]
        if start < 0:
            return values
        cells = level_codes(values, levels)
        if other >= 0:
            cells += (levels + 1) * level_codes(X[:, other], other_levels)
        looked_up: Floats = self.tables[start + cells]
        return looked_up

    def feature_shares(self, amounts: Floats) -> Floats:
        """Given an amount for each column, return each feature's share of the total."""
        seconds = np.where(self.layout[:, 3] < 0, self.features, self.layout[:, 3])
        sums = np.bincount(np.append(self.features, seconds), [*amounts] * 2, self.feature_count)
        shares: Floats = sums / (sums.sum() or 1)
        return shares

    def verify(self) -> None:
        features, starts, levels, others, other_levels = self.layout.astype(np.int64).T
        known = (features >= 0) & (np.maximum(features, others) < self.feature_count)
        ends = starts + (levels + 1) * (other_levels + 1)
        tabled = (starts < 0) | ((levels >= 0) & (other_levels >= 0) & (ends <= len(self.tables)))
        pairs_are_last = (others[len(self) - len(self.pairs) :] >= 0).all()
        if not (len(self) and known.all() and tabled.all() and pairs_are_last):
            raise DamagedModelError("A column of its trees reads a value that does not exist.")


def level_codes(column: Floats, levels: int) -> Ints:
    """Return a category's codes as integers, with `levels` standing for a missing or unseen one."""
    return np.where((column >= 0) & (column < levels), column, levels).astype(np.intp)


def fit_target_encoder(
    block: Block, features: Features, classes: int, seed: int, as_codes: Sequence[int] = ()
) -> tuple[TargetEncoder, list[Floats]]:
    """Return the encoder and each column's training values.

    `classes` is 0 for a numeric target. The categories in `as_codes` keep only their codes.
    """
    columns: list[tuple[int, Floats | None]] = []
    values = []
    for feature in range(len(features)):
        column = block.X[:, feature]
        if feature in features.levels and feature not in as_codes:
            levels = LevelStatistics.of(block, features, feature, classes)
            if levels.are_few:
                ranks = levels.ranks()
                columns.append((feature, ranks))
                values.append(ranks[levels.codes])
                continue
            for target in levels.centred_targets(_MAX_CLASS_AXES):
                table, out_of_fold = levels.means(target, seed)
                columns.append((feature, table))
                values.append(out_of_fold)
        columns.append((feature, None))
        values.append(column)
    return TargetEncoder.of(len(features), columns), values


class LevelStatistics:
    """Measures how the target differs between one category's levels. The missing level is last."""

    def __init__(self, block: Block, codes: Ints, size: int, classes: int = 0) -> None:
        self.codes = codes
        self.y, self.weight, self.classes = block.y, block.weight / block.weight.mean(), classes
        self.weights = np.bincount(self.codes, self.weight, size)

    @classmethod
    def of(cls, block: Block, features: Features, feature: int, classes: int = 0) -> Self:
        count = len(features.levels[feature])
        return cls(block, level_codes(block.X[:, feature], count), count + 1, classes)

    @property
    def are_few(self) -> bool:
        """Whether the levels have so many rows that ranking them cannot memorise the targets."""
        return bool(np.count_nonzero(self.weights[:-1]) <= np.clip(len(self.y) // 100, 8, 64))

    def centred_targets(self, max_axes: int) -> list[Floats]:
        """Return the target less its mean.

        Three or more classes give up to `max_axes` numeric targets: their scores on the principal
        axes along which the levels' class shares differ.
        """
        targets = [self.y]
        if self.classes > 2:
            counts = sparse.csr_array((self.weight, (self.codes, self.y)))
            scaled = counts / np.sqrt(np.maximum(counts.sum(axis=1), 1e-300))[:, None]
            totals = counts.sum(axis=0)
            scatter = (scaled.T @ scaled).toarray() - np.outer(totals, totals) / totals.sum()
            axes = np.linalg.eigh(scatter).eigenvectors.T[::-1]
            targets = [axis[self.y] for axis in axes[: min(max_axes, self.classes - 1)]]
        return [target - np.average(target, weights=self.weight) for target in targets]

    def ranks(self) -> Floats:
        """Rank the levels by mean target. The missing level and levels without rows get NaN."""
        sums = np.bincount(self.codes, self.weight * self.centred_targets(1)[0], len(self.weights))
        seen = np.flatnonzero(self.weights[:-1])
        ranks = np.full(len(sums), np.nan)
        ranks[seen[np.argsort(sums[seen] / self.weights[seen], kind="stable")]] = range(len(seen))
        return ranks

    def means(self, target: Floats, seed: int) -> tuple[Floats, Floats]:
        """Return each level's mean `target`, and for each row that mean over the other folds.

        Means shrink towards 0 by the ratio of the variance within levels to that between them.
        """
        folds = tree_rng(seed).integers(_FOLDS, size=len(target))
        cells, size = self.codes * _FOLDS + folds, len(self.weights) * _FOLDS
        fold_sums = np.bincount(cells, self.weight * target, size)
        fold_weights = np.bincount(cells, self.weight, size)
        sums = fold_sums.reshape(-1, _FOLDS).sum(axis=1)

        seen = np.flatnonzero(self.weights)
        explained = np.sum(sums[seen] ** 2 / self.weights[seen])
        within = (self.weight @ target**2 - explained) / max(len(target) - len(seen), 1)
        between = (explained - len(seen) * within) / len(target)
        prior = np.clip(within / between, 1, 100) if between > 0 else 100

        other_weights = self.weights[self.codes] - fold_weights[cells]
        out_of_fold = (sums[self.codes] - fold_sums[cells]) / (other_weights + prior)
        return sums / (self.weights + prior), out_of_fold
