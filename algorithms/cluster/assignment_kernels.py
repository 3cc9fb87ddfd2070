"""The loops that find each row's nearest centre."""

from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

# One matrix product searches this many rows, so that its result stays in the cache.
_BATCH_ROWS = 256
# A float32 product is trusted to this share of the squared lengths that went into it.
_FLOAT32_ERROR = 1e-6
_MAX_DISTANCE = float(np.finfo(np.float32).max)


class CenterArrays(NamedTuple):
    """The centres in the forms that `reassign` needs."""

    centers: Floats
    origin: Floats
    """A point among the rows. Measuring from it keeps the digits that float32 would lose."""
    shifted: Floats
    """The centres less `origin`, as float32."""
    half_norms: Floats
    """Half the squared length of each `shifted` centre."""


class Assignment(NamedTuple):
    """What is known of each row's nearest centre."""

    labels: Ints
    """The row's centre, or -1 if it has none yet."""
    bounds: Floats
    """An upper bound on the distance to that centre, and a lower bound on that to any other."""


@kernel(reorder=True, inline=True)
def squared_distance(X: Floats, row: int, points: Floats, point: int) -> float:
    total = 0.0
    for column in range(X.shape[1]):
        total += (X[row, column] - points[point, column]) ** 2
    return total


@kernel(reorder=True, inline=True)
def _two_nearest(X: Floats, row: int, centers: Floats) -> tuple[int, float, float]:
    """Return a row's nearest centre, and its squared distances to that one and the next."""
    label, best, second = 0, np.inf, np.inf
    for center in range(len(centers)):
        square = squared_distance(X, row, centers, center)
        label = center if square < best else label
        best, second = min(best, square), max(best, min(second, square))
    return label, best, second


@kernel(reorder=True)
def nearest_directly(X: Floats, centers: Floats, labels: Ints, distances: Floats) -> None:
    """Measure every row against every centre, which for a few rows is quicker than using BLAS."""
    for row in range(len(X)):
        labels[row], square, _ = _two_nearest(X, row, centers)
        distances[row] = min(np.sqrt(square), _MAX_DISTANCE)


@kernel(reorder=True)
def measure_movement(before: Floats, after: Floats) -> Floats:
    """Return three rows with an entry for each centre, which `update_bounds` needs.

    They are how far it moved, the furthest that any other centre moved, and half of the distance
    to its nearest neighbour. A row within that distance of its centre cannot be nearer to another.
    """
    movement = np.empty((3, len(after)), np.float32)
    for center in range(len(after)):
        movement[0, center] = np.sqrt(squared_distance(before, center, after, center))
    for center in range(len(after)):
        drift, gap = 0.0, np.inf
        for other in range(len(after)):
            if other != center:
                drift = max(drift, movement[0, other])
                gap = min(gap, squared_distance(after, center, after, other))
        movement[1, center], movement[2, center] = drift, np.sqrt(gap) / 2
    return movement


@kernel(reorder=True)
def update_bounds(assignment: Assignment, movement: Floats, stale: Ints) -> int:
    """Loosen the bounds by the centres' `movement`.

    It lists in `stale` the rows whose nearest centre may have changed, and returns their number.
    """
    labels, bounds = assignment
    drifts, other_drifts, half_gaps = movement[0], movement[1], movement[2]
    count = 0
    for row in range(len(labels)):
        label = labels[row]
        upper, lower = bounds[row, 0] + drifts[label], bounds[row, 1] - other_drifts[label]
        bounds[row, 0], bounds[row, 1] = upper, lower
        stale[count] = row
        count += upper > max(lower, half_gaps[label])
    return count


@kernel(reorder=True)
def reassign(
    X: Floats,
    weight: Floats,
    rows: Ints,
    arrays: CenterArrays,
    assignment: Assignment,
    sums: Floats,
    totals: Floats,
) -> float:
    """Give `rows` their nearest centres and tight bounds, and return their inertia.

    The search is a float32 matrix product. A row whose two best centres are within its rounding
    error is measured again in float64. A row that changes centre is moved between the `sums` of
    rows less the origin, and between the `totals` of weight.
    """
    centers, origin, shifted, half_norms = arrays
    labels, bounds = assignment
    width = X.shape[1]
    batch = np.zeros((_BATCH_ROWS, width), np.float32)
    products = np.empty((len(centers), _BATCH_ROWS), np.float32)
    # The cost of a centre is half of the squared distance less half of the row's squared length.
    first, second = np.empty(_BATCH_ROWS, np.float32), np.empty(_BATCH_ROWS, np.float32)
    norms, winner = np.empty(_BATCH_ROWS, np.float32), np.empty(_BATCH_ROWS, np.int32)
    inertia = 0.0
    for start in range(0, len(rows), _BATCH_ROWS):
        size = min(_BATCH_ROWS, len(rows) - start)
        for slot in range(size):
            row, norm = rows[start + slot], np.float32(0)
            for column in range(width):
                value = np.float32(X[row, column] - origin[column])
                batch[slot, column] = value
                norm += value * value
            norms[slot], first[slot], second[slot], winner[slot] = norm, np.inf, np.inf, 0
        np.dot(shifted, batch.T, products)
        for center in range(len(centers)):
            half, code = half_norms[center], np.int32(center)
            for slot in range(size):
                # It uses only minima and maxima: conditional stores compile to slow masked ones.
                cost, best = half - products[center, slot], first[slot]
                winner[slot] = max(winner[slot], np.int32(code * (cost < best)))
                second[slot] = max(best, min(second[slot], cost))
                first[slot] = min(best, cost)
        for slot in range(size):
            row, new = rows[start + slot], int(np.int64(winner[slot]))
            square = squared_distance(X, row, centers, new)
            next_square = norms[slot] * (1 - 2 * _FLOAT32_ERROR) + 2 * second[slot]
            next_square *= 1 - 2 * _FLOAT32_ERROR
            if not square < next_square < np.inf:
                new, square, next_square = _two_nearest(X, row, centers)
            bounds[row, 0] = min(np.sqrt(square), _MAX_DISTANCE)
            bounds[row, 1] = np.sqrt(np.float32(next_square))
            old, labels[row], share = labels[row], new, weight[row]
            inertia += share * square
            if old == new or share == 0:
                continue
            totals[new] += share
            for column in range(width):
                sums[new, column] += share * (X[row, column] - origin[column])
            if old >= 0:
                totals[old] -= share
                for column in range(width):
                    sums[old, column] -= share * (X[row, column] - origin[column])
    return inertia
