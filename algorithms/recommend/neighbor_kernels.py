"""Cosines between the sparse columns of items, and sums of rows of neighbours."""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.numerics.top_k import select_top


@kernel
def nearest_items(
    by_item: tuple[Ints, Ints, Floats],
    by_user: tuple[Ints, Ints, Floats],
    lengths: Floats,
    shrinkage: float,
    first: int,
    neighbors: Ints,
    cosines: Floats,
    products: Floats,
    touched: Ints,
    scores: Floats,
) -> None:
    """Fill a row of `neighbors` and `cosines` for each item from `first` on.

    Only items that share a user are visited. `products` must be all NaN, and is left so.
    """
    item_starts, users, item_values = by_item
    user_starts, items, user_values = by_user
    for row in range(len(neighbors)):
        item, count = first + row, 0
        for entry in range(item_starts[item], item_starts[item + 1]):
            user, value = users[entry], item_values[entry]
            for at in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                other = np.uint32(items[at])
                if np.isnan(products[other]):
                    products[other], touched[count] = 0, other
                    count += 1
                products[other] += value * user_values[at]
        for place in range(count):
            near = touched[place]
            cosine = products[near] / (lengths[item] * lengths[near] + shrinkage)
            scores[place] = cosine if cosine > 0 and near != item else -np.inf
            products[near] = np.nan
        for rank in range(select_top(scores[:count], neighbors[row])):
            place = neighbors[row, rank]
            neighbors[row, rank], cosines[row, rank] = touched[place], scores[place]


@kernel
def add_neighbors(
    neighbors: Ints, cosines: Floats, items: Ints, strengths: Floats, affinities: Floats
) -> None:
    """Add each item's cosines, times its strength, to the affinities of its neighbours."""
    for at in range(len(items)):
        item = items[at]
        for rank in range(neighbors.shape[1]):
            affinities[neighbors[item, rank]] += strengths[at] * cosines[item, rank]
