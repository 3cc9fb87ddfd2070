"""Gradient boosting (Friedman, 2001): each round's trees take a Newton step on the loss so far.

The cost is Σ weight · loss + λ/2 · Σ leaf², and splits are found from histograms of binned columns.
This module chooses the loss and the number of rounds, and `boosting_rounds` grows the trees.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal, Self

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress, stage
from algorithms.ensembles.boosting_columns import boosting_columns
from algorithms.ensembles.boosting_rounds import BoostingRounds, RoundSettings
from algorithms.ensembles.losses import BinaryLogLoss, Loss, SoftmaxLogLoss
from algorithms.ensembles.regression_losses import (
    AbsoluteError,
    HuberLoss,
    PercentageError,
    QuantileLoss,
    SquaredError,
    SquaredLogError,
    TweedieLoss,
)
from algorithms.errors import FitError, ParameterError, suggestion
from algorithms.estimator import Explanation
from algorithms.features import Features, Kind
from algorithms.optimize.objective import downsampled
from algorithms.parameters import param
from algorithms.refit import InheritsChoices
from algorithms.rows import Block, Rows
from algorithms.stored import learned
from algorithms.trees.binning import bin_codes
from algorithms.trees.leafwise import LeafwiseLimits
from algorithms.trees.model import (
    MAX_DEPTH,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    drop_zero_weights,
    max_depth_param,
    min_leaf_param,
    stratified_folds,
)
from algorithms.trees.sampling import tree_rng
from algorithms.trees.tree_ensemble import PackedTree, TreeEnsemble

_MAX_ROUNDS = 1000
_ROUNDS_WITHOUT_VALIDATION = 100
_MIN_VALIDATION_ROWS = 50
# This share of the rows is held out for early stopping when no validation rows are given.
_VALIDATION_SHARE = 0.15
# The validation cost has improved if it falls by this share of its value after the first round.
_TOLERANCE = 1e-4
_DEFAULT_TWEEDIE_POWER = 1.5

_LossName = Literal[
    "squared", "absolute", "huber", "quantile", "poisson", "gamma", "tweedie", "percentage",
    "squared_log",
]  # fmt: skip


class GradientBoosting(TreeModel, InheritsChoices, tag="gradient_boosting"):
    """Small trees, grown leaf by leaf, each correcting the sum of those before it."""

    flexibility: ClassVar[str] = "leaves"

    iterations: int | None = param(
        None,
        "How many rounds of trees. Null stops once held-out rows no longer gain, by round 1,000.",
        ge=1,
        le=20_000,
    )
    learning_rate: float = param(
        0.1,
        "How much of each tree's correction is kept. Less needs more rounds and often fits better.",
        gt=0,
        le=1,
        search=(0.03, 0.1),
    )
    leaves: int = param(31, "The most leaves in a tree.", ge=2, le=4096, search=(4, 12, 31, 90))
    max_depth: int | None = max_depth_param()
    min_leaf: int = min_leaf_param(20, 60, 20, 5, note=" At most a tenth of the rows is asked for.")
    row_share: float = param(1.0, "The share of the rows that each round learns from.", gt=0, le=1)
    column_share: float = param(
        1.0, "The share of the columns that each tree may use.", gt=0, le=1, search=(0.4, 0.7, 1.0)
    )
    random_splits: bool = param(
        False,
        "Whether each column is tried at one random cut instead of all, as in extra trees. That "
        "needs more rounds, and often fits smooth or noisy targets better.",
    )
    monotone: dict[str, Literal[-1, 1]] | None = param(
        None,
        "Number columns with which the prediction, or the probability of the second of two sorted "
        "classes, may only rise (1) or only fall (-1). In the service, give the request's own "
        "`monotone` instead, which speaks of the positive class.",
    )
    l2: float = param(0.1, "How strongly leaves are pulled towards zero.", ge=0, le=1e9)
    patience: int = param(20, "Rounds without a gain before stopping early.", ge=1, le=1000)

    iterations_: int = learned()
    cost_curve_: list[float] = learned()
    """The cost after each round: of the rows that chose when to stop, or else of training rows."""
    stopped_: str = learned()

    def clone_for_refit(self) -> Self:
        refit = self.clone(iterations=self.iterations_)
        if self.iterations is None or self._inherited_choice:
            # The refit is told its number of rounds, and goes on reporting why that was chosen.
            return refit._inheriting((self.cost_curve_, self.stopped_))
        return refit

    def with_monotone(self, directions: Mapping[str, int]) -> Self:
        return self.clone(monotone=dict(directions))

    def explain(self, X: Matrix) -> Explanation:
        return self._loss.explanation(*self.ensemble_.shapley_values(X))

    def summary(self, features: Features) -> dict[str, Any]:
        return self._common_summary(features) | {
            "iterations": self.iterations_,
            "trees": len(self.ensemble_.roots),
            "cost_curve": self.cost_curve_,
            "stopped": self.stopped_,
        }

    @cached_property
    def _loss(self) -> Loss:
        raise NotImplementedError

    @property
    def _shares_trees(self) -> bool:
        return False

    @property
    def _output_count(self) -> int:
        return self._loss.outputs

    def _fit(self, rows: Rows, progress: Progress) -> None:
        rows = self._weighted(rows)
        block, features, validation = self._training_block(rows), rows.features, rows.validation
        block = self._loss.prepared(block)
        early_stop = self._inherited_choice
        if self.iterations is not None:
            self._boost(block, features, None, self.iterations, progress)
        elif validation and np.count_nonzero(validation.weight) >= _MIN_VALIDATION_ROWS:
            validation = self._loss.prepared(drop_zero_weights(validation))
            self._boost(block, features, validation, _MAX_ROUNDS, progress)
        elif len(block.y) * _VALIDATION_SHARE < _MIN_VALIDATION_ROWS:
            self._boost(block, features, None, _ROUNDS_WITHOUT_VALIDATION, progress)
            self.stopped_ = "too few rows to tell when to stop"
        else:
            # Choose the number of rounds on held-out rows, then fit that many on all rows.
            kept, held_out = map(
                block.take, stratified_folds(block.y, _VALIDATION_SHARE, self.seed)[0]
            )
            self._boost(kept, features, held_out, _MAX_ROUNDS, stage(progress, 0, 0.5))
            early_stop = self.cost_curve_, self.stopped_
            self._boost(block, features, None, self.iterations_, stage(progress, 0.5, 1))
        if early_stop:
            self.cost_curve_, self.stopped_ = early_stop

    def _directions(self, features: Features) -> Floats:
        """Return the entry of `monotone` for each feature, or 0."""
        directions = np.zeros(len(features))
        for name, direction in (self.monotone or {}).items():
            if name not in features.inputs:
                hint = suggestion(name, features.inputs)
                raise FitError(f"`monotone` names {name!r}, which is not an input{hint}")
            own = features.sources == features.inputs.index(name)
            is_number = np.isin(features.kinds[own], (Kind.NUMBER, Kind.INDICATOR)).all()
            if not is_number or own.sum() > 1 or (features.sources < 0).any():
                raise FitError(f"`monotone` needs {name!r} to be one plain number.")
            if self._loss.outputs > 1:
                raise FitError("`monotone` needs a target that is a number or has two classes.")
            directions[own] = direction
        return directions

    def _boost(
        self,
        block: Block,
        features: Features,
        validation: Block | None,
        max_rounds: int,
        progress: Progress,
    ) -> None:
        """Run `max_rounds` rounds or, given `validation` rows, keep those up to their best."""
        training, encoder, usable = boosting_columns(
            block, features, self._loss, self._class_count, self.seed
        )
        held_out = None
        if validation:
            codes = bin_codes(training.bins, encoder.values(validation.X))
            y, weight = validation.y.astype(np.float64), validation.weight
            held_out = training._replace(codes=codes, y=y, weight=weight)
        min_leaf = min(self.min_leaf, max(1, len(block.y) // 10))
        depth, rate = self.max_depth or MAX_DEPTH, float(self.learning_rate)
        limits = LeafwiseLimits(self.leaves, depth, min_leaf, float(self.l2), self.random_splits)
        settings = RoundSettings(
            limits, rate, self.row_share, self.column_share, self._shares_trees
        )
        directions = self._directions(features)[encoder.features]
        rounds = BoostingRounds(
            self._loss, training, held_out, usable, directions, settings, tree_rng(self.seed)
        )

        trees: list[PackedTree] = []
        costs: list[float] = []
        best, self.stopped_ = 0, "reached the iteration limit"
        for done, grown in enumerate(islice(rounds, max_rounds)):
            trees += grown
            costs.append(rounds.cost())
            if not np.isfinite(costs[-1]):
                raise FitError("The cost overflowed: rescale the target, or raise l2.")
            progress((done + 1) / max_rounds, costs[-1])
            if not validation or costs[-1] < costs[best] - _TOLERANCE * costs[0]:
                best = done
            elif done - best >= self.patience:
                self.stopped_ = "the validation cost stopped falling"
                break
        self.iterations_, self.cost_curve_ = best + 1, downsampled(costs)
        kept = trees[: self.iterations_ * len(trees) // len(costs)]
        self.ensemble_ = TreeEnsemble.of(encoder, kept, rounds.initial_scores)


class GradientBoostingClassifier(
    GradientBoosting, TreeClassifier, tag="gradient_boosting_classifier"
):
    """Small decision trees added one after another, each correcting the mistakes of those before.
    Usually the most accurate model for a table of thousands of rows or more."""

    shared_trees: bool = param(
        False,
        "With three or more classes, whether each round grows one tree for all classes instead of "
        "one for each. That needs more rounds, but with many classes it predicts much faster.",
    )

    def probabilities(self, X: Matrix) -> Floats:
        return self._loss.inverse_link(self.ensemble_.outputs(X))

    @property
    def _shares_trees(self) -> bool:
        return self.shared_trees

    @cached_property
    def _loss(self) -> Loss:
        return BinaryLogLoss() if self._class_count == 2 else SoftmaxLogLoss(self._class_count)


class GradientBoostingRegressor(GradientBoosting, TreeRegressor, tag="gradient_boosting_regressor"):
    """Small decision trees added one after another, each correcting the errors of those before.
    Usually the most accurate model for a table of thousands of rows or more."""

    loss: _LossName = param(
        "squared",
        "What to minimise. squared predicts the mean, absolute the median and quantile any "
        "quantile; huber is squared error that resists outliers. poisson (for counts), gamma (for "
        "positive amounts) and tweedie (for amounts that are often zero) predict a positive mean. "
        "percentage minimises the metric mape, and squared_log the metric rmsle.",
    )
    quantile: float | None = param(
        None,
        "For the quantile loss: the share of targets that should fall below their prediction.",
        gt=0,
        lt=1,
    )
    tweedie_power: float | None = param(
        None,
        "For the tweedie loss: near 1 it is like poisson, and near 2 like gamma. By default "
        f"{_DEFAULT_TWEEDIE_POWER}.",
        gt=1,
        lt=2,
    )

    def check_params(self) -> None:
        if self.loss == "quantile" and self.quantile is None:
            raise ParameterError("The loss 'quantile' needs a `quantile`, such as 0.9.")
        for name, loss in ("quantile", "quantile"), ("tweedie_power", "tweedie"):
            if getattr(self, name) is not None and self.loss != loss:
                raise ParameterError(f"`{name}` applies only when `loss` is {loss!r}.")

    def with_loss(self, loss: str) -> Self:
        return self.clone(loss=loss) if self.loss == "squared" else self

    def values(self, X: Matrix) -> Floats:
        return self._loss.inverse_link(self.ensemble_.outputs(X))

    @cached_property
    def _loss(self) -> Loss:
        return {
            "squared": SquaredError(),
            "absolute": AbsoluteError(),
            "huber": HuberLoss(),
            "quantile": QuantileLoss(self.quantile or 0.5),
            "percentage": PercentageError(),
            "squared_log": SquaredLogError(),
            "poisson": TweedieLoss(1.0),
            "gamma": TweedieLoss(2.0),
            "tweedie": TweedieLoss(self.tweedie_power or _DEFAULT_TWEEDIE_POWER),
        }[self.loss]
