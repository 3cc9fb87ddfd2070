"""The kernels of knowledge-graph embeddings.

A complex vector is stored as its real parts followed by its imaginary parts.
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel


@kernel
def compose(is_complex: bool, heads: Floats, relations: Floats, queries: Floats) -> None:
    """Fill `queries` with where each tail is expected: h ∘ r for ComplEx, h + r for TransE."""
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
def add_n3_gradient(vectors: Floats, weight: float, gradients: Floats) -> None:
    """Add to `gradients` that of the N3 penalty, `weight` · Σ |z|³ over complex coordinates z."""
    half, factor = vectors.shape[1] // 2, np.float32(3 * weight)
    scale = np.empty(half, np.float32)
    for row in range(len(vectors)):
        z, gradient = vectors[row], gradients[row]
        for j in range(half):
            scale[j] = factor * np.sqrt(z[j] * z[j] + z[half + j] * z[half + j])
        for j in range(half):
            gradient[j] += scale[j] * z[j]
        for j in range(half):
            gradient[half + j] += scale[j] * z[half + j]


@kernel
def add_rows(slots: Ints, gradients: Floats, totals: Floats) -> None:
    """Add each row of `gradients` to the row of `totals` that its entry in `slots` names."""
    for row in range(len(slots)):
        total, gradient = totals[slots[row]], gradients[row]
        for j in range(len(gradient)):
            total[j] += gradient[j]


@kernel
def adagrad_rows(
    rows: Ints, gradients: Floats, rate: float, vectors: Floats, squared_gradients: Floats
) -> None:
    """Take an Adagrad step on these `rows` of `vectors`, each with its row of `gradients`.

    `squared_gradients` holds Adagrad's running sums, in the shape of `vectors`.
    """
    step, epsilon = np.float32(rate), np.float32(1e-10)
    for at in range(len(rows)):
        gradient, vector, squares = gradients[at], vectors[rows[at]], squared_gradients[rows[at]]
        for j in range(len(gradient)):
            squares[j] += gradient[j] * gradient[j]
            vector[j] -= step * gradient[j] / (np.sqrt(squares[j]) + epsilon)
