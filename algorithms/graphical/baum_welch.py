"""Learns a hidden Markov chain by accumulating counts over chunks of sequences, and solving."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.errors import FitError
from algorithms.graphical.chain import CHUNK_STEPS, Chain, Counts, Sequences
from algorithms.graphical.gaussians import GaussianEmissions
from algorithms.graphical.probabilities import normalised
from algorithms.graphical.symbols import SymbolEmissions
from algorithms.optimize.objective import StopReason
from algorithms.parallel import parallel_map
from algorithms.rows import Sum, merge

_MAX_CHUNKS = 64


class ChainFit(NamedTuple):
    """The result of one fit. `curve` has the mean negative log-likelihood of each round."""

    chain: Chain
    counts: Counts
    curve: list[float]
    stopped: StopReason


def fit_supervised(template: Chain, sequences: Sequences, smoothing: float) -> ChainFit:
    """Fit a chain shaped like `template` by counting, from sequences whose states are known."""
    counts = _accumulate(_observed_counts, template, sequences)
    return ChainFit(template.solve(counts, smoothing), counts, [], "converged")


def baum_welch(
    chain: Chain,
    sequences: Sequences,
    smoothing: float,
    iterations: int,
    tolerance: float,
    progress: Progress,
) -> ChainFit:
    """Fit by expectation-maximisation from `chain`, whose impossible transitions stay impossible.

    `smoothing`, `iterations` and `tolerance` are the parameters of `HiddenMarkovModel`.
    """
    curve: list[float] = []
    for done in range(1, iterations + 1):
        counts, log_likelihood = _accumulate(_expected_counts, chain, sequences)
        if log_likelihood == -np.inf:
            raise FitError("The given model cannot produce these sequences: replace its zeros.")
        chain = chain.solve(counts, smoothing)
        curve.append(-log_likelihood / len(sequences.steps))
        progress(done / iterations, curve[-1])
        if done > 1 and abs(curve[-2] - curve[-1]) < tolerance:
            return ChainFit(chain, counts, curve, "converged")
    return ChainFit(chain, counts, curve, "reached the iteration limit")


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
    count: Callable[[Chain, Sequences], Sum], chain: Chain, sequences: Sequences
) -> Sum:
    # A chunk should cost more than merging its counts does.
    cells = chain.emissions.free_parameters // len(chain.initial)
    chunks = sequences.chunks(max(CHUNK_STEPS, cells, len(sequences.steps) // _MAX_CHUNKS))
    return reduce(merge, parallel_map(partial(count, chain), chunks))


def _expected_counts(chain: Chain, chunk: Sequences) -> tuple[Counts, float]:
    log_likelihoods, posteriors, transition_counts = chain.smooth(chunk)
    return _counts(chain, chunk, posteriors, transition_counts), float(log_likelihoods.sum())


def _observed_counts(chain: Chain, chunk: Sequences) -> Counts:
    assert chunk.states is not None
    size, states = len(chain.initial), chunk.states
    previous = np.roll(states, 1)
    previous[chunk.starts] = -1
    pairs = (previous * size + states)[(previous >= 0) & (states >= 0)]
    transition_counts = np.bincount(pairs, minlength=size * size).reshape(size, size)
    return _counts(chain, chunk, np.eye(size + 1, size)[states], transition_counts)


def _counts(chain: Chain, chunk: Sequences, posteriors: Floats, transitions: Floats) -> Counts:
    emission_statistics = chain.emissions.accumulate(chunk.steps, posteriors)
    return posteriors[chunk.starts].sum(axis=0), transitions, emission_statistics
