"""Item-based nearest neighbours: people who liked this also liked that.

    likeness(i, j) = sᵢ·sⱼ / (‖sᵢ‖·‖sⱼ‖ + shrinkage)

where sᵢ holds each user's strength of liking for item i. An item's affinity is the sum of its
likeness to the items of a history, each times that item's strength.
"""

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.errors import DamagedModelError
from algorithms.parallel import chunks, parallel_map
from algorithms.parameters import param
from algorithms.recommend.base import NOTHING, Ranked, Recommender, ranked, rows_of
from algorithms.recommend.events import Events, History
from algorithms.recommend.neighbor_kernels import add_neighbors, nearest_items
from algorithms.stored import learned

# A user costs the square of their events, so a crawler's are sampled down to about this many.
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
        "Discounts a likeness that rests on fewer users than about this.",
        ge=0,
        le=1e9,
        search=(1000.0, 200.0, 50.0, 10.0, 0.0),
    )

    neighbors_: Ints = learned()
    cosines_: Floats = learned()
    """Most alike first; 0 where an item has no more neighbours."""

    def predict_from(self, history: History, items: Ints) -> Floats:
        return rows_of(self._taste(history), items, 0).astype(np.float64)

    def parameter_count(self) -> int:
        return int(np.count_nonzero(self.cosines_))

    def verify(self) -> None:
        super().verify()
        neighbors, count = self.neighbors_, self.seen_.shape[1]
        fits = neighbors.shape == self.cosines_.shape and len(neighbors) == count
        if not (fits and 0 <= neighbors.min() <= neighbors.max() < count):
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
        lengths = np.sqrt(np.bincount(by_user.indices, by_user.data**2, count))
        sides = [(side.indptr, side.indices, side.data) for side in (by_item, by_user)]
        neighbors, cosines = np.zeros(shape, np.int32), np.zeros(shape, np.float32)

        def find(rows: slice) -> None:
            products, scores = np.full((2, count), np.nan, np.float32)
            found, touched = (neighbors[rows], cosines[rows]), np.empty(count, np.int32)
            shrinkage = float(self.shrinkage)
            nearest_items(
                sides[0],
                sides[1],
                lengths,
                shrinkage,
                rows.start,
                *found,
                products,
                touched,
                scores,
            )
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

    def _taste(self, history: History) -> Floats:
        """The affinity for each fitted item."""
        items, values = history.within(len(self.neighbors_))
        strengths = self.scale_.strengths(values)
        # So that a long history outweighs popularity more than a short one, but not in proportion.
        strengths /= np.float32(max(len(items), 1) ** 0.5)
        affinity = np.zeros(len(self.neighbors_), np.float32)
        add_neighbors(self.neighbors_, self.cosines_, items, strengths, affinity)
        return affinity

    def _affinities(self, users: Ints) -> Floats:
        return np.stack([self._taste_of(user) for user in users.tolist()])

    def _rank(self, taste: Floats, n: int, allowed: Array) -> Ranked:
        gain, prior = self._terms
        scores = prior.copy()
        scores[: len(taste)] += taste * gain[: len(taste)]
        return ranked(scores, n, allowed)

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        if item >= len(self.neighbors_):
            return NOTHING
        neighbors, cosines = self.neighbors_[item], self.cosines_[item]
        kept = np.flatnonzero(allowed[neighbors] & (cosines > 0))[:n]
        return Ranked(neighbors[kept], np.minimum(cosines[kept], 1))
