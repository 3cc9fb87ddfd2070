"""Metrics of clusters that need no labels."""

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.numerics.distances import Centers
from algorithms.parallel import chunks, parallel_map

_MAX_ROWS = 2000


def silhouette(X: Matrix, labels: Ints, seed: int) -> float | None:
    """Average (b − a)/max(a, b) over at most 2,000 rows, since every pair of rows is measured.

    `a` is a row's mean distance to its own cluster, and `b` to the nearest other one.
    """
    if len(labels) > _MAX_ROWS:
        drawn = np.sort(np.random.default_rng(seed).choice(len(labels), _MAX_ROWS, replace=False))
        X, labels = X[drawn], labels[drawn]
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(labels):
        return None
    order = np.argsort(labels, kind="stable")
    X, labels, starts = X[order].astype(float), labels[order], sizes.cumsum() - sizes
    all_rows = Centers(X)

    def widths(rows: slice) -> Floats:
        sums = np.add.reduceat(np.sqrt(all_rows.squared_distances(X[rows])), starts, axis=1)
        own = np.arange(len(sums)), labels[rows]
        others = sizes[labels[rows]] - 1
        within = sums[own] / np.maximum(others, 1)
        sums[own] = np.inf
        between = (sums / sizes).min(axis=1)
        larger = np.maximum(np.maximum(within, between), np.finfo(float).tiny)
        return np.where(others, (between - within) / larger, 0)

    return float(np.concatenate(parallel_map(widths, chunks(len(labels), 128))).mean())
