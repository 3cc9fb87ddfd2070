"""One-against-one training: a boundary for each pair of classes, with the pairs in parallel."""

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
from algorithms.svm.coordinate_ascent import solve_by_coordinates
from algorithms.svm.dual import DualSolution
from algorithms.svm.kernels import Kernel
from algorithms.svm.leave_one_out import leave_one_out_margins
from algorithms.svm.primal import favours_newton, solve_by_newton, suits_newton
from algorithms.svm.smo import solve_by_smo


class PairModel(NamedTuple):
    """What is kept of the boundary between two classes. Rows are numbered among all classes."""

    support: Ints
    at_bound: Ints
    beta: Floats
    weights: Any
    intercept: float
    converged: bool


@dataclass(frozen=True)
class OneVsOneTrainer:
    """Fits the boundaries with the parameters of `SupportVectorMachine`.

    A `c` of None asks for a hard margin.
    """

    kernel: Kernel
    c: float | None
    tolerance: float | None
    iterations: int
    seed: int

    def fit(
        self, block: Block, labels: list[Any], progress: Progress
    ) -> tuple[list[PairModel], Floats]:
        """Return each pair's model, and each row's leave-one-out margin over each class."""
        members = [np.flatnonzero(block.y == code) for code in range(len(labels))]
        pairs, done = list(combinations(range(len(labels)), 2)), count(1)
        loo_margins = np.zeros((len(block.y), len(labels)))

        def fit_pair(pair: tuple[int, int]) -> PairModel:
            (first, second), only_pair = pair, len(pairs) == 1
            rows = np.sort(np.append(members[first], members[second]))
            X, y, weight = block if only_pair else block.take(rows)
            signs, max_alphas = np.where(y == second, 1.0, -1.0), self._max_alphas(X, weight)
            solution = self._solve(X, signs, max_alphas, progress if only_pair else silent)
            beta, intercept, margins, converged, weights = solution
            if self.c is None and not (signs * margins).min() > 0.5:
                raise FitError(
                    f"No hard margin was found between {labels[first]!r} and {labels[second]!r}: "
                    "use margin 'soft', or a more flexible kernel."
                )
            other_classes = first + second - y
            loo_margins[rows, other_classes] = leave_one_out_margins(
                X, signs, max_alphas, self.kernel, solution
            )
            progress(next(done) / len(pairs))
            support, at_bound = beta != 0, np.abs(beta) >= max_alphas
            return PairModel(
                rows[support], rows[at_bound], beta[support], weights, intercept, converged
            )

        return parallel_map(fit_pair, pairs), loo_margins

    def _max_alphas(self, X: Matrix, weight: Floats) -> Floats:
        if self.c is not None:
            return self.c * weight
        # This bound has no effect on a true margin, but keeps the solvers finite if there is none.
        return np.full(len(weight), 1e12 / (self.kernel.diagonal(X).mean(dtype=float) or 1))

    def _solve(
        self, X: Matrix, signs: Floats, max_alphas: Floats, progress: Progress
    ) -> DualSolution:
        """Choose a solver for one pair of classes, and run it."""
        steps = self.iterations * max(len(signs), 1000)
        if self.kernel.name != "linear":
            tolerance = self.tolerance or 1e-3
            return solve_by_smo(X, signs, max_alphas, self.kernel, tolerance, steps, progress)
        # Coordinate ascent is slow at the end, long after the predictions have settled.
        tolerance = self.tolerance or (1e-3 if len(signs) < 200 else 0.05)
        ascend = cache(
            partial(solve_by_coordinates, X, signs, max_alphas, tolerance, steps, self.seed)
        )
        # Under a large c either may stall: the ascent if classes overlap, Newton if they do not.
        if self.c is not None and suits_newton(X) and (favours_newton(X) or not ascend().converged):
            solution = solve_by_newton(X, signs, max_alphas, tolerance, self.iterations)
            if solution.converged:
                return solution
        return ascend()
