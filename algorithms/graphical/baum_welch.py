"""Learns a hidden Markov chain by accumulating counts over chunks of sequences, and solving."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.errors import FitError
from algorithms.graphical.chain import CHUNK_STEPS, Chain, Sequences
from algorithms.graphical.gaussians import GaussianEmissions
from algorithms.graphical.probabilities import normalised
from algorithms.graphical.symbols import SymbolEmissions
from algorithms.optimize.objective import StopReason
from algorithms.parallel import parallel_map
from algorithms.rows import merge

Counts = tuple[Floats, Floats, Any, float]
"""The counts of first states and of transitions, emission statistics, and the log-likelihood."""
_MAX_CHUNKS = 64


class ChainFit(NamedTuple):
    """The result of one fit. `curve` has the mean negative log-likelihood of each round."""

    chain: Chain
    emission_statistics: Any
    curve: list[float]
    stopped: StopReason


def fit_supervised(template: Chain, sequences: Sequences, smoothing: float) -> ChainFit:
    """Fit a chain shaped like `template` by counting, from sequences whose states are known."""
    initial_counts, transition_counts, emission_statistics, _ = _accumulate(
        _observed_counts, template, sequences
    )
    return ChainFit(
        template.solve(initial_counts, transition_counts, emission_statistics, smoothing),
        emission_statistics,
        [],
        "converged",
    )


def baum_welch(
    chain: Chain,
    sequences: Sequences,
    smoothing: float,
    iterations: int,
    tolerance: float,
    progress: Progress,
) -> ChainFit:
    """Fit a chain by expectation-maximisation.

    Args:
        chain: The chain to start from. Its impossible transitions stay impossible.
        sequences: The observations.
        smoothing: The pseudo-count that is added to each distribution.
        iterations: The most rounds.
        tolerance: The fit stops when a round changes a step's mean log-likelihood by less.
        progress: Called with the share of the rounds that is done, and the cost.
    """
    curve: list[float] = []
    for done in range(1, iterations + 1):
        initial_counts, transition_counts, emission_statistics, log_likelihood = _accumulate(
            _expected_counts, chain, sequences
        )
        if log_likelihood == -np.inf:
            raise FitError("The given model cannot produce these sequences: replace its zeros.")
        chain = chain.solve(initial_counts, transition_counts, emission_statistics, smoothing)
        curve.append(-log_likelihood / len(sequences.steps))
        progress(done / iterations, curve[-1])
        if done > 1 and abs(curve[-2] - curve[-1]) < tolerance:
            return ChainFit(chain, emission_statistics, curve, "converged")
    return ChainFit(chain, emission_statistics, curve, "reached the iteration limit")


def random_start(template: Chain, sequences: Sequences, restart: int, seed: int) -> Chain:
    """Draw a chain to start from. On even restarts its states tend to persist, as regimes do."""
    rng, size = np.random.default_rng([seed, restart]), len(template.initial)
    steps, emissions = sequences.steps, template.emissions
    if isinstance(emissions, SymbolEmissions):
        frequencies = np.bincount(steps, minlength=len(emissions.symbols))[: len(emissions.symbols)]
        counts = frequencies[:, None] * rng.exponential(size=(len(frequencies), size))
        emissions = emissions.solve(counts, 0)
    elif isinstance(emissions, GaussianEmissions):
        # Each state starts on one slice of the steps along a random direction.
        projections = steps @ (rng.standard_normal(steps.shape[1]) / emissions.floor)
        shares = rng.dirichlet(np.full(size, 2.0 if restart else 1e6))
        slices = np.searchsorted(np.nanquantile(projections, shares.cumsum()[:-1]), projections)
        emissions = fit_supervised(template, sequences._replace(states=slices), 1).chain.emissions
    transitions = 0.5 + rng.random((size, size)) + (0 if restart % 2 else 4 * size) * np.eye(size)
    return Chain(initial=template.initial, transitions=normalised(transitions), emissions=emissions)


def _accumulate(
    accumulate: Callable[[Chain, Sequences], Counts], chain: Chain, sequences: Sequences
) -> Counts:
    # A chunk should cost more than merging its counts does.
    cells = chain.emissions.free_parameters // len(chain.initial)
    chunks = sequences.chunks(max(CHUNK_STEPS, cells, len(sequences.steps) // _MAX_CHUNKS))
    return reduce(merge, parallel_map(partial(accumulate, chain), chunks))


def _expected_counts(chain: Chain, chunk: Sequences) -> Counts:
    log_likelihoods, posteriors, transition_counts = chain.smooth(chunk)
    emission_statistics = chain.emissions.accumulate(chunk.steps, posteriors)
    return (
        posteriors[chunk.starts].sum(axis=0),
        transition_counts,
        emission_statistics,
        float(log_likelihoods.sum()),
    )


def _observed_counts(chain: Chain, chunk: Sequences) -> Counts:
    assert chunk.states is not None
    size, states = len(chain.initial), chunk.states
    previous = np.roll(states, 1)
    previous[chunk.starts] = -1
    pairs = (previous * size + states)[(previous >= 0) & (states >= 0)]
    transition_counts = np.bincount(pairs, minlength=size * size).reshape(size, size)
    posteriors = np.eye(size + 1, size)[states]
    emission_statistics = chain.emissions.accumulate(chunk.steps, posteriors)
    return posteriors[chunk.starts].sum(axis=0), transition_counts, emission_statistics, 0.0
