"""Many small ridge regressions by preconditioned conjugate gradients, in float32.

Row r's vector x minimises  Σₖ dₖ·xₖ² + Σⱼ (wⱼ·(yⱼ·x)² − 2·tⱼ·(yⱼ·x))  over its entries j, where
yⱼ is the fixed vector of the entry's column. A step costs entries × width: no matrix is formed.
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

# Of the first squared residual: float32 has no more digits to give.
_SOLVED = 1e-9


@kernel(reorder=True)
def solve_rows(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    targets: Floats,
    fixed: Floats,
    diagonal: Floats,
    mean_squares: Floats,
    steps: int,
    solutions: Floats,
    scratch: Floats,
) -> float:
    """Improve `solutions` in place and return the sum of their costs. `scratch` has five rows."""
    residual, direction, product, scaling = scratch[0], scratch[1], scratch[2], scratch[3]
    # A view of each row would count references on memory that all threads share.
    x = scratch[4]
    width, zero, cost = len(diagonal), np.float32(0), 0.0
    for row in range(len(solutions)):
        start, stop = starts[row], starts[row + 1]
        mass = zero
        for entry in range(start, stop):
            mass += weights[entry]
        for k in range(width):
            x[k] = solutions[row, k]
            residual[k] = -diagonal[k] * x[k]
        cost -= _add_pulls(columns, weights, targets, fixed, start, stop, True, x, residual)
        size = overlap = zero
        for k in range(width):
            scaling[k] = np.float32(1) / (diagonal[k] + mass * mean_squares[k])
            direction[k] = scaling[k] * residual[k]
            size += direction[k] * residual[k]
            overlap += x[k] * residual[k]
        cost -= float(overlap)
        enough = size * _SOLVED + 1e-30
        for _ in range(steps):
            if size <= enough:
                break
            for k in range(width):
                product[k] = -diagonal[k] * direction[k]
            _add_pulls(columns, weights, targets, fixed, start, stop, False, direction, product)
            curvature = zero
            for k in range(width):
                curvature -= direction[k] * product[k]
            if not curvature > 0:
                break
            length, previous, size = size / curvature, size, zero
            cost -= float(length * previous)
            for k in range(width):
                x[k] += length * direction[k]
                residual[k] += length * product[k]
                size += scaling[k] * residual[k] * residual[k]
            kept = size / previous
            for k in range(width):
                direction[k] = scaling[k] * residual[k] + kept * direction[k]
        for k in range(width):
            solutions[row, k] = x[k]
    return cost


@kernel(reorder=True, inline=True)
def _add_pulls(
    columns: Ints,
    weights: Floats,
    targets: Floats,
    fixed: Floats,
    start: int,
    stop: int,
    aimed: bool,
    x: Floats,
    total: Floats,
) -> float:
    """Add Σⱼ (tⱼ − wⱼ·(yⱼ·x))·yⱼ to `total` and return Σⱼ tⱼ·(yⱼ·x); t is 0 unless `aimed`.

    Four entries go together, so that their cache misses overlap and `total` is written once.
    """
    zero, last, reached = np.float32(0), stop - 1, 0.0
    for first in range(start, stop, 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b, c, d = columns[first], columns[second], columns[third], columns[fourth]
        on_a = on_b = on_c = on_d = zero
        for k in range(len(x)):
            on_a += fixed[a, k] * x[k]
            on_b += fixed[b, k] * x[k]
            on_c += fixed[c, k] * x[k]
            on_d += fixed[d, k] * x[k]
        # Past the end, the last entry stands in and counts for nothing.
        real_b, real_c = np.float32(second > first), np.float32(third > second)
        real_d = np.float32(fourth > third)
        pull_a, pull_b = -weights[first] * on_a, -real_b * weights[second] * on_b
        pull_c, pull_d = -real_c * weights[third] * on_c, -real_d * weights[fourth] * on_d
        if aimed:
            aim_a, aim_b = targets[first], real_b * targets[second]
            aim_c, aim_d = real_c * targets[third], real_d * targets[fourth]
            reached += aim_a * on_a + aim_b * on_b + aim_c * on_c + aim_d * on_d
            pull_a, pull_b = pull_a + aim_a, pull_b + aim_b
            pull_c, pull_d = pull_c + aim_c, pull_d + aim_d
        for k in range(len(x)):
            total[k] += (
                pull_a * fixed[a, k]
                + pull_b * fixed[b, k]
                + pull_c * fixed[c, k]
                + pull_d * fixed[d, k]
            )
    return reached
