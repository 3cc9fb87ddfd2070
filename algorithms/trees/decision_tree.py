"""A single decision tree: grown by ID3, C4.5 or CART, then pruned."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.base import Progress
from algorithms.errors import ParameterError
from algorithms.features import Features
from algorithms.parallel import parallel_map
from algorithms.parameters import param
from algorithms.refit import InheritsChoices
from algorithms.rows import Block, Rows
from algorithms.stored import learned
from algorithms.trees.cart import GrowthLimits
from algorithms.trees.id3 import ID3Grower, bin_by_level
from algorithms.trees.model import (
    MAX_DEPTH,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    max_depth_param,
    min_leaf_param,
    stratified_folds,
)
from algorithms.trees.parallel_growth import grow_single_tree, root_splits
from algorithms.trees.pruning import (
    best_alpha,
    cost_complexity,
    held_out_gains,
    profitable_splits,
    splits_for_leaves,
)
from algorithms.trees.structure import TreeStructure
from algorithms.trees.summary import TreeSummary
from algorithms.trees.target_encoding import TargetEncoder

# With fewer rows, cross-validation of a split is mostly noise.
_MIN_ROWS_TO_TUNE = 50
_MAX_ROWS_FOR_ALL_FOLDS = 10_000


class _Grower(NamedTuple):
    """The training rows as one method needs them, with a function that grows a tree on some."""

    grow: Callable[[Ints], TreeStructure]
    encoder: TargetEncoder
    values: list[Floats]
    root: dict[str, Floats]
    """For each column, the gain and threshold of its best split at the root."""


class DecisionTree(TreeModel, InheritsChoices, tag="decision_tree"):
    """Grows until every leaf is pure or a limit is met, then prunes the splits that do not pay."""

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
    summary_: TreeSummary = learned()
    root_: dict[str, Floats] = learned()

    def check_params(self) -> None:
        if self.alpha is not None and self.pruning != "cost_complexity":
            raise ParameterError("alpha applies only when pruning is 'cost_complexity'.")

    def clone_for_refit(self) -> Self:
        if self.pruning in ("reduced_error", "pre"):
            # A refit holds no rows out, so it is pruned to the size that held-out rows chose.
            return self.clone()._inheriting(self.leaves_)
        return self.clone(alpha=self.alpha_)

    def summary(self, features: Features) -> dict[str, Any]:
        encoder, gains = self.ensemble_.encoder, self.root_["gains"]
        # A category may have several columns. Its best one comes last here, so that one is kept.
        best = {int(encoder.features[at]): at for at in np.argsort(gains, kind="stable")}
        root = {
            measure: {
                features.names[feature]: float(values[at]) if gains[at] >= 0 else 0.0
                for feature, at in sorted(best.items())
                if measure != "thresholds" or (gains[at] >= 0 and feature not in features.levels)
            }
            for measure, values in self.root_.items()
        }
        description = self.summary_.describe(encoder, features, vars(self).get("classes_"))
        size = {"leaves": self.leaves_, "alpha": self.alpha_}
        return self._common_summary(features) | size | root | description

    def _fit(self, rows: Rows, progress: Progress) -> None:
        rows = self._weighted(rows)
        block = self._training_block(rows)
        grower = self._make_grower(block, rows.features)
        progress(0.1)
        self.alpha_ = None
        if self.pruning == "none":
            tree = grower.grow(np.arange(len(block.y)))
        elif self.pruning == "cost_complexity":
            tree = self._grow_with_cost_complexity(grower, block)
        elif leaves := self._inherited_choice:
            tree = grower.grow(np.arange(len(block.y)))
            tree = tree.pruned(splits_for_leaves(tree, leaves))
        else:
            tree = self._grow_with_validation(grower, block, rows.validation)

        blends = self._blends_missing
        self.ensemble_ = tree.to_ensemble(grower.encoder, tree.means, blends_missing=blends)
        self.summary_ = TreeSummary.of(tree, np.where(blends, False, np.isnan(block.X).any(axis=0)))
        self.root_, self.leaves_ = grower.root, int(np.count_nonzero(tree.child_count == 0))
        progress(1.0)

    @property
    def _blends_missing(self) -> bool:
        return False

    def _limits(self, block: Block, encoder: TargetEncoder) -> GrowthLimits:
        min_gain = float(self.min_gain * len(block.y))
        return GrowthLimits(self.max_depth or MAX_DEPTH, self.min_leaf, min_gain, len(encoder))

    def _make_grower(self, block: Block, features: Features) -> _Grower:
        data, encoder, values = self._binned_rows(block, features)
        limits = self._limits(block, encoder)
        gains, thresholds = root_splits(data, limits)
        root = {"gains": gains.copy(), "thresholds": thresholds.copy()}
        # Small nodes are full of ties, which go to the column that gains most at the root.
        order = np.argsort(-gains, kind="stable")
        grow = partial(grow_single_tree, data, limits=limits, column_order=order)
        return _Grower(grow, encoder, values, root)

    def _grow_with_cost_complexity(self, grower: _Grower, block: Block) -> TreeStructure:
        """Grow on all rows and prune by alpha, which by default cross-validation chooses."""
        count, folds = len(block.y), []
        if self.alpha is None and count >= _MIN_ROWS_TO_TUNE:
            folds = stratified_folds(block.y, 1 / 5, self.seed)
            folds = folds if count <= _MAX_ROWS_FOR_ALL_FOLDS else folds[:1]
        tree, *others = parallel_map(grower.grow, [np.arange(count), *(kept for kept, _ in folds)])
        trials = []
        for other, (_, rows) in zip(others, folds, strict=True):
            held_out = _encoded_rows(grower, block, rows)
            trials.append((other, held_out_gains(other, held_out, self._class_count)))
        self.alpha_ = best_alpha(tree, trials) if trials else self.alpha or 0.0
        return tree.pruned(cost_complexity(tree, self.alpha_))

    def _grow_with_validation(
        self, grower: _Grower, block: Block, validation: Block | None
    ) -> TreeStructure:
        """Grow, then prune on the `validation` rows or, without any, on a third of the rows."""
        if validation and len(validation.y):
            kept: Array = np.arange(len(block.y))
            held_out = validation._replace(X=np.stack(grower.encoder.values(validation.X), axis=1))
        else:
            kept, others = stratified_folds(block.y, 1 / 3, self.seed)[0]
            held_out = _encoded_rows(grower, block, others)
        tree = grower.grow(kept)
        profits = held_out_gains(tree, held_out, self._class_count)[-1]
        look_ahead = self.pruning == "reduced_error"
        return tree.pruned(profitable_splits(tree, profits, look_ahead=look_ahead))


def _encoded_rows(grower: _Grower, block: Block, rows: Ints) -> Block:
    """Return some training rows with the encoded values of the tree's columns as `X`."""
    X = np.stack([column[rows] for column in grower.values], axis=1)
    return Block(X, block.y[rows], block.weight[rows])


