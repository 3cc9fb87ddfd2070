"""The parameters of a hidden Markov model, and inference with them."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError
from algorithms.graphical.chain_kernels import (
    Likelihoods,
    backward,
    forward,
    sample_paths,
    smooth_in_logs,
    viterbi,
)
from algorithms.graphical.probabilities import logarithm, normalised
from algorithms.stored import Stored

CHUNK_STEPS = 8192
# Scaled probabilities lose a state that becomes 1e-308 times less likely than another. That is
# harmless if every state can be entered from every other with at least this probability.
_MIN_SCALED_PROBABILITY = 1e-90

Counts = tuple[Floats, Floats, Any]
"""The counts of first states and of transitions, and what `Emissions.accumulate` returns."""


class Sequences(NamedTuple):
    """Sequences laid end to end. `steps` holds int32 symbol codes, or rows of numbers."""

    steps: Array
    bounds: Ints
    """Where each sequence starts, and where the last one ends."""
    states: Ints | None = None
    """The state of each step, if any are known. An unknown one is -1."""

    def chunks(self, size: int = CHUNK_STEPS) -> list["Sequences"]:
        """Split into chunks of whole sequences, of about `size` steps each."""
        if len(self.steps) <= size:
            return [self]
        firsts = np.searchsorted(self.bounds, np.arange(0, len(self.steps), size))
        boundaries = np.unique([*firsts, len(self.bounds) - 1]).tolist()
        return [self._part(self.bounds[first : last + 1]) for first, last in pairwise(boundaries)]

    def split(self, values: Any) -> list[Any]:
        """Split a list with one value for each step into one list for each sequence."""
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


class Emissions(Stored, tag="emissions"):
    """The distribution of the observation in each state."""

    @property
    def state_count(self) -> int:
        raise NotImplementedError

    @property
    def free_parameters(self) -> int:
        raise NotImplementedError

    def take(self, states: Ints) -> Self:
        """Return the emissions of these states, in this order."""
        raise NotImplementedError

    def encode(self, observations: Any) -> Array:
        """Convert a caller's observations to the form of `Sequences.steps`."""
        raise NotImplementedError

    def likelihoods(self, steps: Array) -> Likelihoods:
        """Return the steps' likelihoods, scaled so that the largest in each row is 1."""
        raise NotImplementedError

    def log_likelihoods(self, steps: Array) -> Likelihoods:
        """Return what `likelihoods` does, with the table as logarithms."""
        raise NotImplementedError

    def accumulate(self, steps: Array, posteriors: Floats) -> Any:
        """Return sufficient statistics of these steps, which `rows.merge` can add up."""
        raise NotImplementedError

    def solve(self, statistics: Any, smoothing: float) -> Self:
        """Return the emissions under which the accumulated steps are most likely."""
        raise NotImplementedError

    def draw(self, states: Ints, rng: np.random.Generator) -> list[Any]:
        """Sample an observation from each of `states`."""
        raise NotImplementedError

    def forecast(self, probabilities: Floats) -> list[Any]:
        """Predict an observation for each row of state probabilities."""
        raise NotImplementedError


class Smoothed(NamedTuple):
    """The result of the forward-backward algorithm."""

    log_likelihoods: Floats
    posteriors: Floats
    transition_counts: Floats
    """The expected number of transitions from each state to each other."""


