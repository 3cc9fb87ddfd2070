"""Where k-means puts its centres first."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.numerics.distances import Centers
from algorithms.rows import Block


def random_rows(block: Block, count: int, rng: np.random.Generator) -> Floats:
    """Different rows, drawn by weight."""
    keys = rng.exponential(size=len(block.X)) / np.maximum(block.weight, 1e-300)
    centers: Floats = block.X[np.argsort(keys)[:count]].astype(float)
    return centers


def kmeans_plus_plus(block: Block, count: int, rng: np.random.Generator) -> Floats:
    """Draw each centre by its squared distance from the earlier ones: the best of a few draws."""
    X, everyone, weight = block.X, Centers(block.X), block.weight

    def draw(chances: Floats, size: int) -> Ints:
        ends = chances.cumsum()
        drawn: Ints = np.searchsorted(ends[:-1], rng.random(size) * ends[-1], side="right")
        return drawn

    chosen = [draw(weight, 1)[0]]
    nearest = everyone.squared_distances(X[chosen])[0]
    rounded = weight.astype(np.float32)
    while len(chosen) < count:
        candidates = draw(weight * nearest, 2 + int(np.log(count)))
        outcomes = everyone.squared_distances(X[candidates])
        best = (np.minimum(outcomes, nearest, out=outcomes) @ rounded).argmin()
        chosen.append(candidates[best])
        nearest = outcomes[best]
    centers: Floats = X[chosen].astype(float)
    return centers
