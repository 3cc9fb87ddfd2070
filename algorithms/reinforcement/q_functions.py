"""Two ways to hold Q(s, a), each with the step that fits it to one round's targets."""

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
"""Each round's function, with how far the round moved it."""


class QFunction(Stored, tag="q_function"):
    def values(self, states: Floats) -> Floats:
        """States by actions; NaN for an action that was never tried there."""
        raise NotImplementedError

    def knows(self, states: Floats) -> Array:
        """Whether each state's values are its own."""
        return np.ones(len(states), bool)


class QTable(QFunction, tag="q_table"):
    """A row for each of `states`, then their mean for any other state."""

    states: Floats
    table: Floats

    @classmethod
    def rounds(cls, log: Log, actions: int, discount: float, rate: float) -> Rounds:
        """Each round gives every logged pair (s, a) the mean of its transitions' updates."""
        keys, firsts, rows = np.unique(
            state_keys(log.states), return_index=True, return_inverse=True
        )
        count = len(keys)
        memory.require(24 * count * actions, "The Q table", 'use "method": "fitted"')
        pairs, pair_of, visits = np.unique(
            rows * actions + log.actions, return_inverse=True, return_counts=True
        )
        following = state_keys(log.next_states)
        places = np.searchsorted(keys[:-1], following)
        places[keys[places] != following] = count
        shares = 1 / visits[pair_of]
        arrivals = sparse.csr_array(
            (shares * ~log.done, (pair_of, places)), (len(pairs), count + 1)
        )
        rewards = np.bincount(pair_of, shares * log.rewards)
        starts = np.searchsorted(pairs, np.arange(count) * actions)
        function = cls(states=log.states[firsts], table=np.full((count + 1, actions), np.nan))
        q, tried_in = np.zeros(len(pairs)), np.bincount(pairs % actions)
        while True:
            best = np.maximum.reduceat(q, starts)
            step = rewards + discount * (arrivals @ np.append(best, best.mean())) - q
            q += rate * step
            function.table.flat[pairs] = q
            function.table[-1] = np.bincount(pairs % actions, q) / tried_in
            yield function, float(np.abs(step).max())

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
        """Each round regresses r + γ · max Q(s′) on the states in which each action was taken."""
        groups = [np.flatnonzero(log.actions == at) for at in range(log.actions.max() + 1)]
        targets, step = np.zeros(len(log.rewards)), log.rewards
        while True:
            targets = targets + rate * step
            blocks = [Block(log.states[rows], targets[rows], np.ones(len(rows))) for rows in groups]
            function = cls(
                forests=[forest.clone().fit_rows(Rows(block, features)) for block in blocks]
            )
            best = function.values(log.next_states).max(axis=1)
            step = log.rewards + discount * best * ~log.done - targets
            yield function, float(np.abs(step).max())

    def values(self, states: Floats) -> Floats:
        return np.column_stack([forest.values(states) for forest in self.forests])


def state_keys(states: Floats) -> Array:
    """Each state as bytes, with one spelling for zero and one for NaN."""
    plain = np.where(np.isnan(states), np.inf, states + 0.0)
    return plain.view(f"V{8 * states.shape[1]}")[:, 0]
