"""Two ways to hold Q(s, a), a table and random forests, each with the iteration that fits it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.ensembles.forest import RandomForestRegressor
from algorithms.features import Features
from algorithms.reinforcement.policy import Log
from algorithms.rows import Block, Rows
from algorithms.stored import Stored

Rounds = Iterator[tuple["QFunction", float]]
"""An iteration yields each round's function and its largest temporal-difference error, without end.

It is given a `log` whose actions are codes and whose `done` is filled in, the `discount` γ, and the
learning `rate` α.
"""


class QFunction(Stored, tag="q_function"):
    """The discounted return to expect from each action in a state."""

    def values(self, states: Floats) -> Floats:
        """Return Q as states by actions, with NaN for an action that was never tried there."""
        raise NotImplementedError

    def knows(self, states: Floats) -> Array:
        """Return a mask of the states whose values were learned, and are not a fallback."""
        return np.ones(len(states), bool)


class QTable(QFunction, tag="q_table"):
    """A table with a row for each of `states`, and a last row of means for any other state."""

    states: Floats
    table: Floats

    @classmethod
    def rounds(cls, log: Log, discount: float, rate: float) -> Rounds:
        """In each round, move each logged pair (s, a) by its mean update."""
        actions = log.actions.max() + 1
        keys, firsts, rows = np.unique(
            state_keys(log.states), return_index=True, return_inverse=True
        )
        count = len(keys)
        memory.require(24 * count * actions, "The Q table", 'use "method": "fitted"')
        pairs, pair_of, visits = np.unique(
            rows * actions + log.actions, return_inverse=True, return_counts=True
        )
        next_keys = state_keys(log.next_states)
        positions = np.searchsorted(keys[:-1], next_keys)
        positions[keys[positions] != next_keys] = count
        weights = 1 / visits[pair_of]
        transitions = sparse.csr_array(
            (weights * ~log.done, (pair_of, positions)), (len(pairs), count + 1)
        )
        rewards = np.bincount(pair_of, weights * log.rewards)
        starts = np.searchsorted(pairs, np.arange(count) * actions)
        function = cls(states=log.states[firsts], table=np.full((count + 1, actions), np.nan))
        q, states_per_action = np.zeros(len(pairs)), np.bincount(pairs % actions)
        while True:
            best = np.maximum.reduceat(q, starts)
            td_errors = rewards + discount * (transitions @ np.append(best, best.mean())) - q
            q += rate * td_errors
            function.table.flat[pairs] = q
            function.table[-1] = np.bincount(pairs % actions, q) / states_per_action
            yield function, float(np.abs(td_errors).max())

    def values(self, states: Floats) -> Floats:
        return self.table[self._find(states)]

    def knows(self, states: Floats) -> Array:
        return self._find(states) >= 0

    def _find(self, states: Floats) -> Ints:
        rows = self._rows
        return np.array([rows.get(key, -1) for key in state_keys(states).tolist()], int)

    @cached_property
    def _rows(self) -> dict[bytes, int]:
        return {key: row for row, key in enumerate(state_keys(self.states).tolist())}


class QForests(QFunction, tag="q_forests"):
    """A random forest for each action. A forest averages its targets, so rounds cannot diverge."""

    forests: list[RandomForestRegressor]

    @classmethod
    def rounds(
        cls,
        log: Log,
        features: Features,
        forest: RandomForestRegressor,
        discount: float,
        rate: float,
    ) -> Rounds:
        """In each round, fit a clone of `forest` to r + γ · max Q(s′) for each action."""
        groups = [np.flatnonzero(log.actions == at) for at in range(log.actions.max() + 1)]
        targets, td_errors = np.zeros(len(log.rewards)), log.rewards
        while True:
            targets = targets + rate * td_errors
            blocks = [Block(log.states[rows], targets[rows], np.ones(len(rows))) for rows in groups]
            function = cls(forests=[forest.clone().fit_rows(Rows(one, features)) for one in blocks])
            best = function.values(log.next_states).max(axis=1)
            td_errors = log.rewards + discount * best * ~log.done - targets
            yield function, float(np.abs(td_errors).max())

    def values(self, states: Floats) -> Floats:
        return np.column_stack([forest.values(states) for forest in self.forests])


def state_keys(states: Floats) -> Array:
    """Return each state as bytes that can be compared, with one form for zero and one for NaN."""
    canonical = np.where(np.isnan(states), np.inf, states + 0.0)
    return canonical.view(f"V{8 * states.shape[1]}")[:, 0]
