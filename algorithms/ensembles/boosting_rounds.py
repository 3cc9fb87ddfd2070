"""The rounds of gradient boosting: each grows one tree for every output of the loss."""

from functools import partial
from typing import Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.ensembles.losses import Loss, ScoredRows
from algorithms.parallel import chunks, parallel_map, thread_count
from algorithms.trees.binning import BinnedRows
from algorithms.trees.leafwise import (
    BinnedColumns,
    LeafwiseLimits,
    add_leaf_values,
    grow_leafwise,
    route_rows,
)
from algorithms.trees.tree_ensemble import PackedTree, pack_tree

_SCORES_PER_TASK = 32_768
# Without validation rows, the cost curve is measured on about this many training rows.
_COST_CURVE_ROWS = 2000


class BoostingRounds:
    """An endless iterator of rounds, which keeps the rows' scores up to date.

    Args:
        training: The rows that trees are grown on.
        validation: Rows in the same bins on which `cost` is measured, if there are any.
        learning_rate: The share of each leaf's value that is kept.
        column_share: The share of the columns that `rng` draws for each round.
    """

    def __init__(
        self,
        loss: Loss,
        training: BinnedRows,
        validation: BinnedRows | None,
        limits: LeafwiseLimits,
        learning_rate: float,
        column_share: float,
        rng: np.random.Generator,
    ) -> None:
        self._columns = BinnedColumns.of(training.bins, training.codes)
        self._limits, self._learning_rate, self._rng = limits, learning_rate, rng
        self._columns_per_round = max(1, round(column_share * len(training.codes)))
        cells = limits.leaves * int(self._columns.starts[-1]) * min(loss.outputs, thread_count())
        cells += 3 * loss.outputs * len(training.y)
        memory.require(8 * cells, "Boosting", "use fewer rows or leaves")

        self.initial_scores = loss.initial_scores(training.y, training.weight)
        self._training = self._scored(training)
        self._validation = (validation.codes, self._scored(validation)) if validation else None
        self._gradients, self._hessians = np.empty((2, *self._training.scores.shape))
        # The cost keeps the first round's loss, so that it can be compared between rounds.
        self._loss = loss.adapted_to(self._training)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[PackedTree]:
        loss, rows = self._loss.adapted_to(self._training), self._training
        parallel_map(
            lambda part: loss.derivatives(rows, part, self._gradients, self._hessians),
            chunks(len(rows.y), 1 + _SCORES_PER_TASK // loss.outputs),
        )
        grow = partial(self._grow_tree, loss, *self._draw_columns())
        return parallel_map(grow, range(loss.outputs))

    def cost(self) -> float:
        """Return the mean loss so far: of the validation rows, or else of some training rows."""
        if self._validation:
            rows, step = self._validation[1], 1
        else:
            rows, step = self._training, 1 + len(self._training.y) // _COST_CURVE_ROWS
        weight = rows.weight[::step]
        with np.errstate(all="ignore"):
            losses = self._loss.row_losses(rows.y[::step], rows.scores[:, ::step])
            return float(weight.dot(losses) / weight.sum())

    def _scored(self, rows: BinnedRows) -> ScoredRows:
        scores = np.repeat(self.initial_scores[:, None], len(rows.y), axis=1)
        return ScoredRows(rows.y, rows.weight, scores)

    def _draw_columns(self) -> tuple[Ints, BinnedColumns]:
        """Return the positions and the bins of the columns that this round may split on."""
        bins, codes, _ = self._columns
        if self._columns_per_round == len(codes):
            return np.arange(len(codes)), self._columns
        drawn = np.sort(self._rng.choice(len(codes), self._columns_per_round, replace=False))
        return drawn, BinnedColumns.of(bins.take(drawn), codes[drawn])

    def _grow_tree(
        self, loss: Loss, positions: Ints, columns: BinnedColumns, output: int
    ) -> PackedTree:
        """Grow the tree of one output, and add it to the training and validation scores."""
        gradients, hessians = self._gradients[output], self._hessians[output]
        nodes, rows = grow_leafwise(columns, gradients, hessians, self._limits)
        if columns is not self._columns:
            nodes["column"] = positions[nodes["column"]] * (nodes["child"] > 0)
        (leaves,) = (nodes["child"] == 0).nonzero()
        rows_by_leaf = (rows[nodes["start"][at] : nodes["stop"][at]] for at in leaves)
        values: Floats = loss.leaf_values(
            nodes["value"][leaves], rows_by_leaf, self._training, self._limits.l2
        )
        nodes["value"][leaves] = values
        add_leaf_values(nodes, rows, self._learning_rate, self._training.scores[output])
        if self._validation:
            self._add_to_validation(nodes, output, *self._validation)
        return pack_tree(nodes, len(self._columns.codes), self._learning_rate * values[:, None])

    def _add_to_validation(
        self, nodes: Array, output: int, codes: Array, scored: ScoredRows
    ) -> None:
        rows = np.arange(len(scored.y), dtype=np.uint32)
        route_rows(nodes, codes, self._columns.bins.counts, rows)
        add_leaf_values(nodes, rows, self._learning_rate, scored.scores[output])
