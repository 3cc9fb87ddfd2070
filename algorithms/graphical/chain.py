"""A Markov chain whose states are seen only through what they emit."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError
from algorithms.graphical.chain_kernels import backward, forward, smooth_in_logs, viterbi, walk
from algorithms.graphical.probabilities import logarithm, normalised
from algorithms.stored import Stored

CHUNK_STEPS = 8192
# Scaled probabilities drop a state that falls 1e-308 behind. That is harmless as long as every
# state can be entered afresh from any other.
_SAFE_TO_SCALE = 1e-90


class Sequences(NamedTuple):
    """Sequences laid end to end. `steps` holds int32 symbol codes, or rows of numbers."""

    steps: Array
    bounds: Ints
    """Where each sequence starts, and where the last one ends."""
    states: Ints | None = None
    """The state of each step, if known; -1 for a step whose state is not."""

    def chunks(self, size: int = CHUNK_STEPS) -> list["Sequences"]:
        """Whole sequences, about `size` steps at a time."""
        if len(self.steps) <= size:
            return [self]
        firsts = np.searchsorted(self.bounds, np.arange(0, len(self.steps), size))
        cuts = np.unique([*firsts, len(self.bounds) - 1]).tolist()
        return [self._part(self.bounds[first : last + 1]) for first, last in pairwise(cuts)]

    def split(self, values: Any) -> list[Any]:
        """One value a step, cut into one list a sequence."""
        return [values[start:stop] for start, stop in pairwise(self.bounds.tolist())]

    @property
    def starts(self) -> Ints:
        """The first step of each sequence that has one."""
        starts: Ints = self.bounds[:-1][self.bounds[:-1] < self.bounds[1:]]
        return starts

    def _part(self, bounds: Ints) -> "Sequences":
        inside = slice(bounds[0], bounds[-1])
        states = None if self.states is None else self.states[inside]
        return Sequences(self.steps[inside], bounds - bounds[0], states)


class Likelihoods(NamedTuple):
    """Step t's likelihood under each state is `table[rows[t]]` times e to its shift."""

    table: Floats
    shifts: Floats
    rows: Ints


class Emissions(Stored, tag="emissions"):
    """What each state gives out."""

    @property
    def state_count(self) -> int:
        raise NotImplementedError

    @property
    def free_parameters(self) -> int:
        raise NotImplementedError

    def take(self, states: Ints) -> Self:
        """The emissions of these states."""
        raise NotImplementedError

    def encode(self, observations: Any) -> Array:
        """A caller's observations as `Sequences.steps`."""
        raise NotImplementedError

    def likelihoods(self, steps: Array) -> Likelihoods:
        """Rows whose largest entry is 1."""
        raise NotImplementedError

    def log_likelihoods(self, steps: Array) -> Likelihoods:
        """The same, with the logarithms of the table."""
        raise NotImplementedError

    def accumulate(self, steps: Array, posteriors: Floats) -> Any:
        """Statistics of these steps that `rows.merge` can add up."""
        raise NotImplementedError

    def solve(self, statistics: Any, smoothing: float) -> Self:
        """The emissions that make the accumulated steps likeliest."""
        raise NotImplementedError

    def draw(self, states: Ints, rng: np.random.Generator) -> list[Any]:
        """An observation from each of `states`."""
        raise NotImplementedError

    def forecast(self, chances: Floats) -> list[Any]:
        """The best guess at an observation, for each row of state probabilities."""
        raise NotImplementedError


class Smoothed(NamedTuple):
    """What the forward and backward passes find."""

    log_likelihoods: Floats
    posteriors: Floats
    moves: Floats
    """The expected number of transitions from each state to each."""


