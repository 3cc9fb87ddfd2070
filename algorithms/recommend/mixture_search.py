"""Chooses the members, weights and blend of `Hybrid` by their NDCG on held-out events.

Each user's ranking is limited to a shortlist: the items that any model, or popularity, ranks
highest for them. Every affinity is then computed once, and a mixture takes milliseconds to judge,
so that the search can change one setting at a time until no change helps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Sparse
from algorithms.numerics.top_k import top_k_rows
from algorithms.parallel import chunks, parallel_map
from algorithms.recommend.blend import Blend
from algorithms.recommend.ground_truth import GroundTruth

_SHORTLIST = 100
# NDCG over a longer list than is served is less noisy, and so chooses better.
_LIST_LENGTH = 50
_DISCOUNTS = 1 / np.log2(np.arange(_LIST_LENGTH) + 2)
_CELLS_PER_CHUNK = 1 << 19
_MAX_ROUNDS = 3
# A change must raise NDCG by this factor, since a smaller gain is mostly chance.
_MIN_GAIN = 1.001
_MIN_GAIN_OF_MEMBER = 1.003

Affinities = Callable[[Ints], Floats]
"""Computes a new matrix of some users' affinities for every item, on a common scale."""


class Mixture(NamedTuple):
    """Which variant of each member is used, with what weight, and the blend with popularity."""

    variants: dict[str, int]
    weights: dict[str, float]
    blend: Blend


Step = Callable[[Mixture], list[Mixture]]
"""Lists the mixtures that differ from one in a single setting."""


class MixtureSearch(NamedTuple):
    """The validation users' shortlists. Each array has a row for each user's items."""

    items: Ints
    affinities: dict[tuple[str, int], Floats]
    """The affinities by each variant of each member."""
    is_seen: Array
    gains: Floats
    """For a relevant item, 1 divided by the user's best possible DCG, and otherwise 0."""

    @classmethod
    def of(
        cls,
        members: Mapping[str, Sequence[Affinities]],
        blends: Sequence[Blend],
        truth: GroundTruth,
        seen: Sparse,
    ) -> Self:
        """Shortlist items for each user of `truth`, by every member and each of `blends`."""
        models = {(name, at): one for name in members for at, one in enumerate(members[name])}
        count = seen.shape[1]
        popularity = np.max([blend.terms().prior for blend in blends], axis=0)
        trend = replace(blends[0], weight=1.0).terms().gain

        def shortlist(rows: slice) -> list[Array]:
            users = truth.users[rows]
            affinities = [model(users) for model in models.values()]
            is_seen = np.zeros((len(users), count), bool)
            is_seen[seen[users].tocoo().coords] = not truth.is_training
            scores = [np.tile(popularity, (len(users), 1)), *(one * trend for one in affinities)]
            # An item's merit is its best rank in any list, and then its popularity.
            merit = scores[0] - np.float32(_SHORTLIST + 1)
            for one in scores:
                one[is_seen] = -np.inf
                best = top_k_rows(one, _SHORTLIST // 2)
                user, rank = np.nonzero(best >= 0)
                found = user, best[user, rank]
                merit[found] = np.maximum(merit[found], -rank)
            items = top_k_rows(merit, _SHORTLIST)
            relevant = truth.relevant[rows][:, :count].toarray() != 0
            parts = is_seen, relevant, *affinities
            return [items, *(np.take_along_axis(part, items, axis=1) for part in parts)]

        found = parallel_map(shortlist, chunks(len(truth.users), max(1, _CELLS_PER_CHUNK // count)))
        items, is_seen, relevant, *affinities = map(np.concatenate, zip(*found, strict=True))
        ideal = _DISCOUNTS.cumsum()[np.minimum(np.diff(truth.relevant.indptr), _LIST_LENGTH) - 1]
        gains = (relevant / ideal[:, None])[useful := relevant.any(axis=1)]
        by_model = {key: one[useful] for key, one in zip(models, affinities, strict=True)}
        return cls(items[useful], by_model, is_seen[useful], gains)

    def best(self, start: Mixture, steps: Sequence[Step]) -> Mixture:
        """Improve a mixture by taking the best option of each step in turn."""
        best, best_gain = start, self._total_ndcg(start)
        for _ in range(_MAX_ROUNDS):
            before = best_gain
            for step in steps:
                options = step(best)
                gains = parallel_map(self._total_ndcg, options)
                if max(gains) > best_gain * _MIN_GAIN:
                    best, best_gain = options[int(np.argmax(gains))], max(gains)
            if best_gain == before:
                break
        return best

    def pruned(self, mixture: Mixture) -> Mixture:
        """Give no weight to members that add next to nothing, since each costs time to serve."""
        enough = self._total_ndcg(mixture) / _MIN_GAIN_OF_MEMBER
        for name in sorted(mixture.weights, key=mixture.weights.__getitem__):
            without = mixture._replace(weights=mixture.weights | {name: 0.0})
            if any(without.weights.values()) and self._total_ndcg(without) > enough:
                mixture = without
        return mixture

    def _total_ndcg(self, mixture: Mixture) -> float:
        gain, prior = mixture.blend.terms()
        scores = np.zeros(self.items.shape, np.float32)
        for name, weight in mixture.weights.items():
            scores += np.float32(weight) * self.affinities[name, mixture.variants[name]]
        scores = scores * gain[self.items] + prior[self.items]
        scores[self.is_seen] = -np.inf
        best = top_k_rows(scores, _LIST_LENGTH)
        gains = np.take_along_axis(self.gains, best, axis=1) * (best >= 0)
        return float(gains.sum(axis=0) @ _DISCOUNTS[: best.shape[1]])
