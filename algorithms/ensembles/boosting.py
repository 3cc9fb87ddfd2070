"""Gradient boosting (Friedman, 2001): each round's trees take a Newton step on the loss so far.

The cost is Σ weight · loss + λ/2 · Σ leaf², and splits are found from histograms of binned columns.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Progress, stage
from algorithms.ensembles.boosting_losses import best_constant, derivatives, fill_chances, mean_loss
from algorithms.errors import FitError
from algorithms.estimator import Explanation
from algorithms.features import Features
from algorithms.optimize.objective import downsampled
from algorithms.parallel import chunks, parallel_map, thread_count
from algorithms.parameters import param
from algorithms.rows import Block, Rows
from algorithms.stored import learned
from algorithms.trees.bins import Bins, codes_of
from algorithms.trees.cart import Sample
from algorithms.trees.draws import generator
from algorithms.trees.leafwise import Shape, add_leaves, grow_leafwise, histogram_starts, route
from algorithms.trees.model import (
    DEEPEST,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
    drop_zero_weights,
    max_depth_param,
    min_leaf_param,
    stratified_folds,
)
from algorithms.trees.tree_ensemble import Tree, TreeEnsemble, packed

_MAX_ROUNDS = 1000
_USUAL_ROUNDS = 100
_MIN_VALIDATION_ROWS = 50
_OWN_VALIDATION_SHARE = 0.15
# A fall in the validation cost counts if it is this much of the cost after the first round.
_TOLERANCE = 1e-4
_ROWS_PER_TASK = 32_768
_ROWS_BEHIND_CURVE = 2000


class _Scored(NamedTuple):
    """Binned rows, and their scores so far: outputs by rows."""

    sample: Sample
    scores: Floats

    @classmethod
    def starting(cls, sample: Sample, base: Floats) -> Self:
        return cls(sample, np.repeat(base[:, None], len(sample.y), axis=1))

    def cost(self, stride: int = 1) -> float:
        return mean_loss(
            self.scores, self.sample.y, self.sample.weight, self.sample.classes, stride
        )


class _Offered(NamedTuple):
    """The columns that a round may split on, and what `grow_leafwise` needs of them."""

    columns: Ints
    bins: Bins
    codes: Array
    starts: Array


class GradientBoosting(TreeModel, tag="gradient_boosting"):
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
    column_share: float = param(
        1.0, "The share of the columns that each round may use.", gt=0, le=1, search=(0.4, 0.7, 1.0)
    )
    l2: float = param(0.1, "How strongly leaves are pulled towards zero.", ge=0, le=1e9)
    patience: int = param(20, "Rounds without a gain before stopping early.", ge=1, le=1000)

    iterations_: int = learned()
    cost_curve_: list[float] = learned()
    """After each round: on validation rows if they chose when to stop, else on training rows."""
    stopped_: str = learned()

    def clone_for_refit(self) -> Self:
        return self.clone(iterations=self.iterations_)

    def summary(self, features: Features) -> dict[str, Any]:
        return self._shape(features) | {
            "iterations": self.iterations_,
            "trees": len(self.grove_.roots),
            "cost_curve": self.cost_curve_,
            "stopped": self.stopped_,
        }

    @property
    def _output_count(self) -> int:
        return self._class_count if self._class_count > 2 else 1

    def _fit(self, rows: Rows, progress: Progress) -> None:
        rows = self._weighted(rows)
        block, features, validation = self._whole(rows), rows.features, rows.validation
        if self.iterations is not None:
            self._boost(block, features, None, self.iterations, progress)
        elif validation and np.count_nonzero(validation.weight) >= _MIN_VALIDATION_ROWS:
            self._boost(block, features, drop_zero_weights(validation), _MAX_ROUNDS, progress)
        elif len(block.y) * _OWN_VALIDATION_SHARE < _MIN_VALIDATION_ROWS:
            self._boost(block, features, None, _USUAL_ROUNDS, progress)
            self.stopped_ = "too few rows to tell when to stop"
        else:
            kept, held = stratified_folds(block.y, _OWN_VALIDATION_SHARE, self.seed)[0]
            trial = block.take(kept), features, block.take(held), _MAX_ROUNDS
            self._boost(*trial, stage(progress, 0, 0.5))
            findings = self.cost_curve_, self.stopped_
            self._boost(block, features, None, self.iterations_, stage(progress, 0.5, 1))
            self.cost_curve_, self.stopped_ = findings

    def _boost(
        self,
        block: Block,
        features: Features,
        validation: Block | None,
        rounds: int,
        progress: Progress,
    ) -> None:
        """Run for so many `rounds` or, given `validation` rows, keep those up to their best."""
        sample, columns, _ = self._sample(block, features)
        base = best_constant(sample.y, sample.weight, sample.classes)
        training, held = _Scored.starting(sample, base), None
        if validation:
            codes = codes_of(sample.bins, columns.values(validation.X))
            y, weight = validation.y.astype(np.float64), validation.weight
            held = _Scored.starting(sample._replace(codes=codes, y=y, weight=weight), base)

        trees: list[Tree] = []
        costs: list[float] = []
        best, self.stopped_ = 0, "reached the iteration limit"
        for done, grown in enumerate(islice(self._rounds(training, held), rounds)):
            trees += grown
            costs.append(
                held.cost() if held else training.cost(1 + len(block.y) // _ROWS_BEHIND_CURVE)
            )
            if not np.isfinite(costs[-1]):
                raise FitError("The cost overflowed: rescale the target, or raise l2.")
            progress((done + 1) / rounds, costs[-1])
            if not held or costs[-1] < costs[best] - _TOLERANCE * costs[0]:
                best = done
            elif done - best >= self.patience:
                self.stopped_ = "the validation cost stopped falling"
                break
        self.iterations_, self.cost_curve_ = best + 1, downsampled(costs)
        self.grove_ = TreeEnsemble.of(columns, trees[: self.iterations_ * len(base)], base)

    def _rounds(self, training: _Scored, held: _Scored | None) -> Iterator[list[Tree]]:
        """Round after round, a tree for each output, already added to both sets of scores."""
        (bins, codes, y, weight, classes), scores = training
        min_leaf = min(self.min_leaf, max(1, len(y) // 10))
        shape = Shape(self.leaves, self.max_depth or DEEPEST, min_leaf, float(self.l2))
        starts = histogram_starts(bins)
        histograms = self.leaves * int(starts[-1]) * min(len(scores), thread_count())
        memory.require(8 * (histograms + 3 * scores.size), "Boosting", "use fewer rows or leaves")
        slopes, curvatures = np.empty_like(scores), np.empty_like(scores)
        rate, rng = float(self.learning_rate), generator(self.seed)
        offered = max(1, round(self.column_share * len(codes)))

        def differentiate(part: slice) -> None:
            derivatives(scores, y, weight, classes, part.start, part.stop, slopes, curvatures)

        def draw() -> _Offered:
            if offered == len(codes):
                return _Offered(np.arange(offered), bins, codes, starts)
            columns = np.sort(rng.choice(len(codes), offered, replace=False))
            some = Bins(*(part[columns] for part in bins))
            return _Offered(columns, some, codes[columns], histogram_starts(some))

        def grow(offer: _Offered, output: int) -> Tree:
            draft, rows = grow_leafwise(*offer[1:], slopes[output], curvatures[output], shape)
            splits = draft["child"] > 0
            draft["column"][splits] = offer.columns[draft["column"][splits]]
            add_leaves(draft, rows, rate, scores[output])
            if held:
                rows = np.arange(len(held.sample.y), dtype=np.uint32)
                route(draft, held.sample.codes, bins.sizes, rows, np.empty_like(rows))
                add_leaves(draft, rows, rate, held.scores[output])
            return packed(draft, len(codes), rate * draft["value"][draft["child"] == 0, None])

        while True:
            parallel_map(differentiate, chunks(len(y), 1 + _ROWS_PER_TASK // len(scores)))
            yield parallel_map(partial(grow, draw()), range(len(scores)))


class GradientBoostingClassifier(
    GradientBoosting, TreeClassifier, tag="gradient_boosting_classifier"
):
    """Small decision trees added one after another, each correcting the mistakes of those before.
    Usually the most accurate model for a table of thousands of rows or more."""

    def probabilities(self, X: Matrix) -> Floats:
        chances = np.empty((len(X), len(self.classes_)))
        fill_chances(self.grove_.outputs(X), chances)
        return chances

    def explain(self, X: Matrix) -> Explanation:
        base, contributions = self.grove_.shapley_values(X)
        signs: Array = np.array([-1.0, 1.0] if len(self.classes_) == 2 else [1.0])
        return Explanation(base * signs, contributions * signs, "log_odds")


class GradientBoostingRegressor(GradientBoosting, TreeRegressor, tag="gradient_boosting_regressor"):
    """Small decision trees added one after another, each correcting the errors of those before.
    Usually the most accurate model for a table of thousands of rows or more."""
