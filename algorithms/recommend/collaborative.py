"""Collaborative filtering: a rating is the mean, plus two biases, plus a product of vectors.

Ratings are fitted in units of their deviation s, so that float32 suits any scale. Dividing λ by s
there leaves the minimum where `biased_factors` puts it for the ratings as they were given.
The biases there are what is left after the trends of `activity`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress, silent, stage
from algorithms.optimize.objective import downsampled
from algorithms.optimize.solvers import minimize
from algorithms.parameters import param
from algorithms.recommend.activity import ActivityTrend, activity_trends
from algorithms.recommend.biased_factors import Alternation, Gradient, Sides
from algorithms.recommend.events import Events, History
from algorithms.recommend.factorisation import Factorisation
from algorithms.recommend.pair_kernels import Readout
from algorithms.recommend.ridge import regress
from algorithms.stored import learned

_ROUNDS, _TRIAL_ROUNDS, _GRADIENT_STEPS = 15, 8, 400
_L2_STEP, _MOST_L2_STEPS = 1.5, 12
# Errors that differ by less than this share count as equal.
_LEVEL = 1e-3
_MIN_CHECKS, _MAX_CHECKS = 30, 100_000


class CollaborativeFiltering(Factorisation, tag="collaborative_filtering"):
    """Predicts ratings from other users' ratings, by matrix factorisation with biases.

    A user with no ratings gets each item's mean, shrunk towards that of items as popular.
    """

    needs_ratings = True
    usual_blend = (1.0, 1.0)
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
            (self._standard(seen.data), seen.indices, seen.indptr), seen.shape
        )
        self.user_trend_, item_trend = activity_trends(ratings)
        user_levels = self.user_trend_.at(np.diff(seen.indptr))
        item_levels = item_trend.at(np.bincount(seen.indices, minlength=seen.shape[1]))
        levels = Sides(user_levels[:, None], item_levels[:, None])
        ratings.data -= levels.predict(*ratings.tocoo().coords)
        self.l2_ = self._choose_l2(ratings, levels, validation) if self.l2 is None else self.l2
        (users, items), costs = self._solve(ratings, stage(progress, 0.5, 1))
        users[:, -1] += user_levels
        items[:, -1] += item_levels
        # A taste is (x, 1, bᵤ) and an item (y, bᵢ, 0): a user's bias cannot change their ranking.
        self.user_vectors_ = np.insert(users, -1, 1, axis=1).astype(np.float32)
        self.item_vectors_ = np.pad(items, ((0, 0), (0, 1))).astype(np.float32)
        self.cost_curve_ = [cost * self.deviation_**2 for cost in downsampled(costs)]

    def _solve(self, ratings: Matrix, progress: Progress) -> tuple[Sides, list[float]]:
        sides, penalties = self._start(ratings), self._penalties(self.l2_)
        if self.solver == "als":
            costs = Alternation(ratings).run(sides, penalties, self.iterations or _ROUNDS, progress)
            return sides, costs
        objective = Gradient(ratings, penalties)
        solution = minimize(
            objective,
            objective.theta(sides),
            self.solver,
            iterations=self.iterations or _GRADIENT_STEPS,
            tolerance=1e-7,
            learning_rate=self.learning_rate,
            progress=progress,
        )
        return objective.sides(solution.theta), solution.curve

    def _choose_l2(self, ratings: Matrix, levels: Sides, validation: Events | None) -> float:
        """Walk from about the size of noise in the ratings to the λ that predicts best."""
        guess = self.deviation_ * sum(np.sqrt(ratings.nnz / side) for side in ratings.shape)
        pairs = ratings.tocoo()
        fitted = Events(pairs.row, pairs.col, pairs.data, None, ratings.shape)
        if validation:
            checks = validation.take(
                (validation.users < ratings.shape[0]) & (validation.items < ratings.shape[1])
            )
            truth = self._standard(checks.values) - levels.predict(checks.users, checks.items)
        else:
            held = np.random.default_rng(self.seed).random(len(fitted)) < 0.1
            checks, ratings = fitted.take(held), fitted.take(~held).matrix()
            truth = checks.values
        if len(checks) < _MIN_CHECKS or not self.factors:
            return float(guess / 10)
        alternation, sample = (
            Alternation(ratings),
            slice(None, None, -(-len(checks) // _MAX_CHECKS)),
        )

        @cache
        def error(step: int) -> float:
            sides = self._start(ratings)
            alternation.run(sides, self._penalties(guess * _L2_STEP**step), _TRIAL_ROUNDS, silent)
            errors = sides.predict(checks.users[sample], checks.items[sample]) - truth[sample]
            return float(errors @ errors)

        return float(guess * _L2_STEP ** _downhill(error))

    def _start(self, ratings: Matrix) -> Sides:
        users = self._random_vectors(ratings.indptr, self.factors + 1)
        users[:, -1] = 0
        return Sides(users, np.zeros((ratings.shape[1], self.factors + 1), np.float32))

    def _penalties(self, l2: float) -> Floats:
        # The floor keeps a row with fewer ratings than factors solvable.
        penalties = [*[l2 / self.deviation_] * self.factors, self.bias_l2]
        return np.clip(penalties, 1e-4, 1e12).astype(np.float32)

    def _standard(self, ratings: Floats) -> Floats:
        clipped = self.scale_.clipped(ratings)
        return ((clipped - self.mean_) / self.deviation_).astype(np.float32)

    def _taste(self, history: History) -> Floats:
        items, ratings = history.within(len(self.item_vectors_))
        rows, level = self.item_vectors_[items], self.user_trend_.at(len(items))
        targets = self._standard(ratings) - rows[:, -2] - level
        solution = regress(rows[:, :-2], targets, self._penalties(self.l2_))
        return np.concatenate([solution[:-1], [1], solution[-1:] + level], dtype=np.float32)

    def _readout(self) -> Readout:
        return self.mean_, self.deviation_, 1.0, self.scale_.low, self.scale_.high

    def _chosen(self) -> dict[str, Any]:
        return super()._chosen() | {"l2": self.l2_}

    @property
    def _character(self) -> slice:
        return slice(self.factors)


def _downhill(error: Callable[[int], float]) -> int:
    """Walk from 0 until `error` rises, and give the highest step that is about as good as any.

    The walk goes down over level ground, where the penalty leaves no factors at all.
    """
    direction = 1 if error(1) < error(0) * (1 - _LEVEL) else -1
    steps = [0]
    while len(steps) <= _MOST_L2_STEPS:
        if error(steps[-1] + direction) > error(steps[-1]) * (1 - _LEVEL * direction):
            break
        steps.append(steps[-1] + direction)
    good = min(map(error, steps)) * (1 + _LEVEL)
    return max(step for step in (*steps, 1) if error(step) <= good)
