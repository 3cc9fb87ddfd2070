"""The columns that trees compare with thresholds: numbers as they are, categories put in order.

For two classes or a number, the best way to part a category's levels in two is a cut in their
order by mean target (Fisher, 1958). Ordering once, before growing, keeps every node a plain
comparison. With many levels that order would memorise the targets, so each row gets its level's
mean over other rows instead, beside the level's code, which tells levels apart without them.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.errors import DamagedModelError
from algorithms.features import Features
from algorithms.rows import Block
from algorithms.stored import Stored
from algorithms.trees.draws import generator

_FOLDS = 10
_MAX_DIRECTIONS = 4


class Columns(Stored, tag="target_encoder"):
    """For each column, the feature that it reads and, for a category, each level's value."""

    feature_count: int
    layout: Ints
    """Columns by: the feature; where its table starts, or -1; its number of levels."""
    tables: Floats
    """A table has a value for each level, then one for a missing or unseen level."""

    @classmethod
    def of(cls, feature_count: int, columns: Sequence[tuple[int, Floats | None]]) -> Self:
        """From each column's feature and table."""
        layout, tables, start = [], [np.empty(0)], 0
        for feature, table in columns:
            layout.append((feature, -1, 0) if table is None else (feature, start, len(table) - 1))
            if table is not None:
                tables.append(table)
                start += len(table)
        return cls(
            feature_count=feature_count,
            layout=np.array(layout, np.int32).reshape(-1, 3),
            tables=np.concatenate(tables),
        )

    @classmethod
    def plain(cls, feature_count: int) -> Self:
        """Every feature as it is."""
        return cls.of(feature_count, [(feature, None) for feature in range(feature_count)])

    def __len__(self) -> int:
        return len(self.layout)

    @property
    def features(self) -> Ints:
        return self.layout[:, 0]

    def table(self, column: int) -> Floats | None:
        _, start, levels = self.layout[column]
        return None if start < 0 else self.tables[start : start + levels + 1]

    def values(self, X: Matrix) -> list[Floats]:
        """Each column's values for the rows of `X`."""
        return [self.column_values(X, column) for column in range(len(self))]

    def column_values(self, X: Matrix, column: int) -> Floats:
        values: Floats = X[:, self.features[column]]
        table = self.table(column)
        return values if table is None else table[level_codes(values, len(table) - 1)]

    def shares(self, columns: Ints, amounts: Floats) -> Floats:
        """Each feature's share of `amounts`, which belong to `columns`."""
        sums = np.bincount(self.features[columns], amounts, self.feature_count)
        shares: Floats = sums / (sums.sum() or 1)
        return shares

    def verify(self) -> None:
        features, starts, levels = self.layout.astype(np.int64).T
        known = (features >= 0) & (features < self.feature_count)
        tabled = (starts < 0) | ((levels >= 0) & (starts + levels < len(self.tables)))
        if not (len(self) and known.all() and tabled.all()):
            raise DamagedModelError("A column of its trees reads a value that does not exist.")


def level_codes(column: Floats, levels: int) -> Ints:
    """A category's codes, with `levels` for a missing or unknown one."""
    return np.where((column >= 0) & (column < levels), column, levels).astype(np.intp)


def ordered_columns(
    block: Block, features: Features, classes: int, seed: int
) -> tuple[Columns, list[Floats]]:
    """The columns for a target of so many `classes` (0 for a number), and their training values."""
    columns: list[tuple[int, Floats | None]] = []
    values = []
    few = np.clip(len(block.y) // 100, 8, 64)
    for feature in range(len(features)):
        column = block.X[:, feature]
        if feature in features.levels:
            levels = _Levels(block, column, len(features.levels[feature]), classes)
            if np.count_nonzero(levels.weights[:-1]) <= few:
                ranks = levels.ranks()
                columns.append((feature, ranks))
                values.append(ranks[levels.codes])
                continue
            for effect in levels.effects(_MAX_DIRECTIONS):
                table, from_others = levels.means(effect, seed)
                columns.append((feature, table))
                values.append(from_others)
        columns.append((feature, None))
        values.append(column)
    return Columns.of(len(features), columns), values


class _Levels:
    """One category's levels, a missing one last, and how the target differs between them."""

    def __init__(self, block: Block, column: Floats, count: int, classes: int) -> None:
        self.codes = level_codes(column, count)
        self.y, self.weight, self.classes = block.y, block.weight / block.weight.mean(), classes
        self.weights = np.bincount(self.codes, self.weight, count + 1)

    def effects(self, most: int) -> list[Floats]:
        """The centred target. Classes are scored along the axes on which levels differ most."""
        targets = [self.y]
        if self.classes > 2:
            counts = sparse.csr_array((self.weight, (self.codes, self.y)))
            scaled = counts / np.sqrt(np.maximum(counts.sum(axis=1), 1e-300))[:, None]
            totals = counts.sum(axis=0)
            scatter = (scaled.T @ scaled).toarray() - np.outer(totals, totals) / totals.sum()
            axes = np.linalg.eigh(scatter).eigenvectors.T[::-1]
            targets = [axis[self.y] for axis in axes[: min(most, self.classes - 1)]]
        return [target - np.average(target, weights=self.weight) for target in targets]

    def ranks(self) -> Floats:
        """Each level's place by mean target; NaN for the missing level and those with no rows."""
        sums = np.bincount(self.codes, self.weight * self.effects(1)[0], len(self.weights))
        seen = np.flatnonzero(self.weights[:-1])
        ranks = np.full(len(sums), np.nan)
        ranks[seen[np.argsort(sums[seen] / self.weights[seen], kind="stable")]] = range(len(seen))
        return ranks

    def means(self, effect: Floats, seed: int) -> tuple[Floats, Floats]:
        """Each level's mean `effect`, and for each row that mean over the other folds.

        Means shrink towards 0 by the ratio of the variance within levels to that between them.
        """
        folds = generator(seed).integers(_FOLDS, size=len(effect))
        cells, size = self.codes * _FOLDS + folds, len(self.weights) * _FOLDS
        fold_sums = np.bincount(cells, self.weight * effect, size)
        fold_weights = np.bincount(cells, self.weight, size)
        sums = fold_sums.reshape(-1, _FOLDS).sum(axis=1)

        seen = np.flatnonzero(self.weights)
        explained = np.sum(sums[seen] ** 2 / self.weights[seen])
        within = (self.weight @ effect**2 - explained) / max(len(effect) - len(seen), 1)
        across = (explained - len(seen) * within) / len(effect)
        prior = np.clip(within / across, 1, 100) if across > 0 else 100

        other_weights = self.weights[self.codes] - fold_weights[cells]
        from_others = (sums[self.codes] - fold_sums[cells]) / (other_weights + prior)
        return sums / (self.weights + prior), from_others
