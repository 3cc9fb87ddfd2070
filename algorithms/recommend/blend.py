"""How a user's taste and what everyone likes lately make one score.

    score = popularity + weight × affinity × trend × (all-time popularity)^power

Popularity counts the users who liked an item, each fading by half in a half-life. An affinity is
learned from all times alike, so trend, recent over all-time popularity, brings it up to date. The
power is for affinities that say whether a user would like an item, but not whether they would
try it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.metrics.recommendations import ndcg
from algorithms.parallel import chunks, parallel_map
from algorithms.recommend.ranking_kernels import best_blends
from algorithms.stored import Stored

LIST_LENGTH = 10
WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0)
POWERS = (0.0, 0.5, 1.0)
# As shares of the time that the events span. The longest only breaks ties.
HALF_LIVES = (16.0, 1 / 2, 1 / 4, 1 / 6, 1 / 10, 1 / 16, 1 / 32, 1 / 64, 1 / 128)
USUAL_HALF_LIFE = 1 / 8
_CELLS_PER_CHUNK = 1 << 19


class Terms(NamedTuple):
    """For each item, score = affinity × gain + prior."""

    gain: Floats
    prior: Floats


class Likings(NamedTuple):
    """The item and the age of each pair of a user and an item they liked."""

    items: Ints
    ages: Floats | None
    item_count: int

    @classmethod
    def of(cls, items: Ints, times: Floats | None, item_count: int) -> Self:
        if times is None or not len(times):
            return cls(items, None, item_count)
        # Quantiles, so that a few mistyped dates move neither the present nor the span.
        first = np.quantile(times, 0.002, method="higher")
        now = np.quantile(times, 0.998, method="lower")
        return cls(items, now - times.clip(first, now) if now > first else None, item_count)

    @property
    def span(self) -> float:
        return 0.0 if self.ages is None else float(self.ages.max())

    def counts(self, half_life: float | None = None) -> Floats:
        """Each item's likings, faded by age but keeping their total."""
        weights = None
        if self.ages is not None and half_life:
            weights = np.exp2(-np.minimum(self.ages / half_life, 100))
            weights /= weights.mean()
        return np.bincount(self.items, weights, self.item_count).astype(np.float32)


class Blend(Stored, tag="blend"):
    """The settings of the formula, and each item's counts."""

    weight: float = 0.0
    power: float = 0.0
    half_life: float | None = None
    unit: float
    """The usual size of a user's strongest affinity."""
    counts: Floats
    recent: Floats

    def terms(self, unrated: Array | None = None) -> Terms:
        """Items under the mask `unrated` have had no chance yet, and count as middling ones."""
        counts, recent = self.counts + np.float32(1), self.recent + np.float32(1)
        if unrated is not None and not unrated.all():
            counts[unrated] = recent[unrated] = np.median(counts[~unrated])
        gain = recent / counts * (counts / counts.max()) ** np.float32(self.power)
        return Terms(gain * np.float32(self.weight / self.unit), recent / recent.max())

    def grown(self, item_count: int) -> Self:
        """With more items, which nobody has liked yet."""
        more = (0, item_count - len(self.counts))
        return replace(self, counts=np.pad(self.counts, more), recent=np.pad(self.recent, more))


class Judge(NamedTuple):
    """Compares blends by the NDCG of some users' held-out events."""

    seen: Matrix
    relevant: Matrix
    unrated: Array | None

    def best(self, blends: Sequence[Blend], affinities: Callable[[slice], Floats]) -> Blend:
        """The first of the best. `affinities` makes a matrix for a range of the users."""
        if len(blends) == 1:
            return blends[0]
        terms = [blend.terms(self.unrated) for blend in blends]
        users, items = self.seen.shape[0], len(blends[0].counts)
        ranked = np.full((len(blends), users, LIST_LENGTH), -1, np.int32)

        def rank(rows: slice) -> None:
            matrix, scores = affinities(rows), np.empty(items, np.float32)
            matrix[self.seen[rows].tocoo().coords] = np.nan
            for (gain, prior), lists in zip(terms, ranked, strict=True):
                best_blends(matrix, gain, prior, scores, lists[rows])

        parallel_map(rank, chunks(users, max(8, _CELLS_PER_CHUNK // items)))
        return blends[int(np.argmax([ndcg(lists, self.relevant).mean() for lists in ranked]))]
