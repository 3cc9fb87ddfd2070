"""The loops of knowledge-graph embeddings. A complex vector is its real parts, then the others."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel
def compose(is_complex: bool, heads: Floats, relations: Floats, queries: Floats) -> None:
    """Where each tail is expected: h ∘ r for ComplEx, and h + r for TransE."""
    half = heads.shape[1] // 2
    for row in range(len(heads)):
        h, r, q = heads[row], relations[row], queries[row]
        if is_complex:
            for j in range(half):
                q[j] = h[j] * r[j] - h[half + j] * r[half + j]
            for j in range(half):
                q[half + j] = h[j] * r[half + j] + h[half + j] * r[j]
        else:
            for j in range(len(q)):
                q[j] = h[j] + r[j]


@kernel
def add_cubic_slope(vectors: Floats, weight: float, slopes: Floats) -> None:
    """Add the gradient of N3: `weight` · Σ |z|³ over pairs of coordinates z."""
    half, factor = vectors.shape[1] // 2, np.float32(3 * weight)
    pull = np.empty(half, np.float32)
    for row in range(len(vectors)):
        z, slope = vectors[row], slopes[row]
        for j in range(half):
            pull[j] = factor * np.sqrt(z[j] * z[j] + z[half + j] * z[half + j])
        for j in range(half):
            slope[j] += pull[j] * z[j]
        for j in range(half):
            slope[half + j] += pull[j] * z[half + j]


@kernel
def add_rows(slots: Ints, slopes: Floats, totals: Floats) -> None:
    for row in range(len(slots)):
        total, slope = totals[slots[row]], slopes[row]
        for j in range(len(slope)):
            total[j] += slope[j]


@kernel
def adagrad_rows(rows: Ints, slopes: Floats, rate: float, vectors: Floats, squares: Floats) -> None:
    """An Adagrad step on only these rows: the others have no gradient, and would not move."""
    step, tiny = np.float32(rate), np.float32(1e-10)
    for at in range(len(rows)):
        slope, vector, square = slopes[at], vectors[rows[at]], squares[rows[at]]
        for j in range(len(slope)):
            square[j] += slope[j] * slope[j]
            vector[j] -= step * slope[j] / (np.sqrt(square[j]) + tiny)