class Chain(Stored, tag="chain"):
    """The parameters π, A and B of a hidden Markov model. Its methods work on one chunk."""

    initial: Floats
    transitions: Floats
    emissions: Emissions

    def smooth(self, sequences: Sequences, *, backward_pass: bool = True) -> Smoothed:
        """Run the forward-backward algorithm.

        Without `backward_pass`, only the log-likelihoods and the posteriors of each sequence's last
        step are valid.
        """
        steps, bounds, _ = sequences
        size = len(self.initial)
        beliefs, totals = np.empty((len(steps), size)), np.empty(len(bounds) - 1)
        transition_counts = np.zeros((size, size))
        if self._can_use_scaling:
            initial, transitions, transposed = self._writable
            likelihoods = self.emissions.likelihoods(steps)
            forward(initial, transposed, likelihoods, bounds, beliefs, totals)
            if backward_pass:
                backward(transitions, likelihoods, bounds, beliefs, transition_counts)
        else:
            initial, transitions, _ = self._logs
            logs = self.emissions.log_likelihoods(steps)
            smooth_in_logs(initial, transitions, logs, bounds, beliefs, totals, transition_counts)
            totals += _sum_by_sequence(logs.shifts[logs.rows], bounds)
        # The recursions divide 0 by 0 on a sequence that cannot happen.
        return Smoothed(np.fmax(totals, -np.inf), beliefs, transition_counts)

    def log_likelihoods(self, sequences: Sequences) -> Floats:
        return self.smooth(sequences, backward_pass=False).log_likelihoods

    def posteriors(self, sequences: Sequences) -> Floats:
        return self.smooth(sequences).posteriors

    def decode(self, sequences: Sequences) -> Ints:
        """Return the most likely path through each sequence, by the Viterbi algorithm."""
        initial, _, transposed = self._logs
        logs = self.emissions.log_likelihoods(sequences.steps)
        path = np.empty(len(logs.rows), np.int32)
        scores = np.empty((len(path), len(initial)))
        viterbi(initial, transposed, logs, sequences.bounds, scores, path)
        return path

    def joint(self, sequences: Sequences) -> Floats:
        """Return log P(observations, states) for each sequence."""
        steps, bounds, states = sequences
        assert states is not None
        initial, transitions, _ = self._logs
        table, shifts, index = self.emissions.log_likelihoods(steps)
        log_transitions = transitions[np.roll(states, 1), states]
        log_transitions[sequences.starts] = initial[states[sequences.starts]]
        return _sum_by_sequence(log_transitions + table[index, states] + shifts[index], bounds)

    def next_states(self, sequences: Sequences) -> Floats:
        """Return the state probabilities of the step that follows each sequence."""
        beliefs = self.smooth(sequences, backward_pass=False).posteriors
        has_steps = np.diff(sequences.bounds) > 0
        probabilities = np.tile(self.initial, (len(has_steps), 1))
        probabilities[has_steps] = beliefs[sequences.bounds[1:][has_steps] - 1] @ self.transitions
        return probabilities

    def draw_states(self, count: int, length: int, rng: np.random.Generator) -> Ints:
        paths = np.empty((count, length), np.int32)
        cumulative = np.vstack([self.transitions, self.initial]).cumsum(axis=1)
        sample_paths(cumulative, rng.random(paths.shape), paths)
        return paths

    def solve(self, counts: Counts, smoothing: float) -> Self:
        """Return the chain that fits these counts best. What is impossible in this one stays so."""
        initial_counts, transition_counts, emission_statistics = counts
        return type(self)(
            initial=_estimate_distributions(initial_counts, self.initial > 0, smoothing),
            transitions=_estimate_distributions(transition_counts, self.transitions > 0, smoothing),
            emissions=self.emissions.solve(emission_statistics, smoothing),
        )

    def take(self, states: Ints) -> Self:
        """Return the chain with its states in this order."""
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
    def _can_use_scaling(self) -> bool:
        return bool(min(self.initial.min(), self.transitions.min()) > _MIN_SCALED_PROBABILITY)

    @cached_property
    def _writable(self) -> tuple[Floats, Floats, Floats]:
        """Copies of π, A and Aᵀ, since a kernel would be compiled again for read-only arrays."""
        return self.initial.copy(), self.transitions.copy(), self.transitions.T.copy()

    @cached_property
    def _logs(self) -> tuple[Floats, ...]:
        return tuple(map(logarithm, self._writable))


def _estimate_distributions(counts: Floats, possible: Array, smoothing: float) -> Floats:
    """Turn counts into smoothed rows that sum to 1, even for a state that was never left."""
    prior = normalised(possible)
    return normalised(counts + np.where(counts.sum(axis=-1, keepdims=True), smoothing, 1) * prior)


def _sum_by_sequence(values: Floats, bounds: Ints) -> Floats:
    lengths = np.diff(bounds)
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), values, len(lengths))
