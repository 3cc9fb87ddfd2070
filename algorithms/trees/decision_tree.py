"""A single decision tree: grown by ID3, C4.5 or CART, then pruned."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.base import Progress
from algorithms.errors import ParameterError
from algorithms.features import Features
from algorithms.parallel import parallel_map
from algorithms.parameters import param
from algorithms.rows import Block, Rows
from algorithms.stored import learned
from algorithms.trees.cart import Limits
from algorithms.trees.columns import Columns
from algorithms.trees.information import InformationGrower, level_sample
from algorithms.trees.model import (
    DEEPEST,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    max_depth_param,
    min_leaf_param,
    stratified_folds,
)
from algorithms.trees.outline import Outline
from algorithms.trees.pruning import benefits, best_alpha, cost_complexity, paying
from algorithms.trees.rules import Sketch
from algorithms.trees.trunk import grow_outline, root_splits

# With fewer rows, what held-out ones say of a split is mostly chance.
_MIN_ROWS_TO_TUNE = 50
_MAX_ROWS_FOR_ALL_FOLDS = 10_000


class _Growth(NamedTuple):
    """The training rows, made ready for one method."""

    grow: Callable[[Ints], Outline]
    columns: Columns
    values: list[Floats]
    root: dict[str, Floats]
    """For each column, the measures of its best split of all rows."""


class DecisionTree(TreeModel, tag="decision_tree"):
    """Grow until every leaf is pure or a limit is met, then remove the splits that do not pay."""

    flexibility: ClassVar[str] = "max_depth"

    max_depth: int | None = max_depth_param(2, 4, 8, None)
    min_leaf: int = min_leaf_param(1, 20, 5, 1)
    min_gain: float = param(
        0.0, "The least fall in impurity, times its share of the rows, that earns a split.", ge=0
    )
    pruning: Literal["cost_complexity", "reduced_error", "pre", "none"] = param(
        "cost_complexity",
        "cost_complexity charges alpha for each leaf. reduced_error removes each subtree that does "
        "not help held-out rows; pre stops at the first split that does not help them.",
    )
    alpha: float | None = param(
        None,
        "The price of a leaf, in units of mean impurity. Null chooses it by cross-validation.",
        ge=0,
    )

    alpha_: float | None = learned()
    leaves_: int = learned()
    sketch_: Sketch = learned()
    root_: dict[str, Floats] = learned()

    def check_params(self) -> None:
        if self.alpha is not None and self.pruning != "cost_complexity":
            raise ParameterError("alpha applies only when pruning is 'cost_complexity'.")

    def summary(self, features: Features) -> dict[str, Any]:
        columns, gains = self.grove_.columns, self.root_["gains"]
        # A category may have several columns. The best comes last, so it is the one kept.
        best = {int(columns.features[at]): at for at in np.argsort(gains, kind="stable")}
        root = {
            measure: {
                features.names[feature]: float(values[at]) if gains[at] >= 0 else 0.0
                for feature, at in sorted(best.items())
                if measure != "thresholds" or (gains[at] >= 0 and feature not in features.levels)
            }
            for measure, values in self.root_.items()
        }
        words = self.sketch_.describe(columns, features, vars(self).get("classes_"))
        return self._shape(features) | {"leaves": self.leaves_, "alpha": self.alpha_} | root | words

    def _fit(self, rows: Rows, progress: Progress) -> None:
        rows = self._weighted(rows)
        block = self._whole(rows)
        growth = self._growth(block, rows.features)
        progress(0.1)
        self.alpha_ = None
        if self.pruning == "none":
            tree = growth.grow(np.arange(len(block.y)))
        elif self.pruning == "cost_complexity":
            tree = self._priced(growth, block)
        else:
            tree = self._checked_on_held_rows(growth, block, rows.validation)

        self.grove_ = tree.grove(growth.columns, tree.means, blends=self._blends)
        self.sketch_ = Sketch.of(tree, np.isnan(block.X).any(axis=0) & (not self._blends))
        self.root_, self.leaves_ = growth.root, int(np.count_nonzero(tree.fan == 0))
        progress(1.0)

    @property
    def _blends(self) -> bool:
        return False

    def _limits(self, block: Block, columns: Columns) -> Limits:
        min_gain = float(self.min_gain * len(block.y))
        return Limits(self.max_depth or DEEPEST, self.min_leaf, min_gain, len(columns))

    def _growth(self, block: Block, features: Features) -> _Growth:
        sample, columns, values = self._sample(block, features)
        limits = self._limits(block, columns)
        gains, thresholds = root_splits(sample, limits)
        root = {"gains": gains.copy(), "thresholds": thresholds.copy()}
        # Small nodes are full of ties, and a column that is telling at the root is the better bet.
        grow = partial(grow_outline, sample, limits=limits, order=np.argsort(-gains, kind="stable"))
        return _Growth(grow, columns, values, root)

    def _priced(self, growth: _Growth, block: Block) -> Outline:
        """The tree of all rows, after cost-complexity pruning."""
        count, folds = len(block.y), []
        if self.alpha is None and count >= _MIN_ROWS_TO_TUNE:
            folds = stratified_folds(block.y, 1 / 5, self.seed)
            folds = folds if count <= _MAX_ROWS_FOR_ALL_FOLDS else folds[:1]
        tree, *others = parallel_map(growth.grow, [np.arange(count), *(kept for kept, _ in folds)])
        trials = [
            (other, benefits(other, _part(growth, block, held), self._class_count))
            for other, (_, held) in zip(others, folds, strict=True)
        ]
        self.alpha_ = best_alpha(tree, trials) if trials else self.alpha or 0.0
        return tree.keeping(cost_complexity(tree, self.alpha_))

    def _checked_on_held_rows(
        self, growth: _Growth, block: Block, validation: Block | None
    ) -> Outline:
        """A tree pruned on the `validation` rows or, without any, on a third of the others."""
        if validation and len(validation.y):
            kept: Array = np.arange(len(block.y))
            held = validation._replace(X=np.stack(growth.columns.values(validation.X), axis=1))
        else:
            kept, others = stratified_folds(block.y, 1 / 3, self.seed)[0]
            held = _part(growth, block, others)
        tree = growth.grow(kept)
        profits = benefits(tree, held, self._class_count)[-1]
        return tree.keeping(paying(tree, profits, look_ahead=self.pruning == "reduced_error"))


def _part(growth: _Growth, block: Block, rows: Ints) -> Block:
    """Some training rows, as the values of the tree's columns."""
    X = np.stack([column[rows] for column in growth.values], axis=1)
    return Block(X, block.y[rows], block.weight[rows])