class DecisionTreeClassifier(DecisionTree, TreeClassifier, tag="decision_tree_classifier"):
    """One tree of questions about a row's columns. Its summary gives it as rules that a person can
    read and check; a forest is usually more accurate."""

    method: Literal["cart", "c45", "id3"] = param(
        "cart",
        "cart makes two branches by Gini impurity. id3 makes a branch for each level of a "
        "category, by information gain; c45 takes the best gain ratio among the gains above "
        "average.",
    )

    @property
    def _blends_missing(self) -> bool:
        return self.method != "cart"

    def _make_grower(self, block: Block, features: Features) -> _Grower:
        if self.method == "cart":
            return super()._make_grower(block, features)
        data, encoder, values = bin_by_level(block, features, self._class_count)
        categories, limits = encoder.has_table, self._limits(block, encoder)
        id3 = ID3Grower(data, categories, limits, by_ratio=self.method == "c45")
        splits = id3.column_splits(np.arange(len(block.y), dtype=np.uint32), np.ones(len(block.y)))
        root = {
            "gains": splits.gain,
            "gain_ratios": splits.ratio,
            "thresholds": np.array([id3.threshold(splits, at) for at in range(len(encoder))]),
        }
        return _Grower(id3.grow, encoder, values, root)


class DecisionTreeRegressor(DecisionTree, TreeRegressor, tag="decision_tree_regressor"):
    """One tree of questions about a row's columns, with a mean at each leaf. Its summary gives it
    as rules that a person can read and check; a forest is usually more accurate."""

    method: Literal["cart"] = param("cart", "cart makes two branches by squared error.")
