"""Fitting one boundary for each pair of classes, all pairs side by side."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, count
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress, silent
from algorithms.errors import FitError
from algorithms.parallel import parallel_map
from algorithms.rows import Block
from algorithms.svm.ascent import solve_by_coordinates
from algorithms.svm.dual import Boundary
from algorithms.svm.kernels import Kernel
from algorithms.svm.primal import favours_newton, solve_by_newton, suits_newton
from algorithms.svm.smo import solve_by_pairs
from algorithms.svm.spans import left_out_margins


class Pair(NamedTuple):
    """What is kept of the boundary between two classes. Rows are numbered among all classes."""

    support: Ints
    at_bound: Ints
    beta: Floats
    weights: Any
    intercept: float
    converged: bool


@dataclass(frozen=True)
class PairTrainer:
    """A `c` of None asks for a hard margin."""

    kernel: Kernel
    c: float | None
    tolerance: float | None
    iterations: int
    seed: int

    def fit(self, block: Block, labels: list[Any], progress: Progress) -> tuple[list[Pair], Floats]:
        """The boundaries, and each row's left-out margin over each class."""
        members = [np.flatnonzero(block.y == code) for code in range(len(labels))]
        pairs, done = list(combinations(range(len(labels)), 2)), count(1)
        left_out = np.zeros((len(block.y), len(labels)))

        def fit_pair(pair: tuple[int, int]) -> Pair:
            (first, second), alone = pair, len(pairs) == 1
            rows = np.sort(np.append(members[first], members[second]))
            X, y, weight = block if alone else block.take(rows)
            signs, limits = np.where(y == second, 1.0, -1.0), self._limits(X, weight)
            boundary = self._solve(X, signs, limits, progress if alone else silent)
            beta, intercept, margins, converged, weights = boundary
            if self.c is None and not (signs * margins).min() > 0.5:
                raise FitError(
                    f"No hard margin was found between {labels[first]!r} and {labels[second]!r}: "
                    "use margin 'soft', or a more flexible kernel."
                )
            rivals = first + second - y
            left_out[rows, rivals] = left_out_margins(X, signs, limits, self.kernel, boundary)
            progress(next(done) / len(pairs))
            support, at_bound = beta != 0, np.abs(beta) >= limits
            return Pair(rows[support], rows[at_bound], beta[support], weights, intercept, converged)

        return parallel_map(fit_pair, pairs), left_out

    def _limits(self, X: Matrix, weight: Floats) -> Floats:
        if self.c is not None:
            return self.c * weight
        # As good as no limit, but it keeps the solvers finite when no margin exists.
        return np.full(len(weight), 1e12 / (self.kernel.diagonal(X).mean(dtype=float) or 1))

    def _solve(self, X: Matrix, signs: Floats, limits: Floats, progress: Progress) -> Boundary:
        steps = self.iterations * max(len(signs), 1000)
        if self.kernel.name != "linear":
            tolerance = self.tolerance or 1e-3
            return solve_by_pairs(X, signs, limits, self.kernel, tolerance, steps, progress)
        # Coordinate ascent crawls at the end, long after the predictions have settled.
        tolerance = self.tolerance or (1e-3 if len(signs) < 200 else 0.05)
        ascend = cache(partial(solve_by_coordinates, X, signs, limits, tolerance, steps, self.seed))
        # Under a large c either may stall: the ascent if classes overlap, Newton if they do not.
        if self.c is not None and suits_newton(X) and (favours_newton(X) or not ascend().converged):
            boundary = solve_by_newton(X, signs, limits, tolerance, self.iterations)
            if boundary.converged:
                return boundary
        return ascend()
