"""Next-item recommendation from what people liked soon after each item.

    weight(i, j) ∝ Σ 1/distance / √(nᵢ + shrinkage)

The sum runs over the users who liked j at most `window` steps after i, and nᵢ counts the likes of
i. The root lies between plain counts, which let a popular item in a history drown the others, and
shares, which trust a rare one too much. In a user's affinities the latest item counts fully, and
each earlier one `decay` times as much as the next.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.parameters import param
from algorithms.recommend.events import Events
from algorithms.recommend.item_to_item import ItemToItem
from algorithms.recommend.neighbor_kernels import add_neighbors

# At most this many of a user's latest items count.
_MAX_RECENT_ITEMS = 30


class Sequential(ItemToItem, tag="sequential"):
    """Recommends what tends to come next after a user's latest items.

    Events are taken in time order or, without times, in the order of their rows.
    """

    uses_order = True
    default_blend = (16.0, 0.0)
    flexibility = "shrinkage"

    window: int = param(
        10,
        "How many steps later an item still counts as following.",
        ge=1,
        le=100,
        search=(20, 10, 3),
    )
    decay: float = param(
        0.7,
        "How much an item of a history counts beside the one after it. At 0 only the last counts.",
        ge=0,
        le=1,
        search=(0.9, 0.7, 0.4),
    )
    neighbors: int = param(200, "How many followers are kept for each item.", ge=1, le=10_000)
    shrinkage: float = param(
        20.0,
        "Discounts a weight that rests on fewer users than about this.",
        ge=0,
        le=1e9,
        search=(100.0, 20.0, 5.0),
    )

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        seen, count = self.seen_, self.seen_.shape[1]
        assert self.order_ is not None
        size = 16 * min(self.window * seen.nnz, count**2) + 40 * seen.nnz
        memory.require(size, f"Counting {self.window} steps after each event", "lower `window`")
        liked = self.order_[self.scale_.liked(seen.data[self.order_])]
        users, items = seen.tocoo().row[liked], seen.indices[liked]
        follows = sparse.csr_array((count, count), dtype=np.float32)
        for distance in range(1, self.window + 1):
            same_user = users[distance:] == users[:-distance]
            pairs = items[:-distance][same_user], items[distance:][same_user]
            weights = np.full(len(pairs[0]), 1 / distance, np.float32)
            follows += sparse.csr_array((weights, pairs), shape=follows.shape)
        self._allocate(self.neighbors)
        likes = np.bincount(items, minlength=count).clip(1)
        scales = sparse.diags_array((likes + self.shrinkage) ** -0.5, dtype="f4", format="csr")
        self._keep_largest_products(scales, follows, np.ones(count), 0, progress)
        self.weights_ /= self.weights_.max() or 1

    def add_affinities(
        self, items: Ints, strengths: Floats, weight: float, affinities: Floats
    ) -> None:
        latest = items[strengths > 0][-_MAX_RECENT_ITEMS:]
        decays = self._decays[_MAX_RECENT_ITEMS - len(latest) :]
        add_neighbors(
            self.neighbors_, self.weights_, latest, decays, np.float32(weight), affinities
        )

    @cached_property
    def _decays(self) -> Floats:
        return (self.decay ** np.arange(_MAX_RECENT_ITEMS)[::-1]).astype(np.float32)
