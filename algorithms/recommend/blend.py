"""The blend of a user's own affinities with what everyone has liked lately.

    score = popularity + weight × affinity × trend × (all-time popularity)^power

Popularity counts the users who liked an item, and each of them counts half as much after one
half-life. An affinity is learned from events of all ages alike, so it is brought up to date by the
trend, which is recent popularity divided by all-time popularity. The power helps affinities that
say whether a user would like an item, but not whether they would try it.

Likes that arrive after the fit add to popularity. The affinities know nothing of them, so to the
extent that an item's likes are new, it gets the personal score of an average item as popular.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Sparse
from algorithms.compiled import kernel
from algorithms.metrics.recommendations import ndcg
from algorithms.numerics.top_k import select_top
from algorithms.parallel import chunks, parallel_map
from algorithms.stored import Stored

LIST_LENGTH = 10
WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0)
POWERS = (-0.3, -0.15, 0.0, 0.5, 1.0)
# Half-lives are shares of the time that the events span. The longest only breaks ties.
HALF_LIVES = (16.0, 1 / 2, 1 / 4, 1 / 6, 1 / 10, 1 / 16, 1 / 32, 1 / 64, 1 / 128)
DEFAULT_HALF_LIFE = 1 / 8
# An event is at most this many times as old as the events after it would make it at their usual
# rate. Otherwise a handful of events after a quiet spell would outweigh all that came before.
_MAX_AGEING = 4
_SAMPLED_TIMES = 20_000
_CELLS_PER_CHUNK = 1 << 19


class ScoreTerms(NamedTuple):
    """The two numbers for each item that make its score: affinity × gain + prior."""

    gain: Floats
    prior: Floats


class Positives(NamedTuple):
    """The item and the age of each positive event, in which a user liked an item."""

    items: Ints
    ages: Floats | None
    item_count: int

    @classmethod
    def of(cls, items: Ints, times: Floats | None, item_count: int) -> Self:
        if times is None or not len(times):
            return cls(items, None, item_count)
        # Quantiles are used so that a few mistyped dates move neither the present nor the span.
        first = np.quantile(times, 0.002, method="higher")
        now = np.quantile(times, 0.998, method="lower")
        if now <= first:
            return cls(items, None, item_count)
        times = times.clip(first, now)
        sample = np.sort(times[:: len(times) // _SAMPLED_TIMES + 1])
        share_later = 1 - sample.searchsorted(times, "right") / len(sample)
        ages = np.minimum(now - times, _MAX_AGEING * share_later * (now - first))
        return cls(items, ages, item_count)

    @property
    def span(self) -> float:
        return 0.0 if self.ages is None else float(self.ages.max())

    def counts(self, half_life: float | None = None) -> Floats:
        """Count each item's positive events. A half-life reweights them, but keeps their total."""
        weights = self.weights(half_life)
        return np.bincount(self.items, weights, self.item_count).astype(np.float32)

    def weights(self, half_life: float | None) -> Floats | None:
        """Return each event's weight, with a mean of 1, or None if all count alike."""
        if self.ages is None or not half_life:
            return None
        weights: Floats = np.exp2(-np.minimum(self.ages / half_life, 100))
        weights /= weights.mean()
        return weights


class Blend(Stored, tag="blend"):
    """The settings of the score's formula, and each item's all-time and recent popularity."""

    weight: float = 0.0
    power: float = 0.0
    half_life: float | None = None
    affinity_scale: float
    """The size of a typical user's strongest affinity, by which affinities are divided."""
    counts: Floats
    recent_counts: Floats
    new_like_weight: float = 0.0
    """What a like after the fit adds to `recent_counts`. At 0, such likes are not counted."""
    personal_per_popularity: float = 0.0
    """The personal score that an average user gives an item, for each unit of its popularity."""

    def terms(self, unrated: Array | None = None) -> ScoreTerms:
        """Compute the score's terms. Items under the mask `unrated` get the median popularity."""
        counts, recent_counts = self.counts + np.float32(1), self.recent_counts + np.float32(1)
        if unrated is not None and not unrated.all():
            counts[unrated] = recent_counts[unrated] = np.median(counts[~unrated])
        gain = recent_counts / counts * (counts / counts.max()) ** np.float32(self.power)
        return ScoreTerms(
            gain * np.float32(self.weight / self.affinity_scale),
            recent_counts / recent_counts.max(),
        )

    def with_likes(self, likes: Floats) -> Self:
        """Return a copy that also counts these new likes of each item."""
        recent_counts = self.recent_counts + likes * np.float32(self.new_like_weight)
        return replace(self, counts=self.counts + likes, recent_counts=recent_counts)

    def with_items(self, item_count: int) -> Self:
        """Return a copy with more items, which nobody has liked yet."""
        padding = (0, item_count - len(self.counts))
        return replace(
            self,
            counts=np.pad(self.counts, padding),
            recent_counts=np.pad(self.recent_counts, padding),
        )


class BlendSearch(NamedTuple):
    """Compares blends by their NDCG on some users' held-out events."""

    seen: Sparse
    """The users' training events, whose items are left out of their rankings."""
    relevant: Sparse
    """The held-out items that each of the users liked."""
    unrated: Array | None

    def best(self, blends: Sequence[Blend], affinities: Callable[[slice], Floats]) -> Blend:
        """Return the best blend, or the first of equals.

        `affinities` computes a new matrix of users by items for a slice of the users.
        """
        if len(blends) == 1:
            return blends[0]
        terms = [blend.terms(self.unrated) for blend in blends]
        users, items = self.seen.shape[0], len(blends[0].counts)
        ranked = np.full((len(blends), users, LIST_LENGTH), -1, np.int32)

        def rank(rows: slice) -> None:
            matrix = affinities(rows)
            matrix[self.seen[rows].tocoo().coords] = np.nan
            for blend_terms, lists in zip(terms, ranked, strict=True):
                _rank_users(matrix, blend_terms, lists[rows])

        parallel_map(rank, chunks(users, max(8, _CELLS_PER_CHUNK // items)))
        return blends[int(np.argmax([ndcg(lists, self.relevant).mean() for lists in ranked]))]


@kernel
def _rank_users(affinities: Floats, terms: ScoreTerms, best: Ints) -> None:
    """Fill a row of `best` with the top items for each row of `affinities`, skipping NaN."""
    gain, prior = terms
    scores = np.empty(len(gain), np.float32)
    for row in range(len(affinities)):
        for item in range(len(scores)):
            scores[item] = affinities[row, item] * gain[item] + prior[item]
        select_top(scores, best[row])
