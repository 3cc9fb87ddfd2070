"""Choosing the initial centres of k-means."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.cluster.assignment_kernels import squared_distance
from algorithms.compiled import kernel
from algorithms.rows import Block


def random_rows(block: Block, count: int, rng: np.random.Generator) -> Floats:
    """Draw `count` different rows, with probabilities in proportion to their weights."""
    keys = rng.exponential(size=len(block.X)) / np.maximum(block.weight, 1e-300)
    return block.X[np.argsort(keys)[:count]].astype(float)


def kmeans_plus_plus(block: Block, count: int, rng: np.random.Generator) -> Floats:
    """Draw each centre in proportion to its squared distance from the earlier ones.

    This is the greedy form, which draws a few candidates and keeps the one with the least inertia.
    """
    X, _, weight = block

    def draw(masses: Floats, size: int) -> Ints:
        ends = masses.cumsum()
        drawn: Ints = np.searchsorted(ends[:-1], rng.random(size) * ends[-1], side="right")
        return drawn

    chosen: list[int] = []
    squares = np.full(len(X), np.inf)
    while len(chosen) < count:
        candidates = draw(weight * squares, 2 + int(np.log(count))) if chosen else draw(weight, 1)
        outcomes = np.empty((len(candidates), len(X)))
        _try_candidates(X, X[candidates], squares, outcomes)
        best = outcomes.dot(weight).argmin()
        chosen.append(candidates[best])
        squares = outcomes[best]
    centers: Floats = X[chosen].astype(float)
    return centers


@kernel(reorder=True)
def _try_candidates(X: Floats, candidates: Floats, squares: Floats, outcomes: Floats) -> None:
    """Set `outcomes` to what the rows' squared distances would be with each candidate added."""
    for row in range(len(X)):
        for at in range(len(candidates)):
            outcomes[at, row] = min(squares[row], squared_distance(X, row, candidates, at))
