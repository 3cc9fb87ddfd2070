"""One ridge regression for each user or item: the step that every factor model is made of."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.parallel import chunks, parallel_map
from algorithms.recommend.ridge_kernels import solve_rows
from algorithms.stored import read_only

# From the last round's vectors, two preconditioned steps come close to the exact solution.
STEPS_PER_ROUND = 2
_ENTRIES_PER_CHUNK = 1 << 15
_ROWS_PER_CHUNK = 1 << 12


class Design(NamedTuple):
    """The vectors that stay fixed, and the penalty on each coordinate of a solution."""

    vectors: Floats
    penalties: Floats
    mean_squares: Floats
    """Of each column of `vectors`; it only speeds the solver up."""

    @classmethod
    def with_intercept(cls, vectors: Floats, penalties: Floats) -> Self:
        """`vectors` and a last column of ones."""
        rows = np.ones((len(vectors), len(penalties)), np.float32)
        rows[:, :-1] = vectors
        mean_squares = np.einsum("ij,ij->j", rows, rows) / np.float32(len(rows) or 1)
        return cls(rows, penalties.astype(np.float32), mean_squares)


class Regressions(NamedTuple):
    """Sparse rows whose entries each have a column, a weight w and a weighted target t."""

    starts: Ints
    columns: Ints
    weights: Floats
    targets: Floats

    @classmethod
    def of(cls, matrix: Matrix, weights: Floats, targets: Floats) -> Self:
        return cls(matrix.indptr, matrix.indices, weights, targets)

    @classmethod
    def single(cls, columns: Ints, weights: Floats, targets: Floats) -> Self:
        return cls(np.array([0, len(weights)], np.int32), columns, weights, targets)

    def improve(self, design: Design, solutions: Floats, steps: int) -> float:
        """Take `steps` from each row of `solutions`; return the cost that `solve_rows` defines."""

        fixed = design._replace(vectors=read_only(design.vectors))

        def solve(rows: tuple[int, int]) -> float:
            first, stop = rows
            starts, part = self.starts[first : stop + 1], solutions[first:stop]
            scratch = np.empty((5, solutions.shape[1]), np.float32)
            return solve_rows(starts, *self[1:], *fixed, steps, part, scratch)

        if len(self.columns) <= _ENTRIES_PER_CHUNK:
            return solve((0, len(solutions)))
        cuts = self.starts.searchsorted(np.arange(0, len(self.columns), _ENTRIES_PER_CHUNK))
        return sum(parallel_map(solve, pairwise(sorted({*cuts.tolist(), len(solutions)}))))

    def solve(self, design: Design) -> Floats:
        """Each row's best vector."""
        width = len(design.penalties)
        solutions = np.zeros((len(self.starts) - 1, width), np.float32)
        self.improve(design, solutions, 2 * width + 2)
        return solutions


def regress(vectors: Floats, targets: Floats, penalties: Floats) -> Floats:
    """The coefficients, then the intercept, of one ridge regression."""
    columns, ones = np.arange(len(targets), dtype=np.int32), np.ones(len(targets), np.float32)
    rows = Regressions.single(columns, ones, targets.astype(np.float32))
    solution: Floats = rows.solve(Design.with_intercept(vectors, penalties))[0]
    return solution


def principal_axes(vectors: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of VᵀV, and the rotation of V that makes VᵀV diagonal."""
    parts = parallel_map(
        lambda rows: vectors[rows].T @ vectors[rows], chunks(len(vectors), _ROWS_PER_CHUNK)
    )
    energies, axes = np.linalg.eigh(np.sum(parts, axis=0, dtype=np.float64))
    return energies.clip(0).astype(np.float32), axes.astype(np.float32)


def rotate(axes: Floats, *matrices: Floats) -> None:
    """Turn the rows of `matrices` in place, which leaves their products with one another alone."""
    parts = [matrix[rows] for matrix in matrices for rows in chunks(len(matrix), _ROWS_PER_CHUNK)]
    parallel_map(lambda part: np.copyto(part, part @ axes), parts)
