"""Learning a chain: accumulate counts over chunks of sequences, merge them, solve."""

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
"""First states, transitions, the emissions' statistics, and the log-likelihood."""
_MAX_CHUNKS = 64


class Run(NamedTuple):
    """Where one fit ended. `curve` is the negative log-likelihood of a step, by round."""

    chain: Chain
    emitted: Any
    curve: list[float]
    stopped: StopReason


def count(blank: Chain, sequences: Sequences, smoothing: float) -> Run:
    """Learn from sequences whose states are known."""
    starts, moves, emitted, _ = _total(_observed, blank, sequences)
    return Run(blank.solve(starts, moves, emitted, smoothing), emitted, [], "converged")


def baum_welch(
    chain: Chain,
    sequences: Sequences,
    smoothing: float,
    iterations: int,
    tolerance: float,
    progress: Progress,
) -> Run:
    """Expectation-maximisation from `chain`, until a round gains a step under `tolerance`."""
    curve: list[float] = []
    for done in range(1, iterations + 1):
        starts, moves, emitted, log_likelihood = _total(_expected, chain, sequences)
        if log_likelihood == -np.inf:
            raise FitError("The given model cannot produce these sequences: replace its zeros.")
        chain = chain.solve(starts, moves, emitted, smoothing)
        curve.append(-log_likelihood / len(sequences.steps))
        progress(done / iterations, curve[-1])
        if done > 1 and abs(curve[-2] - curve[-1]) < tolerance:
            return Run(chain, emitted, curve, "converged")
    return Run(chain, emitted, curve, "reached the iteration limit")


def random_start(blank: Chain, sequences: Sequences, turn: int, seed: int) -> Chain:
    """A chain to start from. Every other one has states that tend to last, as regimes do."""
    rng, size = np.random.default_rng([seed, turn]), len(blank.initial)
    steps, emissions = sequences.steps, blank.emissions
    if isinstance(emissions, SymbolEmissions):
        frequencies = np.bincount(steps, minlength=len(emissions.symbols))[: len(emissions.symbols)]
        counts = frequencies[:, None] * rng.exponential(size=(len(frequencies), size))
        emissions = emissions.solve(counts, 0)
    elif isinstance(emissions, GaussianEmissions):
        # Each state starts on one slice of the steps along a random direction.
        along = steps @ (rng.standard_normal(steps.shape[1]) / emissions.floor)
        shares = rng.dirichlet(np.full(size, 2.0 if turn else 1e6))
        slices = np.searchsorted(np.nanquantile(along, shares.cumsum()[:-1]), along)
        emissions = count(blank, sequences._replace(states=slices), 1).chain.emissions
    transitions = 0.5 + rng.random((size, size)) + (0 if turn % 2 else 4 * size) * np.eye(size)
    return Chain(initial=blank.initial, transitions=normalised(transitions), emissions=emissions)


def _total(
    accumulate: Callable[[Chain, Sequences], Counts], chain: Chain, sequences: Sequences
) -> Counts:
    # A chunk should cost more than merging its counts does.
    cells = chain.emissions.free_parameters // len(chain.initial)
    chunks = sequences.chunks(max(CHUNK_STEPS, cells, len(sequences.steps) // _MAX_CHUNKS))
    return reduce(merge, parallel_map(partial(accumulate, chain), chunks))


def _expected(chain: Chain, chunk: Sequences) -> Counts:
    log_likelihoods, posteriors, moves = chain.smooth(chunk)
    emitted = chain.emissions.accumulate(chunk.steps, posteriors)
    return posteriors[chunk.starts].sum(axis=0), moves, emitted, float(log_likelihoods.sum())


def _observed(chain: Chain, chunk: Sequences) -> Counts:
    assert chunk.states is not None
    size, states = len(chain.initial), chunk.states
    before = np.roll(states, 1)
    before[chunk.starts] = -1
    pairs = (before * size + states)[(before >= 0) & (states >= 0)]
    moves = np.bincount(pairs, minlength=size * size).reshape(size, size)
    posteriors = np.eye(size + 1, size)[states]
    emitted = chain.emissions.accumulate(chunk.steps, posteriors)
    return posteriors[chunk.starts].sum(axis=0), moves, emitted, 0.0
