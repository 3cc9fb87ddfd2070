"""Many small ridge regressions, one for each user or item, which every factor model is built on.

The solution x for one row of a sparse matrix minimises, over that row's entries j,

    Σₖ dₖ·xₖ² + Σⱼ (wⱼ·(yⱼ·x)² − 2·tⱼ·(yⱼ·x))

where d holds the penalties and yⱼ is the design matrix's row for the entry's column. The solver is
preconditioned conjugate gradients in float32. It forms no matrix, so a step costs entries ×
factors.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Floats, Ints, Sparse
from algorithms.compiled import kernel
from algorithms.parallel import chunks, parallel_map
from algorithms.stored import read_only

# Starting from the last round's factors, two steps come close to the exact solution.
STEPS_PER_ROUND = 2
# A row is solved once its squared residual has fallen by this factor, which is float32's limit.
_TOLERANCE = 1e-9
_ENTRIES_PER_CHUNK = 1 << 15
_ROWS_PER_CHUNK = 1 << 12


class DesignMatrix(NamedTuple):
    """The factors that stay fixed, and the penalty on each coordinate of a solution."""

    vectors: Floats
    penalties: Floats
    mean_squares: Floats
    """The mean square of each column of `vectors`, from which the preconditioner is made."""

    @classmethod
    def with_intercept(cls, vectors: Floats, penalties: Floats) -> Self:
        """Make a design matrix of `vectors` followed by a column of ones."""
        rows = np.ones((len(vectors), len(penalties)), np.float32)
        rows[:, :-1] = vectors
        mean_squares = np.einsum("ij,ij->j", rows, rows) / np.float32(len(rows) or 1)
        return cls(rows, penalties.astype(np.float32), mean_squares)


class RidgeProblems(NamedTuple):
    """One regression for each row of a CSR matrix, whose entries have weights w and targets t."""

    starts: Ints
    """Where each row's entries start, and where the last row's end."""
    columns: Ints
    weights: Floats
    targets: Floats
    """Each entry's target, already multiplied by its weight."""

    @classmethod
    def of(cls, matrix: Sparse, weights: Floats, targets: Floats) -> Self:
        return cls(matrix.indptr, matrix.indices, weights, targets)

    @classmethod
    def single(cls, columns: Ints, weights: Floats, targets: Floats) -> Self:
        return cls(np.array([0, len(weights)], np.int32), columns, weights, targets)

    def improve(self, design: DesignMatrix, solutions: Floats, steps: int) -> float:
        """Take `steps` steps from each row of `solutions`, in place. Return the summed cost."""

        fixed = design._replace(vectors=read_only(design.vectors))

        def solve(rows: tuple[int, int]) -> float:
            first, stop = rows
            problems = RidgeProblems(self.starts[first : stop + 1], *self[1:])
            return _solve_rows(problems, fixed, steps, solutions[first:stop])

        if len(self.columns) <= _ENTRIES_PER_CHUNK:
            return solve((0, len(solutions)))
        boundaries = self.starts.searchsorted(np.arange(0, len(self.columns), _ENTRIES_PER_CHUNK))
        return sum(parallel_map(solve, pairwise(sorted({*boundaries.tolist(), len(solutions)}))))

    def solve(self, design: DesignMatrix) -> Floats:
        """Return each row's solution, starting from zeros."""
        width = len(design.penalties)
        solutions = np.zeros((len(self.starts) - 1, width), np.float32)
        self.improve(design, solutions, 2 * width + 2)
        return solutions


def ridge_regression(vectors: Floats, targets: Floats, penalties: Floats) -> Floats:
    """Solve one ridge regression, and return its coefficients followed by its intercept."""
    columns, ones = np.arange(len(targets), dtype=np.int32), np.ones(len(targets), np.float32)
    rows = RidgeProblems.single(columns, ones, targets.astype(np.float32))
    solution: Floats = rows.solve(DesignMatrix.with_intercept(vectors, penalties))[0]
    return solution


