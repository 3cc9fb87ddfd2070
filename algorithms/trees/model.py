"""What the estimators that are made of trees have in common."""

from typing import Any

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.class_weights import ClassWeight, class_weight_param, weighted
from algorithms.errors import DamagedModelError, FitError
from algorithms.estimator import Estimator, Explanation, Traits
from algorithms.features import Features
from algorithms.parameters import param
from algorithms.roles import Classifier, Regressor
from algorithms.rows import Block, Rows
from algorithms.stored import learned
from algorithms.trees.binning import BinnedRows, fit_bins
from algorithms.trees.sampling import tree_rng
from algorithms.trees.target_encoding import TargetEncoder, fit_target_encoder
from algorithms.trees.tree_ensemble import TreeEnsemble

MAX_DEPTH = 10_000


def max_depth_param(*search: int | None) -> Any:
    """Declare `max_depth: int | None`."""
    description = "The most questions that a tree may ask about a row; null for no limit."
    return param(None, description, ge=1, le=MAX_DEPTH, search=search)


def min_leaf_param(default: int, *search: int, note: str = "") -> Any:
    """Declare `min_leaf: int`."""
    description = "The fewest training rows behind an answer. More gives smaller, smoother trees."
    return param(default, description + note, ge=1, le=10**9, search=search)


def drop_zero_weights(block: Block) -> Block:
    """Drop the rows of weight zero, and scale the other weights to a mean of 1."""
    if not block.weight.any():
        raise FitError("Every row has a weight of zero, so there is nothing to learn from.")
    if not block.weight.all():
        block = block.take(np.flatnonzero(block.weight))
    return block._replace(weight=block.weight / block.weight.mean())


def stratified_folds(y: Floats, share: float, seed: int) -> list[tuple[Ints, Ints]]:
    """Make folds of about `share` of the rows. For each, return the other rows and its own.

    Rows are dealt out in the order of `y`, so each fold has its part of every class or range.
    """
    count = round(1 / share)
    order = tree_rng(seed).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    folds = np.empty(len(y), np.intp)
    folds[order] = (np.arange(len(y)) + 1) % count
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


class TreeModel(Estimator, tag="tree_model"):
    """An estimator that predicts with a `TreeEnsemble`."""

    ensemble_: TreeEnsemble = learned()

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, scale="none", tf_idf=False)

    def parameter_count(self) -> int:
        return len(self.ensemble_.nodes) - self.ensemble_.leaf_count + self.ensemble_.values.size

    def verify(self) -> None:
        shape = self.ensemble_.encoder.feature_count, len(self.ensemble_.base)
        if shape != (self.n_features_in_, self._output_count):
            raise DamagedModelError("Its trees were grown for other columns or classes.")

    @property
    def _class_count(self) -> int:
        """The number of classes, or 0 if it is not a classifier."""
        return 0

    @property
    def _output_count(self) -> int:
        return self._class_count or 1

    def _weighted(self, rows: Rows) -> Rows:
        """Apply the class weights, if there are any."""
        return rows

    def _training_block(self, rows: Rows) -> Block:
        """Load all rows that have weight, or refuse if they would not fit in memory."""
        size = rows.count * (9 * len(rows.features) + 100)
        memory.require(size, "Growing trees", "train on fewer rows or columns")
        return drop_zero_weights(rows.whole())

    def _binned_rows(
        self, block: Block, features: Features
    ) -> tuple[BinnedRows, TargetEncoder, list[Floats]]:
        """Return the binned rows, the fitted encoder, and each column's values before binning."""
        encoder, values = fit_target_encoder(block, features, self._class_count, self.seed)
        y = np.array(block.y, np.float64)
        return BinnedRows(*fit_bins(values), y, block.weight, self._class_count), encoder, values

    def _common_summary(self, features: Features) -> dict[str, Any]:
        """Return the part of the summary that every supervised tree model has."""
        return {
            "importances": features.by_input(self.ensemble_.importances),
            "leaves": self.ensemble_.leaf_count,
        }


class TreeRegressor(TreeModel, Regressor, tag="tree_regressor"):
    """A tree model whose ensemble has one output: the prediction."""

    def values(self, X: Matrix) -> Floats:
        return self.ensemble_.outputs(X)[:, 0]

    def explain(self, X: Matrix) -> Explanation:
        return Explanation(*self.ensemble_.shapley_values(X), "prediction")


class TreeClassifier(TreeModel, Classifier, tag="tree_classifier"):
    """A tree model whose ensemble outputs probabilities, unless a subclass says otherwise."""

    class_weight: ClassWeight = class_weight_param()

    def probabilities(self, X: Matrix) -> Floats:
        return self.ensemble_.outputs(X)

    def explain(self, X: Matrix) -> Explanation:
        return Explanation(*self.ensemble_.shapley_values(X), "probability")

    @property
    def _class_count(self) -> int:
        return len(self.classes_)

    def _weighted(self, rows: Rows) -> Rows:
        return weighted(rows, self.class_weight, self.classes_)
