"""Random forests (Breiman, 2001): the mean of deep trees that randomness makes different."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.features import Features
from algorithms.parallel import chunks, distribute, parallel_map, thread_count
from algorithms.parameters import param
from algorithms.rows import Rows
from algorithms.stored import learned
from algorithms.trees.binning import BinnedRows
from algorithms.trees.cart import MIXED, GrowthLimits, class_totals, grow_cart
from algorithms.trees.model import (
    MAX_DEPTH,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    max_depth_param,
    min_leaf_param,
)
from algorithms.trees.sampling import BootstrapSampler, random_states, tree_rng
from algorithms.trees.target_encoding import TargetEncoder
from algorithms.trees.tree_ensemble import PackedTree, TreeEnsemble, pack_tree

# With this many rows, the standard error of an out-of-bag accuracy is 0.005 or less.
_MAX_OUT_OF_BAG_ROWS = 10_000
# Those rows are copied a few at a time, since a wide table's would be larger than its forest.
_ROWS_PER_TASK, _CELLS_PER_TASK = 512, 1 << 16


class RandomForest(TreeModel, tag="random_forest"):
    """Each tree grows on a bootstrap sample, choosing each split among a few random columns."""

    flexibility: ClassVar[str] = "min_leaf"

    trees: int = param(100, "How many trees. More are steadier and slower.", ge=1, le=10_000)
    max_depth: int | None = max_depth_param()
    min_leaf: int = min_leaf_param(1, 30, 10, 3, 1)
    column_share: float | None = param(
        None,
        "The share of the columns that each split chooses from. Null means the square root of "
        "their number for classes, and all of them for a number.",
        gt=0,
        le=1,
        search=(0.15, 0.33, 0.6, 1.0),
    )

    out_of_bag_score_: float | None = learned()
    """Accuracy or R² when each row is predicted only by the trees that did not grow on it."""

    def summary(self, features: Features) -> dict[str, Any]:
        metric = "accuracy" if self._class_count else "r2"
        out_of_bag = {metric: self.out_of_bag_score_}
        return self._common_summary(features) | {"trees": self.trees, "out_of_bag": out_of_bag}

    def _fit(self, rows: Rows, progress: Progress) -> None:
        block = self._training_block(self._weighted(rows))
        data, encoder, values = self._binned_rows(block, rows.features)
        limits = GrowthLimits(
            self.max_depth or MAX_DEPTH, self.min_leaf, 0.0, self._columns_per_split(len(encoder))
        )
        count, sampler = len(data.y), BootstrapSampler(data.weight)
        rng = tree_rng(self.seed)
        scored = np.sort(rng.choice(count, min(count, _MAX_OUT_OF_BAG_ROWS), replace=False))

        def grow(first_state: Array) -> tuple[PackedTree, Array]:
            state = first_state.copy()
            drawn, counts = sampler.bootstrap(state)
            tree = _grow_tree(data._replace(weight=counts), drawn, limits, state)
            return tree, counts[scored] > 0

        states = list(random_states(self.seed, self.trees))
        grown: list[tuple[PackedTree, Array]] = []
        for wave in chunks(self.trees, max(20, 10 * thread_count())):
            grown += distribute(grow, states[wave])
            self._require_room(grown[0][0])
            progress(wave.stop / self.trees)

        trees, in_bag = zip(*grown, strict=True)
        # Most leaves hold a single class. Those share one row of values, which keeps models small.
        pure = np.eye(data.classes) if data.classes else None
        self.ensemble_ = TreeEnsemble.of(
            encoder, trees, np.zeros(self._output_count), self.trees, shared=pure
        )
        outputs = self._out_of_bag_outputs(block.X, values, scored, np.stack(in_bag, axis=1))
        self.out_of_bag_score_ = _out_of_bag_score(
            data, scored, outputs, 1 - np.mean(in_bag, axis=0)
        )

    def _columns_per_split(self, columns: int) -> int:
        if self.column_share is not None:
            return max(1, round(self.column_share * columns))
        return math.isqrt(columns) if self._class_count else columns

    def _require_room(self, typical: PackedTree) -> None:
        """Refuse a forest that will not fit in memory. Its trees exist twice while being joined."""
        size = 2 * (self.trees * sum(part.nbytes for part in typical) + 8 * self._class_count**2)
        memory.require(size, "This forest", "use fewer trees or a larger min_leaf")

    def _out_of_bag_outputs(
        self, X: Matrix, values: list[Floats], scored: Ints, in_bag: Array
    ) -> Floats:
        """Predict the `scored` rows, leaving out the trees whose bootstrap sample held each row."""
        encoder = self.ensemble_.encoder
        ensemble = replace(self.ensemble_, encoder=TargetEncoder.identity(len(values)))
        categories = np.flatnonzero(encoder.has_table).tolist()

        def predict(part: slice) -> Floats:
            cells = X[scored[part]].take(encoder.features, axis=1)
            # Use the out-of-fold encodings, because the tables have seen each row's own target.
            for column in categories:
                cells[:, column] = values[column][scored[part]]
            return ensemble.outputs(cells, in_bag[part])

        rows_per_task = min(_ROWS_PER_TASK, 1 + _CELLS_PER_TASK // len(values))
        return np.concatenate(parallel_map(predict, chunks(len(scored), rows_per_task)))


def _out_of_bag_score(
    data: BinnedRows, scored: Ints, outputs: Floats, tree_shares: Floats
) -> float | None:
    """Return the accuracy or R² of `outputs`, each summed over its share of the trees."""
    if not (predicted := tree_shares > 0).any():
        return None
    outputs, rows = outputs[predicted] / tree_shares[predicted, None], scored[predicted]
    y, weight = data.y[rows], data.weight[rows]
    if data.classes:
        return float(np.average(outputs.argmax(axis=1) == y, weights=weight))
    variance = weight @ (y - np.average(y, weights=weight)) ** 2
    return float(1 - weight @ (y - outputs[:, 0]) ** 2 / variance) if variance else None


def _grow_tree(data: BinnedRows, rows: Array, limits: GrowthLimits, state: Array) -> PackedTree:
    nodes = grow_cart(data, rows, limits, state, np.arange(len(data.codes)))
    leaves = np.flatnonzero(nodes["child"] == 0)
    values = nodes["value"][leaves]
    if not data.classes:
        return pack_tree(nodes, len(data.codes), values[:, None])
    mixed = np.flatnonzero(values == MIXED)
    weights = class_totals(data, rows, nodes[leaves[mixed]])
    values[mixed] = data.classes + np.arange(len(mixed))
    return pack_tree(nodes, len(data.codes), weights / weights.sum(axis=1, keepdims=True), values)


class RandomForestClassifier(RandomForest, TreeClassifier, tag="random_forest_classifier"):
    """Many deep decision trees, each grown on a random sample, vote on the class. A strong model
    for most tables that needs no tuning."""


class RandomForestRegressor(RandomForest, TreeRegressor, tag="random_forest_regressor"):
    """The mean of many deep decision trees, each grown on a random sample. A strong model for most
    tables that needs no tuning; it never predicts outside the range of the training targets."""
