"""Kernels that turn the boundaries between pairs of classes into one probability a class.

Pairs run (0, 1), (0, 2), …, (1, 2), …, and a positive margin favours the second of a pair.
"""

import math

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel(reorder=True)
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@kernel
def pair_margins(
    similarities: Floats, starts: Ints, coef: Floats, intercept: Floats, out: Floats
) -> None:
    """Fill `out`, rows by pairs, from the rows' kernel values with the support vectors.

    Args:
        starts: Where each class's support vectors begin, followed by their number.
        coef: Each support vector's β against every class but its own.
    """
    for i in range(len(out)):
        pair = 0
        for first in range(len(starts) - 1):
            for second in range(first + 1, len(starts) - 1):
                out[i, pair] = intercept[pair]
                for own, other in ((first, second - 1), (second, first)):
                    start, stop = starts[own], starts[own + 1]
                    out[i, pair] += _dot(similarities[i, start:stop], coef[other, start:stop])
                pair += 1


@kernel
def couple(margins: Floats, slope: float, offsets: Floats, present: Ints, out: Floats) -> None:
    """Fill the zeroed `out` with probabilities: 1 / (1 + Σ the other classes' odds against one).

    That is exact when the pairs agree with one another (Price et al., 1995). `slope` and `offsets`
    come from `calibrate`, and `present` gives each fitted class's column in `out`.
    """
    for i in range(len(out)):
        pair, total = 0, 0.0
        for first in range(len(present)):
            for second in range(first + 1, len(present)):
                score = slope * margins[i, pair] + offsets[second] - offsets[first]
                odds = 1.0 if math.isnan(score) else math.exp(min(max(score, -200.0), 200.0))
                out[i, present[first]] += odds
                out[i, present[second]] += 1 / odds
                pair += 1
        for k in present:
            out[i, k] = 1 / (1 + out[i, k])
            total += out[i, k]
        for k in present:
            out[i, k] /= total
