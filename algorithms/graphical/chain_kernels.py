"""The recursions along a hidden Markov chain.

Sequences lie end to end, cut by `bounds`. Step t's likelihood under each state is row `index[t]`
of `table`, so that symbols and real vectors share these loops.
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel(inline=True, reorder=True)
def _multiply(vector: Floats, matrix: Floats, out: Floats) -> None:
    """out = matrix · vector, four rows at a time: a chain has too few states to fill a loop."""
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
    arrivals: Floats,
    table: Floats,
    shifts: Floats,
    index: Ints,
    bounds: Ints,
    beliefs: Floats,
    log_likelihoods: Floats,
) -> None:
    """Fill `beliefs` with P(state | the steps so far). `arrivals` is the transposed transitions.

    Each row of `table` has been divided by the exponential of its entry in `shifts`.
    """
    size = len(initial)
    belief, prior = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        for j in range(size):
            prior[j] = initial[j]
        logarithm, product = 0.0, 1.0
        for t in range(bounds[sequence], bounds[sequence + 1]):
            row, total = index[t], 0.0
            for j in range(size):
                belief[j] = prior[j] * table[row, j]
                total += belief[j]
            for j in range(size):
                belief[j] /= total
                beliefs[t, j] = belief[j]
            _multiply(belief, arrivals, prior)
            logarithm += shifts[row]
            product *= total
            if product < 1e-100:
                logarithm, product = logarithm + np.log(product), 1.0
        log_likelihoods[sequence] = logarithm + np.log(product)


@kernel(reorder=True)
def backward(
    transitions: Floats, table: Floats, index: Ints, bounds: Ints, beliefs: Floats, moves: Floats
) -> None:
    """Turn `forward`'s beliefs into posteriors, and fill `moves` with the expected transitions."""
    size = len(transitions)
    future, ahead = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        for j in range(size):
            future[j] = 1.0
        for t in range(bounds[sequence + 1] - 2, bounds[sequence] - 1, -1):
            row, total = index[t + 1], 0.0
            for j in range(size):
                ahead[j] = table[row, j] * future[j]
            _multiply(ahead, transitions, future)
            for i in range(size):
                total += beliefs[t, i] * future[i]
            for i in range(size):
                share = beliefs[t, i] / total
                for j in range(size):
                    moves[i, j] += share * ahead[j]
                beliefs[t, i] = share * future[i]
                future[i] /= total
    for i in range(size):
        for j in range(size):
            moves[i, j] *= transitions[i, j]


@kernel
def smooth_in_logs(
    initial: Floats,
    transitions: Floats,
    table: Floats,
    index: Ints,
    bounds: Ints,
    beliefs: Floats,
    log_likelihoods: Floats,
    moves: Floats,
) -> None:
    """`forward` and `backward` on logarithms, which lose no state however unlikely it becomes."""
    size = len(initial)
    future, ahead = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        start, stop, logarithm = bounds[sequence], bounds[sequence + 1], 0.0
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
            logarithm += total
        log_likelihoods[sequence] = logarithm
        for t in range(stop - 1, start - 1, -1):
            for i in range(size):
                future[i] = 0.0 if t == stop - 1 else -np.inf
                for j in range(size if t < stop - 1 else 0):
                    future[i] = np.logaddexp(future[i], transitions[i, j] + ahead[j])
                    moves[i, j] += np.exp(beliefs[t, i] + transitions[i, j] + ahead[j])
            for i in range(size):
                beliefs[t, i] = np.exp(beliefs[t, i] + future[i])
                ahead[i] = table[index[t], i] - totals[t - start] + future[i]


@kernel(inline=True)
def _larger(one: float, other: float) -> float:
    """One instruction, where `max` also looks for NaN."""
    return one if one > other else other


@kernel
def viterbi(
    initial: Floats,
    arrivals: Floats,
    table: Floats,
    index: Ints,
    bounds: Ints,
    scores: Floats,
    path: Ints,
) -> None:
    """Fill `path` with the likeliest states, from logarithms.

    No back pointers are kept: finding one again for each step is cheaper than storing them all.
    """
    size = len(initial)
    prior, score = np.empty(size), np.empty(size)
    for sequence in range(len(bounds) - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        for j in range(size):
            prior[j] = initial[j]
        for t in range(start, stop):
            row, top = index[t], -np.inf
            for j in range(size):
                top = _larger(prior[j], top)
            # Without `top`, one wild step would leave no precision for those that follow.
            for j in range(size):
                score[j] = scores[t, j] = prior[j] - top + table[row, j]
            for block in range(size // 4):
                j = 4 * block
                a = b = c = d = -np.inf
                for i in range(size):
                    a = _larger(a, arrivals[j, i] + score[i])
                    b = _larger(b, arrivals[j + 1, i] + score[i])
                    c = _larger(c, arrivals[j + 2, i] + score[i])
                    d = _larger(d, arrivals[j + 3, i] + score[i])
                prior[j], prior[j + 1], prior[j + 2], prior[j + 3] = a, b, c, d
            for j in range(size - size % 4, size):
                a = -np.inf
                for i in range(size):
                    a = _larger(a, arrivals[j, i] + score[i])
                prior[j] = a
        state = 0
        for t in range(stop - 1, start - 1, -1):
            top, following = -np.inf, state
            for i in range(size):
                value = scores[t, i] + (arrivals[following, i] if t < stop - 1 else 0.0)
                if value > top:
                    top, state = value, i
            path[t] = state


@kernel
def walk(cumulative: Floats, uniforms: Floats, paths: Ints) -> None:
    """Draw `paths` from cumulative transitions whose last row is the initial distribution's."""
    size = cumulative.shape[1]
    for sequence in range(len(paths)):
        state = size
        for t in range(paths.shape[1]):
            source, state = state, 0
            mark = uniforms[sequence, t] * cumulative[source, size - 1]
            while state < size - 1 and cumulative[source, state] <= mark:
                state += 1
            paths[sequence, t] = state


@kernel
def tally(index: Ints, posteriors: Floats, counts: Floats) -> None:
    """Add each step's posteriors to its symbol's row, if `counts` has one."""
    for t in range(len(index)):
        row = index[t]
        if row < len(counts):
            for j in range(counts.shape[1]):
                counts[row, j] += posteriors[t, j]
