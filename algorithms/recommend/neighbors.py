"""Item-based nearest neighbours: people who liked this also liked that.

    similarity(i, j) = sᵢ·sⱼ / (‖sᵢ‖·‖sⱼ‖ + shrinkage)

where sᵢ holds each user's strength of liking for item i. An item's affinity is the sum of its
similarities to the items in a user's history, each weighted by the user's strength of liking.
"""

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.errors import DamagedModelError
from algorithms.parallel import chunks, parallel_map
from algorithms.parameters import param
from algorithms.recommend.base import EMPTY_RANKING, Ranked, Recommender, take_or_default, top_items
from algorithms.recommend.events import Events, History
from algorithms.recommend.neighbor_kernels import add_neighbors, nearest_items
from algorithms.stored import learned

# A user's cost is the square of their number of events, so a crawler's events are sampled down to
# about this many.
_MAX_EVENTS_PER_USER = 2000
_CHUNKS = 64


class ItemNeighbors(Recommender, tag="item_neighbors"):
    """Recommends items that the same people liked as those a user has, by cosine similarity."""

    flexibility = "shrinkage"

    neighbors: int = param(
        100,
        "How many similar items are kept for each item.",
        ge=1,
        le=10_000,
        search=(200, 100, 30),
    )
    shrinkage: float = param(
        50.0,
        "Discounts a similarity that rests on fewer users than about this.",
        ge=0,
        le=1e9,
        search=(1000.0, 200.0, 50.0, 10.0, 0.0),
    )

    neighbors_: Ints = learned()
    cosines_: Floats = learned()
    """The similarity of each of `neighbors_`, highest first, and 0 where an item has no more."""

    def predict_from(self, history: History, items: Ints) -> Floats:
        return take_or_default(self._fold_in(history), items, 0).astype(np.float64)

    def parameter_count(self) -> int:
        return int(np.count_nonzero(self.cosines_))

    def verify(self) -> None:
        super().verify()
        neighbors, count = self.neighbors_, self.seen_.shape[1]
        shapes_match = neighbors.shape == self.cosines_.shape and len(neighbors) == count
        if not (shapes_match and 0 <= neighbors.min() <= neighbors.max() < count):
            raise DamagedModelError("Its neighbours do not match its items.")

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        count = self.seen_.shape[1]
        shape = count, min(self.neighbors, count)
        size = 8 * count * shape[1] + 40 * self.seen_.nnz
        memory.require(size, f"Keeping {shape[1]} neighbours an item", "lower `neighbors`")
        by_user = self._strengths()
        by_item = by_user.T.tocsr()
        norms = np.sqrt(np.bincount(by_user.indices, by_user.data**2, count))
        item_rows, user_rows = (
            (side.indptr, side.indices, side.data) for side in (by_item, by_user)
        )
        shrinkage = float(self.shrinkage)
        neighbors, cosines = np.zeros(shape, np.int32), np.zeros(shape, np.float32)

        def find(rows: slice) -> None:
            found = neighbors[rows], cosines[rows]
            nearest_items(item_rows, user_rows, norms, shrinkage, rows.start, *found)
            progress(rows.stop / count)

        parallel_map(find, chunks(count, -(-count // _CHUNKS)))
        self.neighbors_, self.cosines_ = neighbors, cosines

    def _strengths(self) -> Matrix:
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
        items, values = history.within(len(self.neighbors_))
        strengths = self.scale_.strengths(values)
        # A long history then outweighs popularity more than a short one does, but not in
        # proportion.
        strengths /= np.float32(max(len(items), 1) ** 0.5)
        affinity = np.zeros(len(self.neighbors_), np.float32)
        add_neighbors(self.neighbors_, self.cosines_, items, strengths, affinity)
        return affinity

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
        neighbors, cosines = self.neighbors_[item], self.cosines_[item]
        kept = np.flatnonzero(allowed[neighbors] & (cosines > 0))[:n]
        return Ranked(neighbors[kept], np.minimum(cosines[kept], 1))
