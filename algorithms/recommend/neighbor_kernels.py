"""The kernels of `ItemToItem`: finding similar items, and summing their similarities."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.top_k import select_top


@kernel
def nearest_items(
    by_item: tuple[Ints, Ints, Floats],
    by_user: tuple[Ints, Ints, Floats],
    norms: Floats,
    shrinkage: float,
    first: int,
    neighbors: Ints,
    cosines: Floats,
) -> None:
    """Find the most similar items for each of a range of items.

    Args:
        by_item: The `indptr`, `indices` and `data` of a CSR matrix of items by users.
        by_user: The same three arrays of its transpose.
        norms: The norm of each item's row.
        shrinkage: What is added to the denominator of each cosine.
        first: The first item of the range.
        neighbors: Receives a row of items for each item of the range, most similar first.
        cosines: Receives their similarities. Where an item has too few, the rest are untouched.
    """
    item_starts, users, item_values = by_item
    user_starts, items, user_values = by_user
    # NaN marks an item that shares no user with the current one, so only the others are visited.
    dot_products = np.full(len(norms), np.nan, np.float32)
    touched, scores = np.empty(len(norms), np.int32), np.empty(len(norms), np.float32)
    for row in range(len(neighbors)):
        item, count = first + row, 0
        for entry in range(item_starts[item], item_starts[item + 1]):
            user, value = users[entry], item_values[entry]
            for at in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                other = np.uint32(items[at])
                if np.isnan(dot_products[other]):
                    dot_products[other], touched[count] = 0, other
                    count += 1
                dot_products[other] += value * user_values[at]
        for position in range(count):
            neighbor = touched[position]
            cosine = dot_products[neighbor] / (norms[item] * norms[neighbor] + shrinkage)
            scores[position] = cosine if cosine > 0 and neighbor != item else -np.inf
            dot_products[neighbor] = np.nan
        for rank in range(select_top(scores[:count], neighbors[row])):
            position = neighbors[row, rank]
            neighbors[row, rank], cosines[row, rank] = touched[position], scores[position]


@kernel
def add_neighbors(
    neighbors: Ints,
    weights: Floats,
    items: Ints,
    strengths: Floats,
    scale: np.float32,
    affinities: Floats,
) -> None:
    """Add each item's weights, times its strength and `scale`, to its neighbours' affinities.

    The time goes into fetching the lists from memory, so four are read side by side. Past the last
    item, that one is read again with a strength of 0.
    """
    last = len(items) - 1
    for first in range(0, len(items), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b, c, d = items[first], items[second], items[third], items[fourth]
        scale_a = scale * strengths[first]
        scale_b = scale * strengths[second] * np.float32(second > first)
        scale_c = scale * strengths[third] * np.float32(third > second)
        scale_d = scale * strengths[fourth] * np.float32(fourth > third)
        for rank in range(neighbors.shape[1]):
            # An unsigned position needs no test for being negative.
            affinities[np.uint32(neighbors[a, rank])] += scale_a * weights[a, rank]
            affinities[np.uint32(neighbors[b, rank])] += scale_b * weights[b, rank]
            affinities[np.uint32(neighbors[c, rank])] += scale_c * weights[c, rank]
            affinities[np.uint32(neighbors[d, rank])] += scale_d * weights[d, rank]


@kernel
def add_pairs(
    pairs: Ints,
    neighbors: Ints,
    weights: Floats,
    items: Ints,
    strengths: Floats,
    scale: np.float32,
    affinities: Floats,
) -> None:
    """Add `scale` times the weights of each pair whose two items both have a positive strength."""
    liked = np.zeros(len(affinities), np.bool_)
    for at in range(len(items)):
        liked[items[at]] = strengths[at] > 0
    both = np.flatnonzero(liked[pairs[0]] & liked[pairs[1]]).astype(np.int32)
    add_neighbors(neighbors, weights, both, np.ones(len(both), np.float32), scale, affinities)
