"""Random forests (Breiman, 2001): the mean of deep trees that were made to differ."""

import math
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
from algorithms.trees.cart import MIXED, Limits, Sample, class_weights, grow_cart
from algorithms.trees.columns import Columns
from algorithms.trees.draws import BootstrapSampler, generator, random_states
from algorithms.trees.model import (
    DEEPEST,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    max_depth_param,
    min_leaf_param,
)
from algorithms.trees.tree_ensemble import Tree, TreeEnsemble, packed

# The out-of-bag score comes from this many rows at most: its standard error is then 0.005 or less.
_SCORED_ROWS = 10_000
# Those rows are copied a few at a time, since a wide table's would outweigh its forest.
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
    """Accuracy or R², each row being answered by only the trees that did not grow on it."""

    def summary(self, features: Features) -> dict[str, Any]:
        metric = "accuracy" if self._class_count else "r2"
        out_of_bag = {metric: self.out_of_bag_score_}
        return self._shape(features) | {"trees": self.trees, "out_of_bag": out_of_bag}

    def _fit(self, rows: Rows, progress: Progress) -> None:
        block = self._whole(self._weighted(rows))
        sample, columns, values = self._sample(block, rows.features)
        limits = Limits(self.max_depth or DEEPEST, self.min_leaf, 0.0, self._tried(len(columns)))
        count, urn = len(sample.y), BootstrapSampler(sample.weight)
        rng = generator(self.seed)
        scored = np.sort(rng.choice(count, min(count, _SCORED_ROWS), replace=False))

        def grow(first_state: Array) -> tuple[Tree, Array]:
            state = first_state.copy()
            drawn, counts = urn.bootstrap(state)
            tree = _grow_tree(sample._replace(weight=counts), drawn, limits, state)
            return tree, counts[scored] > 0

        states = list(random_states(self.seed, self.trees))
        grown: list[tuple[Tree, Array]] = []
        for wave in chunks(self.trees, max(20, 10 * thread_count())):
            grown += distribute(grow, states[wave])
            self._require_room(grown[0][0])
            progress(wave.stop / self.trees)

        trees, in_bag = zip(*grown, strict=True)
        # Most leaves hold one class. They share a row of values for each, which keeps models small.
        pure = np.eye(sample.classes) if sample.classes else None
        self.grove_ = TreeEnsemble.of(
            columns, trees, np.zeros(self._output_count), self.trees, shared=pure
        )
        votes = self._votes(block.X, values, scored, np.stack(in_bag, axis=1))
        self.out_of_bag_score_ = _score(sample, scored, votes, 1 - np.mean(in_bag, axis=0))

    def _tried(self, columns: int) -> int:
        if self.column_share is not None:
            return max(1, round(self.column_share * columns))
        return math.isqrt(columns) if self._class_count else columns

    def _require_room(self, typical: Tree) -> None:
        """The trees, and the values that they share, exist twice while they are joined."""
        size = 2 * (self.trees * sum(part.nbytes for part in typical) + 8 * self._class_count**2)
        memory.require(size, "This forest", "use fewer trees or a larger min_leaf")

    def _votes(self, X: Matrix, values: list[Floats], scored: Ints, in_bag: Array) -> Floats:
        """The outputs for the `scored` rows, without the trees that grew on each."""
        columns, grove = self.grove_.columns, self.grove_.reading(Columns.plain(len(values)))
        tabled = np.flatnonzero(columns.layout[:, 1] >= 0).tolist()

        def answer(part: slice) -> Floats:
            cells = X[scored[part]].take(columns.features, axis=1)
            # The training values, not the tables: those know each row's own target.
            for column in tabled:
                cells[:, column] = values[column][scored[part]]
            return grove.outputs(cells, in_bag[part])

        rows_a_task = min(_ROWS_PER_TASK, 1 + _CELLS_PER_TASK // len(values))
        return np.concatenate(parallel_map(answer, chunks(len(scored), rows_a_task)))


def _score(sample: Sample, scored: Ints, votes: Floats, voters: Floats) -> float | None:
    """Accuracy or R² of `votes`, each of which came from a share `voters` of the trees."""
    if not (answered := voters > 0).any():
        return None
    outputs, rows = votes[answered] / voters[answered, None], scored[answered]
    y, weight = sample.y[rows], sample.weight[rows]
    if sample.classes:
        return float(np.average(outputs.argmax(axis=1) == y, weights=weight))
    variance = weight @ (y - np.average(y, weights=weight)) ** 2
    return float(1 - weight @ (y - outputs[:, 0]) ** 2 / variance) if variance else None


def _grow_tree(sample: Sample, rows: Array, limits: Limits, state: Array) -> Tree:
    draft = grow_cart(sample, rows, limits, state, np.arange(len(sample.codes)))
    leaves = np.flatnonzero(draft["child"] == 0)
    values = draft["value"][leaves]
    if not sample.classes:
        return packed(draft, len(sample.codes), values[:, None])
    mixed = np.flatnonzero(values == MIXED)
    weights = class_weights(sample, rows, draft[leaves[mixed]])
    values[mixed] = sample.classes + np.arange(len(mixed))
    return packed(draft, len(sample.codes), weights / weights.sum(axis=1, keepdims=True), values)


class RandomForestClassifier(RandomForest, TreeClassifier, tag="random_forest_classifier"):
    """Many deep decision trees, each grown on a random sample, vote on the class. A strong model
    for most tables that needs no tuning."""


class RandomForestRegressor(RandomForest, TreeRegressor, tag="random_forest_regressor"):
    """The mean of many deep decision trees, each grown on a random sample. A strong model for most
    tables that needs no tuning; it never predicts outside the range of the training targets."""
