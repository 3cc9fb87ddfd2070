"""The forward, backward and Viterbi recursions of a hidden Markov model.

The kernels share these arguments:

    initial: The probability of each state at the first step.
    transitions, transposed: The transition matrix, and its transpose.
    bounds: Where each sequence starts, and where the last one ends, since they lie end to end.
    beliefs: Receives state probabilities, as steps by states.
    log_likelihoods: Receives the log-likelihood of each sequence.
    transition_counts: Zeros, which receive the expected number of each transition.
"""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


class Likelihoods(NamedTuple):
    """The likelihood of each step under each state, for symbols and real vectors alike.

    Step t has the likelihoods `table[rows[t]] * exp(shifts[rows[t]])`. Where a kernel takes
    logarithms, `table` holds those, and the shift is added.
    """

    table: Floats
    shifts: Floats
    rows: Ints


@kernel(inline=True, reorder=True)
def _multiply(vector: Floats, matrix: Floats, out: Floats) -> None:
    """Set out = matrix · vector, four rows at a time, since the rows are too short to vectorise."""
    size = len(vector)
    for block in range(size // 4):
        i = 4 * block
        a = b = c = d = 0.0
        for j in range(size):
            a += matrix[i, j] * vector[j]
            b += matrix[i + 1, j] * vector[j]
            c += matrix[i + 2, j] * vector[j]
            d += matrix[i + 3, j] * vector[j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d
    for i in range(size - size % 4, size):
        a = 0.0
        for j in range(size):
            a += matrix[i, j] * vector[j]
        out[i] = a


@kernel(reorder=True)
def forward(
    initial: Floats,
    transposed: Floats,
    likelihoods: Likelihoods,
    bounds: Ints,
    beliefs: Floats,
    log_likelihoods: Floats,
) -> None:
    """Run the forward pass with scaled probabilities. Beliefs are P(state | the steps so far)."""
    table, shifts, index = likelihoods
    size = len(initial)
    belief, prior = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        for j in range(size):
            prior[j] = initial[j]
        log_likelihood, product = 0.0, 1.0
        for t in range(bounds[sequence], bounds[sequence + 1]):
            row, total = index[t], 0.0
            for j in range(size):
                belief[j] = prior[j] * table[row, j]
                total += belief[j]
            for j in range(size):
                belief[j] /= total
                beliefs[t, j] = belief[j]
            _multiply(belief, transposed, prior)
            log_likelihood += shifts[row]
            product *= total
            if product < 1e-100:
                log_likelihood, product = log_likelihood + np.log(product), 1.0
        log_likelihoods[sequence] = log_likelihood + np.log(product)


@kernel(reorder=True)
def backward(
    transitions: Floats,
    likelihoods: Likelihoods,
    bounds: Ints,
    beliefs: Floats,
    transition_counts: Floats,
) -> None:
    """Run the backward pass, which turns the `beliefs` of `forward` into posteriors in place."""
    table, _, index = likelihoods
    size = len(transitions)
    beta, weighted_beta = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        for j in range(size):
            beta[j] = 1.0
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            row, total = index[t + 1], 0.0
            for j in range(size):
                weighted_beta[j] = table[row, j] * beta[j]
            _multiply(weighted_beta, transitions, beta)
            for i in range(size):
                total += beliefs[t, i] * beta[i]
            for i in range(size):
                share = beliefs[t, i] / total
                for j in range(size):
                    transition_counts[i, j] += share * weighted_beta[j]
                beliefs[t, i] = share * beta[i]
                beta[i] /= total
    for i in range(size):
        for j in range(size):
            transition_counts[i, j] *= transitions[i, j]


@kernel
def smooth_in_logs(
    initial: Floats,
    transitions: Floats,
    likelihoods: Likelihoods,
    bounds: Ints,
    beliefs: Floats,
    log_likelihoods: Floats,
    transition_counts: Floats,
) -> None:
    """Do the work of `forward` and `backward` on logarithms, which never underflow.

    `initial`, `transitions` and `likelihoods` are logarithms. The outputs are those of the two
    other kernels, except that the caller must add the shifts to `log_likelihoods`.
    """
    table, _, index = likelihoods
    size = len(initial)
    beta, weighted_beta = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        start, stop, log_likelihood = bounds[sequence], bounds[sequence + 1], 0.0
        totals = np.empty(stop - start)
        for t in range(start, stop):
            total = -np.inf
            for j in range(size):
                prior = initial[j] if t == start else -np.inf
                for i in range(size if t > start else 0):
                    prior = np.logaddexp(prior, beliefs[t - 1, i] + transitions[i, j])
                beliefs[t, j] = prior + table[index[t], j]
                total = np.logaddexp(total, beliefs[t, j])
            for j in range(size):
                beliefs[t, j] -= total
            totals[t - start] = total
            log_likelihood += total
        log_likelihoods[sequence] = log_likelihood
        for t in range(stop - 1, start - 1, -1):
            for i in range(size):
                beta[i] = 0.0 if t == stop - 1 else -np.inf
                for j in range(size if t < stop - 1 else 0):
                    onward = transitions[i, j] + weighted_beta[j]
                    beta[i] = np.logaddexp(beta[i], onward)
                    transition_counts[i, j] += np.exp(beliefs[t, i] + onward)
            for i in range(size):
                beliefs[t, i] = np.exp(beliefs[t, i] + beta[i])
                weighted_beta[i] = table[index[t], i] - totals[t - start] + beta[i]


@kernel(inline=True)
def _larger(one: float, other: float) -> float:
    """Return the larger number in one instruction, without the check for NaN that `max` makes."""
    return one if one > other else other


@kernel
def viterbi(
    initial: Floats,
    transposed: Floats,
    likelihoods: Likelihoods,
    bounds: Ints,
    scores: Floats,
    path: Ints,
) -> None:
    """Find the most likely path through each sequence.

    No back pointers are kept, because finding one again for each step of the path costs less than
    storing them all. The first three arguments are logarithms, `scores` is scratch space of steps
    by states, and `path` receives the state of each step.
    """
    table, _, index = likelihoods
    size = len(initial)
    prior, score = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for j in range(size):
            prior[j] = initial[j]
        for t in range(start, stop):
            row, maximum = index[t], -np.inf
            for j in range(size):
                maximum = _larger(prior[j], maximum)
            # Subtracting the maximum keeps an extreme step from using up later steps' precision.
            for j in range(size):
                score[j] = scores[t, j] = prior[j] - maximum + table[row, j]
            for block in range(size // 4):
                j = 4 * block
                a = b = c = d = -np.inf
                for i in range(size):
                    a = _larger(a, transposed[j, i] + score[i])
                    b = _larger(b, transposed[j + 1, i] + score[i])
                    c = _larger(c, transposed[j + 2, i] + score[i])
                    d = _larger(d, transposed[j + 3, i] + score[i])
                prior[j], prior[j + 1], prior[j + 2], prior[j + 3] = a, b, c, d
            for j in range(size - size % 4, size):
                a = -np.inf
                for i in range(size):
                    a = _larger(a, transposed[j, i] + score[i])
                prior[j] = a
        state = 0
        for t in range(stop - 1, start - 1, -1):
            maximum, next_state = -np.inf, state
            for i in range(size):
                value = scores[t, i] + (transposed[next_state, i] if t < stop - 1 else 0.0)
                if value > maximum:
                    maximum, state = value, i
            path[t] = state


@kernel
def sample_paths(cumulative: Floats, uniforms: Floats, paths: Ints) -> None:
    """Sample a state for each cell of `paths`, using the matching cell of `uniforms`.

    `cumulative` holds the cumulative sums of each row of the transition matrix, and then those of
    the initial distribution.
    """
    size = cumulative.shape[1]
    for sequence in range(len(paths)):
        state = size
        for t in range(paths.shape[1]):
            source, state = state, 0
            threshold = uniforms[sequence, t] * cumulative[source, size - 1]
            while state < size - 1 and cumulative[source, state] <= threshold:
                state += 1
            paths[sequence, t] = state


@kernel
def count_emissions(index: Ints, posteriors: Floats, counts: Floats) -> None:
    """Add each step's posteriors to the row of `counts` for its symbol, if there is one."""
    for t in range(len(index)):
        row = index[t]
        if row < len(counts):
            for j in range(counts.shape[1]):
                counts[row, j] += posteriors[t, j]
