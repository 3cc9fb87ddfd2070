"""Q-learning from logged transitions.

Q(s, a) ← Q(s, a) + α · (r + γ · max Q(s′, ·) − Q(s, a)), replayed over the whole log until it
converges. The policy takes the action with the highest Q among those that were tried.
"""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress, silent
from algorithms.ensembles.forest import RandomForestRegressor
from algorithms.errors import FitError
from algorithms.features import Kind
from algorithms.optimize.objective import downsampled
from algorithms.parameters import param
from algorithms.reinforcement.policy import Decisions, Log, Policy
from algorithms.reinforcement.q_functions import QForests, QFunction, QTable, state_keys
from algorithms.stored import learned

_TABLE_ROUNDS = 10_000
_MAX_FITTED_ROUNDS = 200
_FITTED_EVALUATION_ROWS = 10_000


class QLearning(Policy, tag="q_learning"):
    """Learns from logged transitions which action earns the most in the long run: in a table for
    states that recur, and with random forests (fitted Q) for states that are measurements."""

    sequential: ClassVar[bool] = True

    discount: float = param(
        0.95, "γ: what a reward one step later is worth, as a share.", ge=0, le=1
    )
    method: Literal["auto", "table", "fitted"] = param(
        "auto", "`auto` uses a table if the states are categories, or whole numbers that recur."
    )
    learning_rate: float = param(1.0, "α: the share of each update that is taken.", gt=0, le=1)
    iterations: int | None = param(
        None,
        "The most passes over the log. Default: 10,000 for a table; for fitted Q, as many steps "
        "as `discount` takes to fall to 1%, up to 200.",
        ge=1,
        le=1_000_000,
    )
    tolerance: float = param(
        1e-10, "Stop when no value moves by this share of the largest reward.", ge=0
    )
    trees: int = param(16, "For fitted Q, the trees of each action's forest.", ge=1, le=1000)
    min_leaf: int = param(
        5, "For fitted Q, the fewest transitions behind a value.", ge=1, le=10**9, search=(20, 5, 2)
    )

    function_: QFunction = learned()
    cost_curve_: list[float] = learned()
    stopped_: str = learned()

    def decide(self, states: Floats, seed: int | None = None) -> Decisions:
        values = self.function_.values(states)
        unseen = len(states) - int(np.count_nonzero(self.function_.knows(states)))
        return Decisions(np.fmax(values, -np.inf).argmax(axis=1), values, unseen=unseen)

    def evaluate(self, log: Log) -> dict[str, float | None]:
        """Estimate this policy's discounted return from the log's states, by fitted Q evaluation.

        The return is learned afresh from the transitions that took this policy's action.
        """
        log = self._for_evaluation(log)
        agrees = self.decide(log.states).choices == self._action_codes(log.actions)
        agreeing = np.flatnonzero(agrees)
        value = self._mean_return(log.take(agreeing), log.states) if len(agreeing) else None
        return {"value": value, "agreement": float(agrees.mean())}

    def logged_value(self, log: Log) -> float:
        log = self._for_evaluation(log)
        return self._mean_return(log, log.states)

    def clone_for_refit(self) -> Self:
        return self.clone(method=self._method)

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"method": self._method, "actions": self.actions_}
        if isinstance(table := self.function_, QTable):
            summary["states"] = len(table.states)
        return summary | {"cost_curve": self.cost_curve_, "stopped": self.stopped_}

    @property
    def _method(self) -> str:
        return "table" if isinstance(self.function_, QTable) else "fitted"

    def _fit(self, log: Log, progress: Progress) -> None:
        is_table = self.method == "table" or (
            self.method == "auto" and self._states_recur(log.states)
        )
        log = _with_done(log, log.states if is_table else None)
        log = log._replace(actions=self._action_codes(log.actions))
        self.function_, curve, converged = self._iterate(log, is_table, progress)
        self.cost_curve_ = downsampled(curve)
        self.stopped_ = "converged" if converged else "reached the iteration limit"

    def _iterate(
        self, log: Log, is_table: bool, progress: Progress
    ) -> tuple[QFunction, list[float], bool]:
        """Return the last Q function, each round's largest error, and whether it converged."""
        discount, rate = self.discount, self.learning_rate
        if is_table:
            rounds, default_rounds = QTable.rounds(log, discount, rate), _TABLE_ROUNDS
        else:
            forest = RandomForestRegressor(trees=self.trees, min_leaf=self.min_leaf, seed=self.seed)
            rounds = QForests.rounds(log, self.features_, forest, discount, rate)
            horizon = math.log(100) / max(rate * (1 - discount), 1e-9)
            default_rounds = min(math.ceil(horizon), _MAX_FITTED_ROUNDS)
        limit = self.iterations or default_rounds
        threshold = self.tolerance * np.abs(log.rewards).max()
        curve: list[float] = []
        while True:
            function, change = next(rounds)
            curve.append(change)
            progress(len(curve) / limit, change)
            if change <= threshold or len(curve) == limit:
                return function, curve, change <= threshold

    def _mean_return(self, log: Log, states: Floats) -> float:
        """Estimate the mean return from `states` of acting as in `log`, by merging its actions."""
        merged = log._replace(actions=np.zeros(len(log.rewards), int))
        function = self._iterate(merged, self._method == "table", silent)[0]
        return float(function.values(states).mean())

    def _for_evaluation(self, log: Log) -> Log:
        log = self._checked(log)
        if isinstance(table := self.function_, QTable):
            return _with_done(log, np.concatenate([table.states, log.states]))
        return _with_done(log.sample(_FITTED_EVALUATION_ROWS, self.seed), None)

    def _states_recur(self, states: Floats) -> bool:
        """Tell whether the states are categories, or whole numbers that repeat often."""
        if (self.features_.kinds == Kind.CATEGORY).all():
            return True
        is_whole = not (states % 1 > 0).any()
        return is_whole and 2 * len(np.unique(state_keys(states))) <= len(states)


def _with_done(log: Log, visited: Floats | None) -> Log:
    """Return the log with `done` filled in.

    `visited` holds every state that an action was taken in. If it is given and the log has no
    `done`, a transition to any other state ends its episode.
    """
    if log.next_states is None or log.next_states.shape != log.states.shape or not log.states.size:
        raise FitError("Q-learning needs each decision's state, and its next state in that form.")
    done = np.isnan(log.next_states).all(axis=1)
    if log.done is not None:
        done |= log.done
    elif visited is not None:
        done |= ~np.isin(state_keys(log.next_states), state_keys(visited))
    return log._replace(done=done)
