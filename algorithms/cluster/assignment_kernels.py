"""Loops that find each row's nearest centre."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

# Rows searched by one matrix product; their products with the centres stay in the cache.
BATCH = 256


@kernel(reorder=True)
def nearest_directly(X: Floats, centers: Floats, labels: Ints, distances: Floats) -> None:
    """Measure every row against every centre: for a few rows, quicker than setting up BLAS."""
    for row in range(len(X)):
        best, label = np.inf, 0
        for center in range(len(centers)):
            square = 0.0
            for column in range(X.shape[1]):
                square += (X[row, column] - centers[center, column]) ** 2
            if square < best:
                best, label = square, center
        labels[row], distances[row] = label, np.sqrt(best)


@kernel(reorder=True)
def find_doubtful(
    labels: Ints, bounds: Floats, drifts: Floats, rival_drifts: Floats, gaps: Floats, found: Ints
) -> int:
    """Loosen the bounds by how far the centres moved; list the rows whose centre may have changed.

    `bounds` holds, for each row, at most how far its own centre is and at least how far any other.
    A row within `gaps` of its centre, half the way to the next, also stays.
    """
    count = 0
    for row in range(len(labels)):
        label = labels[row]
        upper, lower = bounds[row, 0] + drifts[label], bounds[row, 1] - rival_drifts[label]
        bounds[row, 0], bounds[row, 1] = upper, lower
        found[count] = row
        count += upper > max(lower, gaps[label])
    return count


@kernel(reorder=True)
def reassign(
    X: Floats,
    weight: Floats,
    rows: Ints,
    origin: Floats,
    centers: Floats,
    half_norms: Floats,
    labels: Ints,
    bounds: Floats,
    sums: Floats,
    totals: Floats,
) -> float:
    """Give `rows` their nearest centres and tight bounds; all points are less `origin`.

    A row that changes centre moves between `sums` and `totals`. Returns Σ w‖x‖² of the rows that
    had none, whose label was -1.
    """
    width = X.shape[1]
    batch = np.zeros((BATCH, width), np.float32)
    products = np.empty((len(centers), BATCH), np.float32)
    first, second = np.empty(BATCH, np.float32), np.empty(BATCH, np.float32)
    norms, winner = np.empty(BATCH, np.float32), np.empty(BATCH, np.int32)
    scatter = 0.0
    for start in range(0, len(rows), BATCH):
        size = min(BATCH, len(rows) - start)
        for slot in range(size):
            row, norm = rows[start + slot], np.float32(0)
            for column in range(width):
                value = X[row, column] - origin[column]
                batch[slot, column] = value
                norm += value * value
            norms[slot], first[slot], second[slot], winner[slot] = norm, np.inf, np.inf, 0
        np.dot(centers, batch.T, products)
        for center in range(len(centers)):
            half, code = half_norms[center], np.int32(center)
            for slot in range(size):
                # Only minima and maxima: conditional stores would compile to slow masked ones.
                cost, best = half - products[center, slot], first[slot]
                winner[slot] = max(winner[slot], np.int32(code * (cost < best)))
                second[slot] = max(best, min(second[slot], cost))
                first[slot] = min(best, cost)
        for slot in range(size):
            row, new, square = rows[start + slot], winner[slot], np.float32(0)
            for column in range(width):
                gap = batch[slot, column] - centers[new, column]
                square += gap * gap
            bounds[row, 0] = np.sqrt(square)
            bounds[row, 1] = np.sqrt(max(norms[slot] + np.float32(2) * second[slot], np.float32(0)))
            old, labels[row] = labels[row], new
            if old == new or weight[row] == 0:
                continue
            share = weight[row]
            totals[new] += share
            for column in range(width):
                sums[new, column] += share * batch[slot, column]
            if old < 0:
                for column in range(width):
                    scatter += share * batch[slot, column] * batch[slot, column]
            else:
                totals[old] -= share
                for column in range(width):
                    sums[old, column] -= share * batch[slot, column]
    return scatter