def principal_axes(vectors: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues of VᵀV, and the rotation of V that makes VᵀV diagonal."""
    parts = parallel_map(
        lambda rows: vectors[rows].T @ vectors[rows], chunks(len(vectors), _ROWS_PER_CHUNK)
    )
    eigenvalues, axes = np.linalg.eigh(np.sum(parts, axis=0, dtype=np.float64))
    return eigenvalues.clip(0).astype(np.float32), axes.astype(np.float32)


def rotate(axes: Floats, *matrices: Floats) -> None:
    """Rotate the rows of `matrices` in place, which does not change their dot products."""
    parts = [matrix[rows] for matrix in matrices for rows in chunks(len(matrix), _ROWS_PER_CHUNK)]
    parallel_map(lambda part: np.copyto(part, part @ axes), parts)


@kernel(reorder=True)
def _solve_rows(
    problems: RidgeProblems, design: DesignMatrix, steps: int, solutions: Floats
) -> float:
    """Improve each row of `solutions` by up to `steps` steps, and return the summed cost."""
    starts, columns, weights, targets = problems
    fixed, diagonal, mean_squares = design
    scratch = np.empty((5, len(diagonal)), np.float32)
    residual, direction, product, preconditioner = scratch[0], scratch[1], scratch[2], scratch[3]
    # Each row is copied here, since a view would count references on memory that threads share.
    x = scratch[4]
    width, zero, cost = len(diagonal), np.float32(0), 0.0
    for row in range(len(solutions)):
        start, stop = starts[row], starts[row + 1]
        total_weight = zero
        for entry in range(start, stop):
            total_weight += weights[entry]
        for k in range(width):
            x[k] = solutions[row, k]
            residual[k] = -diagonal[k] * x[k]
        cost -= _add_residual(columns, weights, targets, fixed, start, stop, True, x, residual)
        residual_norm = overlap = zero
        for k in range(width):
            preconditioner[k] = np.float32(1) / (diagonal[k] + total_weight * mean_squares[k])
            direction[k] = preconditioner[k] * residual[k]
            residual_norm += direction[k] * residual[k]
            overlap += x[k] * residual[k]
        cost -= float(overlap)
        threshold = residual_norm * _TOLERANCE + 1e-30
        for _ in range(steps):
            if residual_norm <= threshold:
                break
            for k in range(width):
                product[k] = -diagonal[k] * direction[k]
            _add_residual(columns, weights, targets, fixed, start, stop, False, direction, product)
            curvature = zero
            for k in range(width):
                curvature -= direction[k] * product[k]
            if not curvature > 0:
                break
            step_size, previous, residual_norm = residual_norm / curvature, residual_norm, zero
            cost -= float(step_size * previous)
            for k in range(width):
                x[k] += step_size * direction[k]
                residual[k] += step_size * product[k]
                residual_norm += preconditioner[k] * residual[k] * residual[k]
            beta = residual_norm / previous
            for k in range(width):
                direction[k] = preconditioner[k] * residual[k] + beta * direction[k]
        for k in range(width):
            solutions[row, k] = x[k]
    return cost


@kernel(reorder=True, inline=True)
def _add_residual(
    columns: Ints,
    weights: Floats,
    targets: Floats,
    fixed: Floats,
    start: int,
    stop: int,
    with_targets: bool,
    x: Floats,
    total: Floats,
) -> float:
    """Add Σⱼ (tⱼ − wⱼ·(yⱼ·x))·yⱼ to `total`, and return Σⱼ tⱼ·(yⱼ·x).

    Four entries are handled together, so that their cache misses overlap and `total` is written
    once for them.

    Args:
        columns: The row of `fixed` that each entry refers to.
        weights: Each entry's w.
        targets: Each entry's t.
        fixed: The design matrix, whose rows are y.
        start: The first entry to sum over.
        stop: The entry after the last.
        with_targets: If false, t is taken to be 0.
        x: The vector to multiply by.
        total: The vector to add to.
    """
    zero, last, target_sum = np.float32(0), stop - 1, 0.0
    for first in range(start, stop, 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b, c, d = columns[first], columns[second], columns[third], columns[fourth]
        dot_a = dot_b = dot_c = dot_d = zero
        for k in range(len(x)):
            dot_a += fixed[a, k] * x[k]
            dot_b += fixed[b, k] * x[k]
            dot_c += fixed[c, k] * x[k]
            dot_d += fixed[d, k] * x[k]
        # Past the end of the row, the last entry is read again and given a weight of 0.
        has_b, has_c = np.float32(second > first), np.float32(third > second)
        has_d = np.float32(fourth > third)
        error_a, error_b = -weights[first] * dot_a, -has_b * weights[second] * dot_b
        error_c, error_d = -has_c * weights[third] * dot_c, -has_d * weights[fourth] * dot_d
        if with_targets:
            target_a, target_b = targets[first], has_b * targets[second]
            target_c, target_d = has_c * targets[third], has_d * targets[fourth]
            target_sum += target_a * dot_a + target_b * dot_b + target_c * dot_c + target_d * dot_d
            error_a, error_b = error_a + target_a, error_b + target_b
            error_c, error_d = error_c + target_c, error_d + target_d
        for k in range(len(x)):
            total[k] += (
                error_a * fixed[a, k]
                + error_b * fixed[b, k]
                + error_c * fixed[c, k]
                + error_d * fixed[d, k]
            )
    return target_sum
