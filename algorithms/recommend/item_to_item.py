"""Recommenders that keep, for each item, a short list of other items with a weight for each.

A user's affinity for an item is the sum of its weights in the lists of the items in their history.
"""

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Sparse
from algorithms.base import Progress
from algorithms.errors import DamagedModelError
from algorithms.parallel import chunks, parallel_map
from algorithms.recommend.base import EMPTY_RANKING, Ranked, Recommender, take_or_default, top_items
from algorithms.recommend.events import History
from algorithms.recommend.neighbor_kernels import add_neighbors, nearest_items
from algorithms.stored import learned

# A user's cost is the square of their number of events, so a crawler's events are sampled down to
# about this many.
_MAX_EVENTS_PER_USER = 2000
_CHUNKS = 64


class ItemToItem(Recommender, tag="item_to_item"):
    """The base of `ItemNeighbors`, `EASE` and `Sequential`. A profile is a row of affinities."""

    neighbors_: Ints = learned()
    weights_: Floats = learned(key="cosines_")
    """The weight of each of `neighbors_`, highest first, and 0 where an item has no more."""

    def predict_from(self, history: History, items: Ints) -> Floats:
        return take_or_default(self._fold_in(history), items, 0).astype(np.float64)

    def parameter_count(self) -> int:
        return int(np.count_nonzero(self.weights_))

    def verify(self) -> None:
        super().verify()
        neighbors, count = self.neighbors_, self.seen_.shape[1]
        shapes_match = neighbors.shape == self.weights_.shape and len(neighbors) == count
        if not (shapes_match and 0 <= neighbors.min() <= neighbors.max() < count):
            raise DamagedModelError("Its neighbours do not match its items.")

    def _allocate(self, neighbors: int) -> None:
        """Give each item an empty list with room for this many others."""
        count = self.seen_.shape[1]
        shape = count, min(neighbors, count)
        size = 8 * count * shape[1] + 40 * self.seen_.nnz
        memory.require(size, f"Keeping {shape[1]} neighbours an item", "lower `neighbors`")
        self.neighbors_, self.weights_ = np.zeros(shape, np.int32), np.zeros(shape, np.float32)

    def _find_nearest(
        self, by_user: Sparse, neighbors: int, shrinkage: float, progress: Progress
    ) -> None:
        """Fill each item's list with the items whose columns have the highest shrunk cosines."""
        self._allocate(neighbors)
        norms = np.sqrt(np.bincount(by_user.indices, by_user.data**2, by_user.shape[1]))
        self._keep_largest_products(by_user.T.tocsr(), by_user, norms, shrinkage, progress)

    def _keep_largest_products(
        self, left: Sparse, right: Sparse, norms: Floats, shrinkage: float, progress: Progress
    ) -> None:
        """Fill list i with the largest (left·right)ᵢⱼ / (normᵢ·normⱼ + shrinkage)."""
        count = len(norms)
        item_rows, user_rows = ((side.indptr, side.indices, side.data) for side in (left, right))

        def find(rows: slice) -> None:
            found = self.neighbors_[rows], self.weights_[rows]
            nearest_items(item_rows, user_rows, norms, float(shrinkage), rows.start, *found)
            progress(rows.stop / count)

        parallel_map(find, chunks(count, -(-count // _CHUNKS)))

    def _strengths(self) -> Sparse:
        seen, counts = self.seen_, np.diff(self.seen_.indptr)
        strengths = self.scale_.strengths(seen.data)
        if counts.max() > _MAX_EVENTS_PER_USER:
            draws = np.random.default_rng(self.seed).random(seen.nnz)
            strengths[draws * np.repeat(counts, counts) > _MAX_EVENTS_PER_USER] = 0
        matrix = sparse.csr_array((strengths, seen.indices, seen.indptr), seen.shape, copy=True)
        matrix.eliminate_zeros()
        return matrix

    def _fold_in(self, history: History) -> Floats:
        """Compute the user's affinity for each fitted item, which serves as their profile."""
        affinities = np.zeros(len(self.neighbors_), np.float32)
        items, values = history.within(len(affinities))
        self.add_affinities(items, self.scale_.strengths(values), 1.0, affinities)
        return affinities

    def add_affinities(
        self, items: Ints, strengths: Floats, weight: float, affinities: Floats
    ) -> None:
        """Add `weight` times the affinities of a user who likes these fitted items so strongly."""
        scale = history_scale(weight, items)
        add_neighbors(self.neighbors_, self.weights_, items, strengths, scale, affinities)

    def _affinities(self, users: Ints) -> Floats:
        return np.stack([self._profile_of(user) for user in users.tolist()])

    def _rank(self, affinities: Floats, n: int, allowed: Array) -> Ranked:
        gain, prior = self._terms
        scores = prior.copy()
        scores[: len(affinities)] += affinities * gain[: len(affinities)]
        return top_items(scores, n, allowed)

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        if item >= len(self.neighbors_):
            return EMPTY_RANKING
        neighbors, weights = self.neighbors_[item], self.weights_[item]
        kept = np.flatnonzero(allowed[neighbors] & (weights > 0))[:n]
        return Ranked(neighbors[kept], np.minimum(weights[kept], 1))


def history_scale(weight: float, items: Ints) -> np.float32:
    """Let a long history outweigh popularity more than a short one does, but not in proportion."""
    return np.float32(weight / max(len(items), 1) ** 0.5)
