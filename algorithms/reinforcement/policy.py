"""The base class of the algorithms that choose actions, and the log that they learn from."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats, Ints, as_matrix
from algorithms.base import Algorithm, Progress, silent
from algorithms.errors import FitError
from algorithms.features import Features
from algorithms.parallel import single_threaded_blas
from algorithms.stored import learned

MAX_ACTIONS = 10_000
# Below this, sums of squared rewards stay finite.
_MAX_REWARD = 1e100


class Log(NamedTuple):
    """Past decisions, as parallel sequences with one entry for each decision.

    Args:
        states: What each decision was based on: a number or a row of numbers. NaN is missing.
        actions: The action that was taken, as any value that can be sorted.
        rewards: The reward that followed.
        next_states: The state that followed, which only Q-learning needs.
        done: Whether the episode ended. By default it ends where no state follows, or at a state
            that the log never leaves.
        propensities: The probability that the action had of being taken, or NaN if unknown.
    """

    states: Any
    actions: Any
    rewards: Any
    next_states: Any = None
    done: Any = None
    propensities: Any = None

    def checked(self) -> "Log":
        """Validate this log, and return it with arrays for its parts."""
        log = Log(
            as_states(self.states),
            np.array(self.actions, object),
            np.asarray(self.rewards, float),
            None if self.next_states is None else as_states(self.next_states),
            None if self.done is None else np.asarray(self.done, bool),
            None if self.propensities is None else np.asarray(self.propensities, float),
        )
        if len({len(part) for part in log if part is not None}) > 1 or not len(log.rewards):
            raise FitError("A log needs at least one decision, and parts of equal length.")
        if not (np.abs(log.rewards) < _MAX_REWARD).all():
            raise FitError(f"Every reward must be a number within ±{_MAX_REWARD:g}.")
        propensities = log.propensities
        if propensities is not None and ((propensities <= 0) | (propensities > 1)).any():
            raise FitError("A propensity is a probability: above 0, and at most 1.")
        return log

    def take(self, rows: Ints) -> "Log":
        return Log(*(part if part is None else part[rows] for part in self))

    def sample(self, size: int, seed: int) -> "Log":
        if (count := len(self.rewards)) <= size:
            return self
        return self.take(np.random.default_rng(seed).choice(count, size, replace=False))


class Decisions(NamedTuple):
    """What a policy chose in each of some states."""

    choices: Ints
    """The position of each chosen action in `actions_`."""
    values: Floats
    """The expected reward, as states by actions. It is NaN where the log says nothing."""
    propensities: Floats | None = None
    """The probability that each choice had, if the policy explores."""
    unseen: int = 0
    """How many of the states got a guess because the log does not hold them."""


class Policy(Algorithm, tag="policy"):
    """Learns from a log which action earns the most in each state."""

    sequential: ClassVar[bool] = False
    """Whether it plans ahead, and so needs each decision's next state."""
    online: ClassVar[bool] = False
    """Whether it implements `partial_fit_rows`."""

    actions_: list[Any] = learned()
    """The known actions, sorted."""
    features_: Features = learned()

    def fit(
        self, log: Log, *, features: Features | None = None, progress: Progress = silent
    ) -> Self:
        """Learn from `log`. `features` says which columns of a state are category codes."""
        self._begin_fit()
        log = log.checked()
        self.features_ = Features.plain(log.states.shape[1]) if features is None else features
        self._checked_states(log.states)
        self.actions_ = sorted_actions(log.actions)
        with single_threaded_blas:
            self._fit(log, progress)
        return self

    def decide(self, states: Floats, seed: int | None = None) -> Decisions:
        """Choose an action for each row of a validated matrix. `seed` fixes any exploration."""
        raise NotImplementedError

    def predict(self, states: Any, seed: int | None = None) -> list[Any]:
        """Return an action for each state. `seed` fixes any exploration."""
        decisions = self.decide(self._checked_states(as_states(states)), seed)
        return [self.actions_[at] for at in decisions.choices.tolist()]

    def partial_fit_rows(self, log: Log) -> None:
        """Learn from more decisions, in order. Arrays are replaced, since they may be read-only."""
        raise NotImplementedError

    def evaluate(self, log: Log) -> dict[str, float | None]:
        """Estimate, off-policy from `log`, the `value` that this policy would have earned."""
        raise NotImplementedError

    def logged_value(self, log: Log) -> float:
        """Return the same `value` for the policy that made the decisions in `log`."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        raise NotImplementedError

    def _fit(self, log: Log, progress: Progress) -> None:
        raise NotImplementedError

    def _checked_states(self, states: Floats) -> Floats:
        """Refuse states of another width than in training, since kernels do not check bounds."""
        self._require_fitted()
        if states.shape[1] != len(self.features_):
            raise FitError(f"Each state needs {len(self.features_)} number(s).")
        return states

    def _checked(self, log: Log) -> Log:
        """Check and convert a caller's log for a fitted policy."""
        log = log.checked()
        self._checked_states(log.states)
        return log

    def _action_codes(self, actions: Any) -> Ints:
        """Return each action's position in `actions_`, or -1 if it is not there."""
        positions = {action: at for at, action in enumerate(self.actions_)}
        return np.array([positions.get(action, -1) for action in actions], np.int32)


def sorted_actions(actions: Any) -> list[Any]:
    if len(different := set(actions)) > MAX_ACTIONS:
        raise FitError(f"There are {len(different):,} actions, past the limit of {MAX_ACTIONS:,}.")
    return sorted(different)


def as_states(states: Any) -> Floats:
    """Convert numbers, or rows of numbers, to a matrix."""
    return as_matrix(np.reshape(states, (-1, 1)) if np.ndim(states) == 1 else states)
