"""A linear contextual bandit.

Each action's reward is θₐ·x plus noise, with the ridge posterior θₐ ~ N(Aₐ⁻¹bₐ, σ²Aₐ⁻¹), where
Aₐ = λI + Σ xxᵀ and bₐ = Σ r·x over the times it was taken. Thompson sampling takes an action as
often as it is likely to be the best; LinUCB takes the highest θₐ·x + α·σ·√(xᵀAₐ⁻¹x).
"""

from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Ints
from algorithms.base import Progress
from algorithms.compiled import kernel
from algorithms.errors import DamagedModelError
from algorithms.estimator import Traits
from algorithms.parallel import chunks, parallel_map
from algorithms.parameters import param
from algorithms.preprocessing.tabular import TabularPreprocessor
from algorithms.reinforcement.off_policy import doubly_robust, logging_propensities
from algorithms.reinforcement.policy import Decisions, Log, Policy, sorted_actions
from algorithms.rows import BLOCK_ROWS, Block, Rows
from algorithms.stored import learned

_DRAWS = 256
# One wild row must not wreck a live model: features count up to this many deviations, and a new
# reward up to this many times the range seen beyond that range.
_MAX_DEVIATIONS = 10.0
_MAX_RANGES = 3.0
# The noise is first taken to be the rewards' whole variance, with the weight of so many rows.
_NOISE_PRIOR = 4.0
_UNSEEDED = np.random.default_rng()


class Posterior(NamedTuple):
    """For each action: its mean θ, and a matrix R with RᵀR the covariance of θ."""

    weights: Floats
    roots: Floats


