"""Collaborative filtering: a rating is the mean, plus two biases, plus a product of factors.

Ratings are divided by their standard deviation s before the fit, so that float32 suits any scale. λ
is divided by s too, which leaves the minimum of the cost in `biased_factors` where it is for the
original ratings. The biases in that cost are what remains after the trends in `activity` are
subtracted.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Matrix, Sparse
from algorithms.base import Progress, silent, stage
from algorithms.optimize.objective import downsampled
from algorithms.optimize.solvers import minimize
from algorithms.parameters import param
from algorithms.recommend.activity import ActivityTrend, activity_trends
from algorithms.recommend.biased_factors import ALSSolver, Factors, RatingObjective
from algorithms.recommend.events import Events, History
from algorithms.recommend.factorisation import Factorisation
from algorithms.recommend.pair_kernels import OutputScale
from algorithms.recommend.ridge import ridge_regression
from algorithms.stored import learned

_ROUNDS, _TRIAL_ROUNDS, _GRADIENT_STEPS = 15, 8, 400
_L2_RATIO, _MAX_L2_STEPS = 1.5, 12
# Errors that differ by less than this share count as equal.
_TIE_TOLERANCE = 1e-3
_MIN_VALIDATION_RATINGS, _MAX_VALIDATION_RATINGS = 30, 100_000


class CollaborativeFiltering(Factorisation, tag="collaborative_filtering"):
    """Predicts ratings from other users' ratings, by matrix factorisation with biases.

    A user with no ratings gets each item's mean rating, shrunk towards the mean of items that are
    equally popular.
    """

    needs_ratings = True
    default_blend = (1.0, 1.0)
    flexibility = "l2"

    factors: int = param(
        14, "How many numbers describe each user and item.", ge=0, le=1024, search=(6, 14, 30)
    )
    l2: float | None = param(
        None,
        "The penalty on large vectors. Default: chosen on held-out ratings.",
        ge=0,
        le=1e12,
        search=(100.0, 30.0, 10.0, 3.0, 1.0),
    )
    bias_l2: float = param(
        2.2, "The penalty on biases, as a number of average ratings added to each.", ge=0, le=1e12
    )
    solver: Literal["als", "gradient_descent", "conjugate_gradient", "lbfgs"] = param(
        "als", "Alternating least squares is much the quickest; the others follow the gradient."
    )
    iterations: int | None = param(
        None, "Default: 15 rounds of `als`, or up to 400 gradient steps.", ge=1, le=100_000
    )
    learning_rate: float | None = param(
        None, "The step of `gradient_descent`, relative to each row's own scale.", gt=0, le=100
    )

    mean_: float = learned()
    deviation_: float = learned()
    l2_: float = learned()
    user_trend_: ActivityTrend = learned()
    cost_curve_: list[float] = learned()

    @property
    def predicts_ratings(self) -> bool:
        return True

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"intercept": self.mean_, "cost_curve": self.cost_curve_}

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        seen = self.seen_
        self._require_memory(self.factors * (3 if self.solver == "als" else 60))
        self.mean_, self.deviation_ = float(seen.data.mean()), float(seen.data.std()) or 1.0
        ratings = sparse.csr_array(
            (self._standardised(seen.data), seen.indices, seen.indptr), seen.shape
        )
        self.user_trend_, item_trend = activity_trends(ratings)
        user_biases = self.user_trend_.at(np.diff(seen.indptr))
        item_biases = item_trend.at(np.bincount(seen.indices, minlength=seen.shape[1]))
        trends = Factors(user_biases[:, None], item_biases[:, None])
        ratings.data -= trends.predict(*ratings.tocoo().coords)
        self.l2_ = self._choose_l2(ratings, trends, validation) if self.l2 is None else self.l2
        (users, items), costs = self._solve(ratings, stage(progress, 0.5, 1))
        users[:, -1] += user_biases
        items[:, -1] += item_biases
        # A user's row is (x, 1, bᵤ) and an item's is (y, bᵢ, 0), so that their dot product leaves
        # out the user's bias, which has no bearing on a ranking.
        self.user_factors_ = np.insert(users, -1, 1, axis=1).astype(np.float32)
        self.item_factors_ = np.pad(items, ((0, 0), (0, 1))).astype(np.float32)
        self.cost_curve_ = [cost * self.deviation_**2 for cost in downsampled(costs)]

    def _solve(self, ratings: Sparse, progress: Progress) -> tuple[Factors, list[float]]:
        factors, penalties = self._initial_factors(ratings), self._penalties(self.l2_)
        if self.solver == "als":
            costs = ALSSolver(ratings).run(factors, penalties, self.iterations or _ROUNDS, progress)
            return factors, costs
        objective = RatingObjective(ratings, penalties)
        solution = minimize(
            objective,
            objective.theta(factors),
            self.solver,
            iterations=self.iterations or _GRADIENT_STEPS,
            tolerance=1e-7,
            learning_rate=self.learning_rate,
            progress=progress,
        )
        return objective.factors(solution.theta), solution.curve

    def _choose_l2(self, ratings: Sparse, trends: Factors, validation: Events | None) -> float:
        """Search for the λ with the lowest held-out error.

        The search starts at about the largest singular value that noise alone would give the
        ratings. Without validation events, a tenth of the ratings are held out.
        """
        guess = self.deviation_ * sum(np.sqrt(ratings.nnz / side) for side in ratings.shape)
        pairs = ratings.tocoo()
        fitted = Events(pairs.row, pairs.col, pairs.data, None, ratings.shape)
        if validation:
            held_out = validation.take(
                (validation.users < ratings.shape[0]) & (validation.items < ratings.shape[1])
            )
            truth = self._standardised(held_out.values) - trends.predict(
                held_out.users, held_out.items
            )
        else:
            is_held_out = np.random.default_rng(self.seed).random(len(fitted)) < 0.1
            held_out, ratings = fitted.take(is_held_out), fitted.take(~is_held_out).matrix()
            truth = held_out.values
        if len(held_out) < _MIN_VALIDATION_RATINGS or not self.factors:
            return float(guess / 10)
        solver = ALSSolver(ratings)
        sample = slice(None, None, -(-len(held_out) // _MAX_VALIDATION_RATINGS))

        @cache
        def error(step: int) -> float:
            factors = self._initial_factors(ratings)
            solver.run(factors, self._penalties(guess * _L2_RATIO**step), _TRIAL_ROUNDS, silent)
            errors = factors.predict(held_out.users[sample], held_out.items[sample]) - truth[sample]
            return float(errors @ errors)

        return float(guess * _L2_RATIO ** _line_search(error))

    def _initial_factors(self, ratings: Sparse) -> Factors:
        users = self._random_factors(ratings.indptr, self.factors + 1)
        users[:, -1] = 0
        return Factors(users, np.zeros((ratings.shape[1], self.factors + 1), np.float32))

    def _penalties(self, l2: float) -> Floats:
        # The floor keeps a row with fewer ratings than factors solvable.
        penalties = [*[l2 / self.deviation_] * self.factors, self.bias_l2]
        return np.clip(penalties, 1e-4, 1e12).astype(np.float32)

    def _standardised(self, ratings: Floats) -> Floats:
        clipped = self.scale_.clipped(ratings)
        return ((clipped - self.mean_) / self.deviation_).astype(np.float32)

    def _fold_in(self, history: History) -> Floats:
        items, ratings = history.within(len(self.item_factors_))
        rows, trend = self.item_factors_[items], self.user_trend_.at(len(items))
        targets = self._standardised(ratings) - rows[:, -2] - trend
        solution = ridge_regression(rows[:, :-2], targets, self._penalties(self.l2_))
        return np.concatenate([solution[:-1], [1], solution[-1:] + trend], dtype=np.float32)

    def _output_scale(self) -> OutputScale:
        return self.mean_, self.deviation_, 1.0, self.scale_.low, self.scale_.high

    def _chosen_params(self) -> dict[str, Any]:
        return super()._chosen_params() | {"l2": self.l2_}

    @property
    def _latent_columns(self) -> slice:
        return slice(self.factors)


def _line_search(error: Callable[[int], float]) -> int:
    """Step away from 0 until `error` rises. Return the highest step that ties with the best.

    Downwards, the search continues across ties: the error is flat wherever the penalty is so large
    that it leaves no factors at all.
    """
    direction = 1 if error(1) < error(0) * (1 - _TIE_TOLERANCE) else -1
    steps = [0]
    while len(steps) <= _MAX_L2_STEPS:
        if error(steps[-1] + direction) > error(steps[-1]) * (1 - _TIE_TOLERANCE * direction):
            break
        steps.append(steps[-1] + direction)
    good = min(map(error, steps)) * (1 + _TIE_TOLERANCE)
    return max(step for step in (*steps, 1) if error(step) <= good)