class DecisionTreeClassifier(DecisionTree, TreeClassifier, tag="decision_tree_classifier"):
    """One tree of questions about a row's columns. Its summary gives it as rules that a person can
    read and check; a forest is usually more accurate."""

    method: Literal["cart", "c45", "id3"] = param(
        "cart",
        "cart makes two branches by Gini impurity. id3 makes a branch a level of a category, "
        "by information gain; c45 takes the best gain ratio among the gains above average.",
    )

    @property
    def _blends(self) -> bool:
        return self.method != "cart"

    def _growth(self, block: Block, features: Features) -> _Growth:
        if self.method == "cart":
            return super()._growth(block, features)
        sample, columns, values = level_sample(block, features, self._class_count)
        categories, limits = columns.layout[:, 1] >= 0, self._limits(block, columns)
        grower = InformationGrower(sample, categories, limits, by_ratio=self.method == "c45")
        found = grower.candidates(np.arange(len(block.y), dtype=np.uint32), np.ones(len(block.y)))
        root = {
            "gains": found.gain,
            "gain_ratios": found.ratio,
            "thresholds": np.array([grower.threshold(found, at) for at in range(len(columns))]),
        }
        return _Growth(grower.grow, columns, values, root)


class DecisionTreeRegressor(DecisionTree, TreeRegressor, tag="decision_tree_regressor"):
    """One tree of questions about a row's columns, with a mean at each leaf. Its summary gives it
    as rules that a person can read and check; a forest is usually more accurate."""

    method: Literal["cart"] = param("cart", "cart makes two branches by squared error.")
