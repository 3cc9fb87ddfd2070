"""The rounds of gradient boosting: each grows a tree for every output of the loss, or one for all.

A tree that all classes share is grown on a random projection of their gradients, and its leaves
then take a Newton step for each class (SketchBoost; Iosipoi and Vakhrushev, 2022).
"""

from typing import NamedTuple, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats
from algorithms.ensembles.losses import Loss, ScoredRows
from algorithms.parallel import chunks, parallel_map, thread_count
from algorithms.trees.binning import BinnedRows
from algorithms.trees.gradient_histogram import BinnedColumns
from algorithms.trees.leaf_rows import add_leaf_values, newton_steps, route_rows
from algorithms.trees.leafwise import LeafwiseLimits, RowBuffers, grow_leafwise
from algorithms.trees.monotone import monotone_values
from algorithms.trees.tree_ensemble import PackedTree, pack_tree

_SCORES_PER_TASK = 131_072
# Without validation rows, the cost curve is measured on about this many training rows.
_COST_CURVE_ROWS = 2000
# A rare class has a tiny hessian, so its Newton step in a shared leaf is capped at this.
_MAX_SHARED_STEP = 5.0


class RoundSettings(NamedTuple):
    """How each round's trees are grown."""

    limits: LeafwiseLimits
    learning_rate: float
    """The share of each leaf's value that is kept."""
    row_share: float = 1.0
    column_share: float = 1.0
    shared_trees: bool = False


class BoostingRounds:
    """An endless iterator of rounds, which keeps the rows' scores up to date.

    Args:
        training: The rows that trees are grown on.
        validation: Rows in the same bins on which `cost` is measured, if there are any.
        usable: Outputs by columns: whether that output's trees may split on that column.
        directions: For each column, 1 or -1 if scores may only rise or fall with it, or else 0.
        rng: Draws each round's rows, columns and random splits.
    """

    def __init__(
        self,
        loss: Loss,
        training: BinnedRows,
        validation: BinnedRows | None,
        usable: Array,
        directions: Floats,
        settings: RoundSettings,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._rng = settings, rng
        self._shares_trees = settings.shared_trees and loss.outputs > 1
        self._columns = [
            BinnedColumns.of(training.bins, training.codes, directions, np.flatnonzero(own))
            for own in ([usable.any(axis=0)] if self._shares_trees else usable)
        ]
        self._is_monotone = directions.any()
        self._rows = np.arange(len(training.y), dtype=np.uint32)
        self._buffers = RowBuffers(len(training.y))
        self._random_states = rng.spawn(1)[0].integers(2**63, size=(loss.outputs, 1), dtype="u8")
        histogram = max(int(columns.starts[-1]) for columns in self._columns)
        cells = settings.limits.leaves * histogram * min(loss.outputs, thread_count())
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
        loss = self._update_derivatives()
        drawn, others = self._draw_rows()
        columns = list(map(self._draw_columns, self._columns))
        if self._shares_trees:
            return [self._grow_shared_tree(columns[0], drawn, others)]
        return parallel_map(
            lambda output: self._grow_tree(loss, output, columns[output], drawn, others),
            range(loss.outputs),
        )

    def residuals(self) -> Floats:
        """Return the training rows' unweighted negative gradients, as outputs by rows."""
        self._update_derivatives()
        residuals: Floats = -self._gradients / self._training.weight
        return residuals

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

    def _update_derivatives(self) -> Loss:
        """Compute the gradients and hessians at the scores so far, and return this round's loss."""
        loss, rows = self._loss.adapted_to(self._training), self._training
        parallel_map(
            lambda part: loss.derivatives(rows, part, self._gradients, self._hessians),
            chunks(len(rows.y), 1 + _SCORES_PER_TASK // loss.outputs),
        )
        return loss

    def _draw_rows(self) -> tuple[Array, Array]:
        """Return the rows that this round's trees are grown on, and the others."""
        if (share := self._settings.row_share) < 1:
            is_drawn = self._rng.random(len(self._rows), np.float32) < share
            if is_drawn.any():
                return self._rows.compress(is_drawn), self._rows.compress(~is_drawn)
        return self._rows, self._rows[:0]

    def _draw_columns(self, columns: BinnedColumns) -> BinnedColumns:
        """Return the columns that one tree may split on."""
        count = max(1, round(self._settings.column_share * len(columns.used)))
        if count == len(columns.used):
            return columns
        drawn = np.sort(self._rng.permutation(columns.used)[:count])
        return BinnedColumns.of(columns.bins, columns.codes, columns.directions, drawn)

    def _grow_tree(
        self, loss: Loss, output: int, columns: BinnedColumns, drawn: Array, others: Array
    ) -> PackedTree:
        """Grow the tree of one output on the `drawn` rows, and add it to the scores of all rows."""
        limits, state = self._settings.limits, self._random_states[output]
        gradients, hessians = self._gradients[output], self._hessians[output]
        nodes, rows = grow_leafwise(
            columns, drawn, gradients, hessians, limits, state, self._buffers
        )
        (leaves,) = (nodes["child"] == 0).nonzero()
        rows_by_leaf = (rows[nodes["start"][at] : nodes["stop"][at]] for at in leaves)
        values = loss.leaf_values(nodes["value"][leaves], rows_by_leaf, self._training, limits.l2)
        if self._is_monotone:
            values = monotone_values(nodes, values, columns.directions)
        return self._add_tree(nodes, rows, others, values[:, None], slice(output, output + 1))

    def _grow_shared_tree(self, columns: BinnedColumns, drawn: Array, others: Array) -> PackedTree:
        """Grow one tree whose leaves have a value for every output."""
        limits, state = self._settings.limits, self._random_states[0]
        axis = self._rng.normal(size=len(self._gradients))
        gradients, hessians = axis @ self._gradients, axis**2 @ self._hessians
        nodes, rows = grow_leafwise(
            columns, drawn, gradients, hessians, limits, state, self._buffers
        )
        values = newton_steps(nodes, rows, self._gradients, self._hessians, limits.l2)
        values = values.clip(-_MAX_SHARED_STEP, _MAX_SHARED_STEP)
        return self._add_tree(nodes, rows, others, values, slice(None))

    def _add_tree(
        self, nodes: Array, rows: Array, others: Array, values: Floats, outputs: slice
    ) -> PackedTree:
        """Add a tree to the scores of its own `rows`, of the `others` and of validation rows."""
        columns, steps = self._columns[0], self._settings.learning_rate * values
        add_leaf_values(nodes, rows, steps, self._training.scores[outputs])

        def add_to(codes: Array, rows: Array, scored: ScoredRows) -> None:
            route_rows(nodes, codes, columns.bins.counts, rows)
            add_leaf_values(nodes, rows, steps, scored.scores[outputs])

        if len(others):
            add_to(columns.codes, others.copy(), self._training)
        if self._validation:
            codes, scored = self._validation
            add_to(codes, np.arange(len(scored.y), dtype=np.uint32), scored)
        return pack_tree(nodes, len(columns.codes), steps)
