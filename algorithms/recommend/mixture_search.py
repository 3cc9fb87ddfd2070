"""Chooses the members, weights and blend of `Hybrid` by their NDCG on held-out events.

Each user's ranking is limited to a shortlist: the items that any model, or popularity, ranks
highest for them. Every affinity is then computed once, and a mixture takes milliseconds to judge,
so that the search can change one setting at a time until no change helps.

The best of many mixtures on a few thousand events is mostly the luckiest, and does worse on new
events than good defaults do. So a change is taken only if its gain is clearly more than chance.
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
_LIST_LENGTH = 20
_DISCOUNTS = 1 / np.log2(np.arange(_LIST_LENGTH) + 2)
_CELLS_PER_CHUNK = 1 << 19
_MAX_ROUNDS = 3
# A change must raise the mean NDCG by more than this many standard errors.
_STANDARD_ERRORS = 2
# A member is dropped if its gain, plus one standard error, is under this share of the NDCG.
_NEGLIGIBLE_SHARE = 0.005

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
        best, best_ndcg = start, self._ndcg(start)
        for _ in range(_MAX_ROUNDS):
            before = best
            for step in steps:
                options = step(best)
                ndcgs = np.array(parallel_map(self._ndcg, options))
                gains = ndcgs - best_ndcg
                errors = np.linalg.norm(gains, axis=1)
                sure_gains = gains.sum(axis=1) - _STANDARD_ERRORS * errors
                if sure_gains[at := int(sure_gains.argmax())] > 0:
                    best, best_ndcg = options[at], ndcgs[at]
            if best is before:
                break
        return best

    def pruned(self, mixture: Mixture) -> Mixture:
        """Give no weight to members that add next to nothing, since each costs time to serve."""
        ndcg = self._ndcg(mixture)
        for name in sorted(mixture.weights, key=mixture.weights.__getitem__):
            others = mixture.weights | {name: 0.0}
            if not any(others.values()):
                continue
            # The others take over its weight, so that popularity counts for no more than before.
            factor = sum(mixture.weights.values()) / sum(others.values())
            without = mixture._replace(weights={key: others[key] * factor for key in others})
            losses = ndcg - self._ndcg(without)
            if losses.sum() + np.linalg.norm(losses) < _NEGLIGIBLE_SHARE * ndcg.sum():
                mixture = without
        return mixture

    def total_ndcg(self, mixture: Mixture) -> float:
        return float(self._ndcg(mixture).sum())

    def _ndcg(self, mixture: Mixture) -> Floats:
        """Compute each user's NDCG."""
        gain, prior = mixture.blend.terms()
        scores = np.zeros(self.items.shape, np.float32)
        for name, weight in mixture.weights.items():
            scores += np.float32(weight) * self.affinities[name, mixture.variants[name]]
        scores = scores * gain[self.items] + prior[self.items]
        scores[self.is_seen] = -np.inf
        best = top_k_rows(scores, _LIST_LENGTH)
        gains = np.take_along_axis(self.gains, best, axis=1) * (best >= 0)
        return np.asarray(gains @ _DISCOUNTS[: best.shape[1]])
