"""A linear contextual bandit.

Each action's reward is θₐ·x plus noise, with the ridge posterior θₐ ~ N(Aₐ⁻¹bₐ, σ²Aₐ⁻¹), where
Aₐ = λI + Σ xxᵀ and bₐ = Σ r·x over the times it was taken. Thompson sampling takes an action as
often as it is likely to be the best; LinUCB takes the highest θₐ·x + α·σ·√(xᵀAₐ⁻¹x).
"""

from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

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

_THOMPSON_DRAWS = 256
# One extreme row must not ruin a live model. Features are clipped at this many standard deviations,
# and a new reward at this many times the rewards' range beyond that range.
_MAX_DEVIATIONS = 10.0
_MAX_RANGES = 3.0
# The prior for the noise is the rewards' whole variance, with the weight of this many rows.
_NOISE_PRIOR_ROWS = 4.0
_UNSEEDED_RNG = np.random.default_rng()


class Posterior(NamedTuple):
    """For each action, the mean of θ, and a lower-triangular R with RᵀR as its covariance."""

    weights: Floats
    roots: Floats


class ContextualBandit(Policy, tag="contextual_bandit"):
    """Chooses the action with the best immediate reward for each context, tries the others as
    often as they might be better, and keeps learning from the rewards that come back."""

    online: ClassVar[bool] = True

    method: Literal["thompson", "linucb"] = param(
        "thompson",
        "Draw an action by its probability of being the best, or take the most optimistic one.",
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
    """Σ xxᵀ for each action, where x begins with a 1 for the intercept."""
    moments_: Floats = learned()
    """Σ r·x for each action, where r is the reward less `reward_offset_`."""
    squared_rewards_: float = learned()
    reward_offset_: float = learned()
    reward_range_: tuple[float, float] = learned()

    def decide(self, states: Floats, seed: int | None = None) -> Decisions:
        rng = _UNSEEDED_RNG if seed is None else np.random.default_rng(seed)
        values, probabilities = self._values_and_probabilities(self._design(states))
        choices, propensities = np.empty(len(states), np.int32), rng.random(len(states))
        _sample_actions(probabilities, propensities, choices)
        return Decisions(choices, values, propensities)

    def partial_fit_rows(self, log: Log) -> None:
        log = self._checked(log)
        if (merged := sorted_actions([*self.actions_, *log.actions])) != self.actions_:
            # A new action has the position -1, which picks the row of zeros that is appended here.
            positions, self.actions_ = self._action_codes(merged), merged
            self._require_memory()
            self.grams_ = np.pad(self.grams_, ((0, 1), (0, 0), (0, 0)))[positions]
            self.moments_ = np.pad(self.moments_, ((0, 1), (0, 0)))[positions]
        (low, high), rewards = self.reward_range_, []
        for reward in log.rewards.tolist():
            margin = _MAX_RANGES * (high - low) or np.inf
            rewards.append(min(max(reward, low - margin), high + margin))
            low, high = min(low, rewards[-1]), max(high, rewards[-1])
        self.reward_range_ = low, high
        self._accumulate(log._replace(rewards=np.array(rewards)))

    def evaluate(self, log: Log) -> dict[str, float | None]:
        log = self._checked(log)
        design, taken = self._design(log.states), self._action_codes(log.actions)
        logged = logging_propensities(design, taken, log.propensities)
        return doubly_robust(*self._values_and_probabilities(design), taken, log.rewards, logged)

    def logged_value(self, log: Log) -> float:
        return float(np.mean(log.rewards))

    def parameter_count(self) -> int:
        return self.moments_.size

    def summary(self) -> dict[str, Any]:
        """Give each action's expected reward as a linear function, in the user's units."""
        features, weights = self.scaler_.features, self._posterior.weights
        coefficients = weights[:, 1:] / features.scales
        intercepts = weights[:, 0] - coefficients @ features.offsets
        names = list(map(str, self.actions_))
        return {
            "actions": self.actions_,
            "times_taken": dict(zip(names, self.grams_[:, 0, 0].astype(int).tolist(), strict=True)),
            "intercept": dict(zip(names, intercepts.tolist(), strict=True)),
            "coefficients": dict(zip(names, map(features.by_name, coefficients), strict=True)),
        }

    def verify(self) -> None:
        shape = len(self.actions_), self._width
        if self.moments_.shape != shape or self.grams_.shape != (*shape, self._width):
            raise DamagedModelError("Its statistics do not match its actions and features.")

    def _fit(self, log: Log, progress: Progress) -> None:
        rows = Rows(Block(log.states, log.rewards, np.ones(len(log.rewards))), self.features_)
        self.scaler_ = TabularPreprocessor.fit(rows, Traits(), "standard", flag_missing=True)
        self._require_memory()
        self.grams_ = np.zeros((len(self.actions_), self._width, self._width))
        self.moments_, self.squared_rewards_ = np.zeros(self.grams_.shape[:2]), 0.0
        self.reward_offset_ = float(np.median(log.rewards))
        self.reward_range_ = float(log.rewards.min()), float(log.rewards.max())
        self._accumulate(log)

    def _accumulate(self, log: Log) -> None:
        """Add the log to the sufficient statistics, and drop what was cached from the old ones."""
        taken, rewards = self._action_codes(log.actions), log.rewards - self.reward_offset_
        grams, moments = self.grams_.copy(), self.moments_.copy()

        def add(action: int) -> None:
            rows = np.flatnonzero(taken == action)
            for part in chunks(len(rows), BLOCK_ROWS):
                design = self._design(log.states[rows[part]])
                grams[action] += design.T @ design
                moments[action] += rewards[rows[part]] @ design

        parallel_map(add, np.unique(taken).tolist())
        self.grams_, self.moments_ = grams, moments
        self.squared_rewards_ += float(rewards @ rewards)
        self._forget_cached()

    def _design(self, states: Floats) -> Floats:
        design = np.ones((len(states), self._width))
        scaled = self.scaler_.apply(states)
        np.minimum(np.maximum(scaled, -_MAX_DEVIATIONS), _MAX_DEVIATIONS, out=design[:, 1:])
        return design

    def _values_and_probabilities(self, design: Floats) -> tuple[Floats, Floats]:
        """Return each action's expected reward and its probability, as rows by actions."""
        values, probabilities = np.empty((2, len(design), len(self.actions_)))
        fixed = *self._posterior, self._draws, float(self.exploration)
        parallel_map(
            lambda part: _score_actions(design[part], *fixed, values[part], probabilities[part]),
            chunks(len(design), 512),
        )
        return values, probabilities

    def _require_memory(self) -> None:
        size = 40 * len(self.actions_) * self._width**2
        memory.require(size, "The bandit", "use fewer actions or `features`")

    @property
    def _width(self) -> int:
        return 1 + self.scaler_.dense_width

    @cached_property
    def _posterior(self) -> Posterior:
        count = self.grams_[:, 0, 0].sum()
        mean = self.moments_[:, 0].sum() / count
        sum_of_squares = max(self.squared_rewards_ - count * mean**2, 0)
        roots = np.linalg.inv(np.linalg.cholesky(self.grams_ + self.l2 * np.eye(self._width)))
        explained = roots @ (self.moments_ - mean * self.grams_[:, 0])[:, :, None]
        weights = (roots.mT @ explained)[:, :, 0]
        weights[:, 0] += mean + self.reward_offset_
        residual = max(sum_of_squares - (explained**2).sum(), 0)
        prior = _NOISE_PRIOR_ROWS * (sum_of_squares / count or 1)
        noise = (residual + prior) / (count + _NOISE_PRIOR_ROWS)
        return Posterior(weights.copy(), roots * np.sqrt(noise))

    @cached_property
    def _draws(self) -> Floats:
        """The standard deviations added to each value: action a reads trial t at position t + a.

        The trials are fixed, so an action's probability is a function of the context alone, and the
        reported propensity is exact. LinUCB has a single trial.
        """
        multiples = np.ones(1)
        if self.method == "thompson":
            quantiles = special.ndtri((np.arange(_THOMPSON_DRAWS) + 0.5) / _THOMPSON_DRAWS)
            multiples = np.random.default_rng(0).permutation(quantiles)
        return self.optimism * np.resize(multiples, len(multiples) + len(self.actions_) - 1)


@kernel(reorder=True)
def _score_actions(
    design: Floats,
    weights: Floats,
    roots: Floats,
    draws: Floats,
    exploration: float,
    values: Floats,
    probabilities: Floats,
) -> None:
    """Compute each action's expected reward, and its probability from the trials that it wins.

    `weights` and `roots` are a `Posterior`, `ContextualBandit._draws` describes the trials, and
    `exploration` is shared evenly among the actions. The two outputs are rows by actions.
    """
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
            probabilities[row, action] = exploration / actions
        for trial in range(trials):
            best, winner = -np.inf, 0
            for action in range(actions):
                drawn = values[row, action] + deviations[action] * draws[trial + action]
                if drawn > best:
                    best, winner = drawn, action
            probabilities[row, winner] += (1 - exploration) / trials


@kernel
def _sample_actions(probabilities: Floats, uniforms: Floats, choices: Ints) -> None:
    """Draw each row's action into `choices`, and replace its uniform number by its propensity."""
    for row in range(len(probabilities)):
        remaining = uniforms[row]
        for action in range(probabilities.shape[1]):
            if probabilities[row, action] > 0 and remaining >= 0:
                choices[row], uniforms[row] = action, min(probabilities[row, action], 1.0)
                remaining -= probabilities[row, action]
