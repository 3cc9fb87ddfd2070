"""What the algorithms that choose actions have in common."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats, Ints, as_matrix
from algorithms.base import Algorithm, Progress, silent
from algorithms.errors import FitError
from algorithms.features import Features
from algorithms.parallel import single_threaded_blas
from algorithms.stored import learned

MAX_ACTIONS = 10_000
# Sums of its square stay finite.
_LARGEST_REWARD = 1e100


class Log(NamedTuple):
    """Past decisions, one entry each. A state is a number or a row of them; NaN is missing."""

    states: Any
    actions: Any
    rewards: Any
    next_states: Any = None
    done: Any = None
    """Whether the episode ended. Default: where no state follows, or one that is never left."""
    propensities: Any = None
    """The chance that the logged action had of being taken; NaN where it is not known."""

    def checked(self) -> "Log":
        """This log as arrays."""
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
        if not (np.abs(log.rewards) < _LARGEST_REWARD).all():
            raise FitError(f"Every reward must be a number within ±{_LARGEST_REWARD:g}.")
        chances = log.propensities
        if chances is not None and ((chances <= 0) | (chances > 1)).any():
            raise FitError("A propensity is a probability: above 0, and at most 1.")
        return log

    def take(self, rows: Ints) -> "Log":
        return Log(*(part if part is None else part[rows] for part in self))

    def sample(self, size: int, seed: int) -> "Log":
        if (count := len(self.rewards)) <= size:
            return self
        return self.take(np.random.default_rng(seed).choice(count, size, replace=False))


class Decisions(NamedTuple):
    """What to do in each of some states."""

    choices: Ints
    """Positions in `actions_`."""
    values: Floats
    """States by actions: the reward to expect. NaN where the log cannot tell."""
    propensities: Floats | None = None
    """The chance that each choice had, if the policy explores."""
    unseen: int = 0
    """How many of the states got a guess because the log does not hold them."""


class Policy(Algorithm, tag="policy"):
    """Learns from a log which action earns the most in each state."""

    sequential: ClassVar[bool] = False
    """Whether it plans ahead, and so needs each decision's next state."""
    online: ClassVar[bool] = False
    """Whether it implements `partial_fit_rows`."""

    actions_: list[Any] = learned()
    """Sorted."""
    features_: Features = learned()

    def fit(
        self, log: Log, *, features: Features | None = None, progress: Progress = silent
    ) -> Self:
        """Learn from `log`. `features` says which columns of a state are category codes."""
        self._begin_fit()
        log = log.checked()
        self.features_ = Features.plain(log.states.shape[1]) if features is None else features
        self.actions_ = sorted_actions(log.actions)
        with single_threaded_blas:
            self._fit(log, progress)
        return self

    def decide(self, states: Floats, seed: int | None = None) -> Decisions:
        """Choose for a trusted matrix of states. `seed` fixes any exploration."""
        raise NotImplementedError

    def predict(self, states: Any, seed: int | None = None) -> list[Any]:
        """An action for each state."""
        self._require_fitted()
        if (states := as_states(states)).shape[1] != len(self.features_):
            raise FitError(f"Each state needs {len(self.features_)} number(s).")
        return [self.actions_[at] for at in self.decide(states, seed).choices.tolist()]

    def partial_fit_rows(self, log: Log) -> None:
        """Update from more decisions, in order, replacing arrays: they may be read-only."""
        raise NotImplementedError

    def evaluate(self, log: Log) -> dict[str, float | None]:
        """The `value` that this policy would have earned, judged off-policy from `log`."""
        raise NotImplementedError

    def logged_value(self, log: Log) -> float:
        """The same `value` for whatever made the decisions in `log`."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        raise NotImplementedError

    def _fit(self, log: Log, progress: Progress) -> None:
        raise NotImplementedError

    def _codes(self, actions: Any) -> Ints:
        """Positions in `actions_`; -1 for any other action."""
        places = {action: at for at, action in enumerate(self.actions_)}
        return np.array([places.get(action, -1) for action in actions], np.int32)


def sorted_actions(actions: Any) -> list[Any]:
    if len(different := set(actions)) > MAX_ACTIONS:
        raise FitError(f"There are {len(different):,} actions, past the limit of {MAX_ACTIONS:,}.")
    return sorted(different)


def as_states(states: Any) -> Floats:
    """Numbers, or rows of numbers, as a matrix."""
    matrix: Floats = as_matrix(np.reshape(states, (-1, 1)) if np.ndim(states) == 1 else states)
    return matrix