class Chain(Stored, tag="chain"):
    """The parameters π, A and B of a hidden Markov model, and inference on one chunk."""

    initial: Floats
    transitions: Floats
    emissions: Emissions

    def smooth(self, sequences: Sequences, *, look_ahead: bool = True) -> Smoothed:
        """Without `look_ahead`, only the likelihoods and each last step's posteriors are right."""
        steps, bounds, _ = sequences
        size = len(self.initial)
        beliefs, totals = np.empty((len(steps), size)), np.empty(len(bounds) - 1)
        moves = np.zeros((size, size))
        if self._scales_safely:
            initial, transitions, arrivals = self._plain
            table, shifts, index = self.emissions.likelihoods(steps)
            forward(initial, arrivals, table, shifts, index, bounds, beliefs, totals)
            if look_ahead:
                backward(transitions, table, index, bounds, beliefs, moves)
        else:
            initial, transitions, _ = self._logs
            table, shifts, index = self.emissions.log_likelihoods(steps)
            smooth_in_logs(initial, transitions, table, index, bounds, beliefs, totals, moves)
            totals += _sums(shifts[index], bounds)
        # The recursions divide 0 by 0 on a sequence that cannot happen.
        return Smoothed(np.fmax(totals, -np.inf), beliefs, moves)

    def log_likelihoods(self, sequences: Sequences) -> Floats:
        return self.smooth(sequences, look_ahead=False).log_likelihoods

    def posteriors(self, sequences: Sequences) -> Floats:
        return self.smooth(sequences).posteriors

    def decode(self, sequences: Sequences) -> Ints:
        """The likeliest path through each sequence."""
        initial, _, arrivals = self._logs
        table, _, index = self.emissions.log_likelihoods(sequences.steps)
        scores, path = np.empty((len(index), len(initial))), np.empty(len(index), np.int32)
        viterbi(initial, arrivals, table, index, sequences.bounds, scores, path)
        return path

    def joint(self, sequences: Sequences) -> Floats:
        """log P(observations, states) of each sequence."""
        steps, bounds, states = sequences
        assert states is not None
        initial, transitions, _ = self._logs
        table, shifts, index = self.emissions.log_likelihoods(steps)
        entered = transitions[np.roll(states, 1), states]
        entered[sequences.starts] = initial[states[sequences.starts]]
        return _sums(entered + table[index, states] + shifts[index], bounds)

    def next_states(self, sequences: Sequences) -> Floats:
        """The state probabilities of the step that follows each sequence."""
        beliefs = self.smooth(sequences, look_ahead=False).posteriors
        begun = np.diff(sequences.bounds) > 0
        chances = np.tile(self.initial, (len(begun), 1))
        chances[begun] = beliefs[sequences.bounds[1:][begun] - 1] @ self.transitions
        return chances

    def draw_states(self, count: int, length: int, rng: np.random.Generator) -> Ints:
        paths = np.empty((count, length), np.int32)
        cumulative = np.vstack([self.transitions, self.initial]).cumsum(axis=1)
        walk(cumulative, rng.random(paths.shape), paths)
        return paths

    def solve(self, starts: Floats, moves: Floats, emitted: Any, smoothing: float) -> Self:
        """The chain that makes these counts likeliest. What is impossible here stays so."""
        return type(self)(
            initial=_estimate(starts, self.initial > 0, smoothing),
            transitions=_estimate(moves, self.transitions > 0, smoothing),
            emissions=self.emissions.solve(emitted, smoothing),
        )

    def take(self, states: Ints) -> Self:
        """The chain with its states in this order."""
        return type(self)(
            initial=self.initial[states],
            transitions=self.transitions[np.ix_(states, states)],
            emissions=self.emissions.take(states),
        )

    @property
    def free_parameters(self) -> int:
        return len(self.initial) ** 2 - 1 + self.emissions.free_parameters

    def verify(self) -> None:
        size = self.emissions.state_count
        if not size or self.initial.shape != (size,) or self.transitions.shape != (size, size):
            raise DamagedModelError("Its transitions do not match its states.")

    @cached_property
    def _scales_safely(self) -> bool:
        return bool(min(self.initial.min(), self.transitions.min()) > _SAFE_TO_SCALE)

    @cached_property
    def _plain(self) -> tuple[Floats, Floats, Floats]:
        """Copies, since a kernel compiles again for read-only arrays."""
        return self.initial.copy(), self.transitions.copy(), self.transitions.T.copy()

    @cached_property
    def _logs(self) -> tuple[Floats, ...]:
        return tuple(map(logarithm, self._plain))


def _estimate(counts: Floats, possible: Array, smoothing: float) -> Floats:
    """Rows that sum to 1, even for a state that was never left."""
    prior = normalised(possible)
    return normalised(counts + np.where(counts.sum(axis=-1, keepdims=True), smoothing, 1) * prior)


def _sums(values: Floats, bounds: Ints) -> Floats:
    lengths = np.diff(bounds)
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), values, len(lengths))
