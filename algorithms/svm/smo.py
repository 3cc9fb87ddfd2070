"""Sequential minimal optimisation (SMO) of the dual, for any kernel.

Pairs are optimised within a working set of the rows that most violate optimality, whose kernel
matrix is small. Matrix products then update the residuals of all other rows at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress, silent
from algorithms.svm.cache import KernelCache
from algorithms.svm.dual import DualSolution, box_constraints
from algorithms.svm.kernels import Kernel
from algorithms.svm.smo_steps import optimise_pairs

_WORKING_SET_SIZE = 256
_MAX_ROWS_WITHOUT_WORKING_SET = 512


def solve_by_smo(
    X: Matrix,
    signs: Floats,
    max_alphas: Floats,
    kernel: Kernel,
    tolerance: float,
    max_steps: int,
    progress: Progress,
) -> DualSolution:
    """Solve the dual, until no pair of rows violates optimality by more than `tolerance`."""
    beta, residuals = np.zeros(len(signs)), signs.copy()
    low, high = box_constraints(signs, max_alphas)
    solver = _Solver(kernel, tolerance, max_steps)
    converged = solver.solve(X, low, high, beta, residuals, progress)
    if (free := (low < beta) & (beta < high)).any():
        intercept = residuals[free].mean()
    else:
        intercept = (residuals[beta < high].max() + residuals[beta > low].min()) / 2
    return DualSolution(beta, float(intercept), signs - residuals + intercept, converged)


@dataclass
class _Solver:
    kernel: Kernel
    tolerance: float
    steps_left: int

    def solve(
        self,
        X: Matrix,
        low: Floats,
        high: Floats,
        beta: Floats,
        residuals: Floats,
        progress: Progress = silent,
    ) -> bool:
        """Update `beta` and `residuals` in place, and return whether they converged."""
        if len(beta) <= _MAX_ROWS_WITHOUT_WORKING_SET:
            return self._optimise(X, (low, high, beta, residuals), self.tolerance, self.steps_left)
        cache, working = KernelCache(X, self.kernel), np.empty(0, np.int64)
        smallest_gap = 2.0
        while True:
            rising = np.where(beta < high, residuals, -np.inf)
            falling = np.where(beta > low, residuals, np.inf)
            top, bottom = rising.max(), falling.min()
            gap = float(top - bottom)
            if not gap > self.tolerance or self.steps_left <= 0:
                return gap <= self.tolerance
            smallest_gap = min(smallest_gap, gap)
            progress(math.log(2 / smallest_gap) / math.log(2 / self.tolerance))

            # Shrinking: a row at a bound that no partner could move is likely to stay there.
            movable = np.flatnonzero((rising >= bottom) | (falling <= top))
            if shrink := len(movable) < len(beta) / 8:
                rows = movable
            else:
                kept = working[(low[working] < beta[working]) & (beta[working] < high[working])]
                rows = working = _working_set(rising, falling, kept)
            points, moved = X[rows], beta[rows]
            state = (low[rows], high[rows], moved, residuals[rows])
            if shrink:
                self.solve(points, *state)
            else:
                # Precision on a few rows is wasted while the others are still far off.
                self._optimise(points, state, max(self.tolerance / 2, gap / 10), 100 * len(rows))
            changed = moved != beta[rows]
            cache.subtract(rows[changed], (moved - beta[rows])[changed], residuals)
            beta[rows] = moved

    def _optimise(
        self,
        X: Matrix,
        state: tuple[Floats, Floats, Floats, Floats],
        tolerance: float,
        max_steps: int,
    ) -> bool:
        """Solve for rows that are few enough for their whole kernel matrix to be computed."""
        gram = self.kernel.against(X)(X).astype(np.float64, copy=False)
        steps = optimise_pairs(gram, *state, tolerance, min(max_steps, self.steps_left))
        self.steps_left -= max(steps, 1)
        return steps < max_steps


def _working_set(rising: Floats, falling: Floats, kept: Ints) -> Ints:
    """Choose the worst violators on each side, and some `kept` rows to prevent zigzagging."""
    kept = kept[: _WORKING_SET_SIZE // 2]
    each = (_WORKING_SET_SIZE - len(kept)) // 2
    worst = np.append(np.argpartition(-rising, each)[:each], np.argpartition(falling, each)[:each])
    return np.array(list(dict.fromkeys(np.append(worst, kept).tolist())))
