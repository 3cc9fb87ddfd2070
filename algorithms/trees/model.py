"""What the models that are made of trees have in common."""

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
from algorithms.trees.bins import binned
from algorithms.trees.cart import Sample
from algorithms.trees.columns import Columns, ordered_columns
from algorithms.trees.draws import generator
from algorithms.trees.tree_ensemble import TreeEnsemble

DEEPEST = 10_000


def max_depth_param(*search: int | None) -> Any:
    """Declare `max_depth: int | None`."""
    description = "The most questions that a tree may ask about a row; null for no limit."
    return param(None, description, ge=1, le=DEEPEST, search=search)


def min_leaf_param(default: int, *search: int, note: str = "") -> Any:
    """Declare `min_leaf: int`."""
    description = "The fewest training rows behind an answer. More gives smaller, smoother trees."
    return param(default, description + note, ge=1, le=10**9, search=search)


def drop_zero_weights(block: Block) -> Block:
    """The rows that have any weight, with a mean weight of 1."""
    if not block.weight.any():
        raise FitError("Every row has a weight of zero, so there is nothing to learn from.")
    if not block.weight.all():
        block = block.take(np.flatnonzero(block.weight))
    return block._replace(weight=block.weight / block.weight.mean())


def stratified_folds(y: Floats, share: float, seed: int) -> list[tuple[Ints, Ints]]:
    """For each fold of about `share` of the rows: the other rows, and its own.

    Folds are dealt in the order of `y`, so each has its part of every class or range.
    """
    count = round(1 / share)
    order = generator(seed).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    folds = np.empty(len(y), np.intp)
    folds[order] = (np.arange(len(y)) + 1) % count
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


class TreeModel(Estimator, tag="tree_model"):
    """An estimator whose answers come from a `TreeEnsemble`."""

    grove_: TreeEnsemble = learned()

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, scale="none", tf_idf=False)

    def parameter_count(self) -> int:
        return len(self.grove_.nodes) - self.grove_.leaf_count + self.grove_.values.size

    def verify(self) -> None:
        shape = self.grove_.columns.feature_count, len(self.grove_.base)
        if shape != (self.n_features_in_, self._output_count):
            raise DamagedModelError("Its trees were grown for other columns or classes.")

    @property
    def _class_count(self) -> int:
        """0 unless the target is a class."""
        return 0

    @property
    def _output_count(self) -> int:
        return self._class_count or 1

    def _weighted(self, rows: Rows) -> Rows:
        return rows

    def _whole(self, rows: Rows) -> Block:
        """All the rows, or a refusal if they and their bins would not fit."""
        size = rows.count * (9 * len(rows.features) + 100)
        memory.require(size, "Growing trees", "train on fewer rows or columns")
        return drop_zero_weights(rows.whole())

    def _sample(self, block: Block, features: Features) -> tuple[Sample, Columns, list[Floats]]:
        """The rows in bins, the columns that were binned, and those columns' values."""
        columns, values = ordered_columns(block, features, self._class_count, self.seed)
        y = np.array(block.y, np.float64)
        return Sample(*binned(values), y, block.weight, self._class_count), columns, values

    def _shape(self, features: Features) -> dict[str, Any]:
        """The part of a summary that every supervised tree model has."""
        return {
            "importances": features.by_input(self.grove_.importances),
            "leaves": self.grove_.leaf_count,
        }


class TreeRegressor(TreeModel, Regressor, tag="tree_regressor"):
    """Its grove's one output is the prediction."""

    def values(self, X: Matrix) -> Floats:
        return self.grove_.outputs(X)[:, 0]

    def explain(self, X: Matrix) -> Explanation:
        return Explanation(*self.grove_.shapley_values(X), "prediction")


class TreeClassifier(TreeModel, Classifier, tag="tree_classifier"):
    """Unless a subclass says otherwise, its grove's outputs are the probabilities."""

    class_weight: ClassWeight = class_weight_param()

    def probabilities(self, X: Matrix) -> Floats:
        return self.grove_.outputs(X)

    def explain(self, X: Matrix) -> Explanation:
        return Explanation(*self.grove_.shapley_values(X), "probability")

    @property
    def _class_count(self) -> int:
        return len(self.classes_)

    def _weighted(self, rows: Rows) -> Rows:
        return weighted(rows, self.class_weight, self.classes_)
