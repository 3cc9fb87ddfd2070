"""The users on whom rankings are measured, and the items that are relevant to each."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Ints, Sparse
from algorithms.recommend.events import Events, RatingScale

# Users are sampled so that measuring computes about this many scores, within the bounds below.
_MAX_SCORES = 50_000_000
_MIN_USERS, _MAX_USERS = 500, 10_000


class GroundTruth(NamedTuple):
    """Some users, each with a sparse row of the held-out items that they liked."""

    users: Ints
    relevant: Sparse
    is_training: bool
    """Whether the fit saw all these events, so that rankings must include seen items."""

    @classmethod
    def of(cls, events: Events, seen: Sparse, scale: RatingScale) -> Self:
        """Collect the liked items of `events`, which are numbered like the fitted matrix `seen`."""
        events = replace(events, shape=tuple(np.maximum(events.shape, seen.shape).tolist()))
        is_new = ~events.among(seen)
        is_training = not is_new.any()
        # A pair is judged by all its events, so that a purchase which was returned is no like.
        relevant = events.take(is_new | is_training).matrix(summed=scale.is_implicit)
        relevant.data = scale.liked(relevant.data).astype(np.float64)
        relevant.eliminate_zeros()
        users = np.flatnonzero(np.diff(relevant.indptr))
        max_users = min(max(_MAX_SCORES // seen.shape[1], _MIN_USERS), _MAX_USERS)
        if len(users) > max_users:
            users = np.sort(np.random.default_rng(0).choice(users, max_users, replace=False))
        return cls(users, relevant[users], is_training)

    def with_history(self, seen: Sparse) -> Self:
        """Keep only the users who have events in `seen`."""
        kept = np.flatnonzero(np.isin(self.users, np.flatnonzero(np.diff(seen.indptr))))
        return self._replace(users=self.users[kept], relevant=self.relevant[kept])