class ContextualBandit(Policy, tag="contextual_bandit"):
    """Chooses the action with the best immediate reward for each context, tries the others as
    often as they might be better, and keeps learning from the rewards that come back."""

    online: ClassVar[bool] = True

    method: Literal["thompson", "linucb"] = param(
        "thompson", "Draw an action by its chance to be the best, or take the most optimistic one."
    )
    optimism: float = param(
        1.0, "α: the multiple of its uncertainty by which an action is explored.", ge=0, le=100
    )
    exploration: float = param(
        0.01, "The share of choices made at random, so that every action can be judged.", ge=0, le=1
    )
    l2: float = param(
        1.0,
        "λ: the pull of each action towards the mean reward.",
        ge=1e-6,
        le=1e9,
        search=(100.0, 10.0, 1.0),
    )

    scaler_: TabularPreprocessor = learned()
    grams_: Floats = learned()
    """Σ xxᵀ for each action; x begins with a 1."""
    moments_: Floats = learned()
    """Σ r·x for each action, with rewards measured from `origin_`."""
    squares_: float = learned()
    origin_: float = learned()
    range_: tuple[float, float] = learned()

    def decide(self, states: Floats, seed: int | None = None) -> Decisions:
        rng = _UNSEEDED if seed is None else np.random.default_rng(seed)
        values, chances = self._assess(self._design(states))
        choices, propensities = np.empty(len(states), np.int32), rng.random(len(states))
        _choose(chances, propensities, choices)
        return Decisions(choices, values, propensities)

    def partial_fit_rows(self, log: Log) -> None:
        log = log.checked()
        if (added := sorted_actions([*self.actions_, *log.actions])) != self.actions_:
            # Position -1 is the blank one appended here.
            places, self.actions_ = self._codes(added), added
            self._require_room()
            self.grams_ = np.pad(self.grams_, ((0, 1), (0, 0), (0, 0)))[places]
            self.moments_ = np.pad(self.moments_, ((0, 1), (0, 0)))[places]
        (low, high), rewards = self.range_, []
        for reward in log.rewards.tolist():
            reach = _MAX_RANGES * (high - low) or np.inf
            rewards.append(min(max(reward, low - reach), high + reach))
            low, high = min(low, rewards[-1]), max(high, rewards[-1])
        self.range_ = low, high
        self._absorb(log._replace(rewards=np.array(rewards)))

    def evaluate(self, log: Log) -> dict[str, float | None]:
        log = log.checked()
        design, taken = self._design(log.states), self._codes(log.actions)
        logged = logging_propensities(design, taken, log.propensities)
        return doubly_robust(*self._assess(design), taken, log.rewards, logged)

    def logged_value(self, log: Log) -> float:
        return float(np.mean(log.rewards))

    def parameter_count(self) -> int:
        return int(self.moments_.size)

    def summary(self) -> dict[str, Any]:
        """For each action, its expected reward as a linear function in the user's units."""
        features, weights = self.scaler_.features, self._posterior.weights
        slopes = weights[:, 1:] / features.scales
        intercepts = weights[:, 0] - slopes @ features.offsets
        names = list(map(str, self.actions_))
        return {
            "actions": self.actions_,
            "times_taken": dict(zip(names, self.grams_[:, 0, 0].astype(int).tolist(), strict=True)),
            "intercept": dict(zip(names, intercepts.tolist(), strict=True)),
            "coefficients": dict(zip(names, map(features.by_name, slopes), strict=True)),
        }

    def verify(self) -> None:
        shape = len(self.actions_), self._width
        if self.moments_.shape != shape or self.grams_.shape != (*shape, self._width):
            raise DamagedModelError("Its statistics do not match its actions and features.")

    def _fit(self, log: Log, progress: Progress) -> None:
        rows = Rows(Block(log.states, log.rewards, np.ones(len(log.rewards))), self.features_)
        self.scaler_ = TabularPreprocessor.fit(rows, Traits(), "standard", flag_missing=True)
        self._require_room()
        self.grams_ = np.zeros((len(self.actions_), self._width, self._width))
        self.moments_, self.squares_ = np.zeros(self.grams_.shape[:2]), 0.0
        self.origin_ = float(np.median(log.rewards))
        self.range_ = float(log.rewards.min()), float(log.rewards.max())
        self._absorb(log)

    def _absorb(self, log: Log) -> None:
        taken, rewards = self._codes(log.actions), log.rewards - self.origin_
        grams, moments = self.grams_.copy(), self.moments_.copy()

        def add(action: int) -> None:
            rows = np.flatnonzero(taken == action)
            for part in chunks(len(rows), BLOCK_ROWS):
                design = self._design(log.states[rows[part]])
                grams[action] += design.T @ design
                moments[action] += rewards[rows[part]] @ design

        parallel_map(add, np.unique(taken).tolist())
        self.grams_, self.moments_ = grams, moments
        self.squares_ += float(rewards @ rewards)
        for name in ("_posterior", "_draws"):
            vars(self).pop(name, None)

    def _design(self, states: Floats) -> Floats:
        design = np.ones((len(states), self._width))
        scaled = self.scaler_.apply(states)
        np.minimum(np.maximum(scaled, -_MAX_DEVIATIONS), _MAX_DEVIATIONS, out=design[:, 1:])
        return design

    def _assess(self, design: Floats) -> tuple[Floats, Floats]:
        """Rows by actions: the expected rewards, and the chances to be taken."""
        values, chances = np.empty((2, len(design), len(self.actions_)))
        fixed = *self._posterior, self._draws, float(self.exploration)
        parallel_map(
            lambda part: _weigh_actions(design[part], *fixed, values[part], chances[part]),
            chunks(len(design), 512),
        )
        return values, chances

    def _require_room(self) -> None:
        size = 40 * len(self.actions_) * self._width**2
        memory.require(size, "The bandit", "use fewer actions or `features`")

    @property
    def _width(self) -> int:
        return 1 + self.scaler_.dense_width

    @cached_property
    def _posterior(self) -> Posterior:
        count = self.grams_[:, 0, 0].sum()
        mean = self.moments_[:, 0].sum() / count
        scatter = max(self.squares_ - count * mean**2, 0)
        roots = np.linalg.inv(np.linalg.cholesky(self.grams_ + self.l2 * np.eye(self._width)))
        explained = roots @ (self.moments_ - mean * self.grams_[:, 0])[:, :, None]
        weights = (roots.mT @ explained)[:, :, 0]
        weights[:, 0] += mean + self.origin_
        residual = max(scatter - (explained**2).sum(), 0)
        noise = (residual + _NOISE_PRIOR * (scatter / count or 1)) / (count + _NOISE_PRIOR)
        return Posterior(weights.copy(), roots * np.sqrt(noise))

    @cached_property
    def _draws(self) -> Floats:
        """How many deviations each action gains in each trial: action a reads from position a.

        Fixed trials make the chances a function of the context, and so the propensities exact.
        """
        gains = np.ones(1)
        if self.method == "thompson":
            quantiles = [NormalDist().inv_cdf((at + 0.5) / _DRAWS) for at in range(_DRAWS)]
            gains = np.random.default_rng(0).permutation(quantiles)
        return self.optimism * np.resize(gains, len(gains) + len(self.actions_) - 1)


@kernel(reorder=True)
def _weigh_actions(
    design: Floats,
    weights: Floats,
    roots: Floats,
    draws: Floats,
    exploration: float,
    values: Floats,
    chances: Floats,
) -> None:
    """Each action's expected reward, and its chance: mostly its share of the trials' wins."""
    actions, width = weights.shape
    trials, deviations = len(draws) - actions + 1, np.empty(actions)
    for row in range(len(design)):
        for action in range(actions):
            value, variance = 0.0, 0.0
            for i in range(width):
                value += weights[action, i] * design[row, i]
                part = 0.0
                for j in range(i + 1):
                    part += roots[action, i, j] * design[row, j]
                variance += part * part
            values[row, action], deviations[action] = value, np.sqrt(variance)
            chances[row, action] = exploration / actions
        for trial in range(trials):
            best, winner = -np.inf, 0
            for action in range(actions):
                drawn = values[row, action] + deviations[action] * draws[trial + action]
                if drawn > best:
                    best, winner = drawn, action
            chances[row, winner] += (1 - exploration) / trials


@kernel
def _choose(chances: Floats, marks: Floats, choices: Ints) -> None:
    """Draw each row's action by its uniform mark, which then becomes that action's chance."""
    for row in range(len(chances)):
        left = marks[row]
        for action in range(chances.shape[1]):
            if chances[row, action] > 0 and left >= 0:
                choices[row], marks[row] = action, min(chances[row, action], 1.0)
                left -= chances[row, action]
