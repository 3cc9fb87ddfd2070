"""The users on whom rankings are measured, and the items that each should be shown."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Ints, Matrix
from algorithms.recommend.events import Events, RatingScale

# Users are sampled down to this many scores in all, but never below the fewest.
_MAX_SCORES = 50_000_000
_MIN_USERS, _MAX_USERS = 500, 10_000


class HeldOut(NamedTuple):
    """Users, and for each a sparse row of the items that they liked."""

    users: Ints
    relevant: Matrix
    fitted: bool
    """Whether the fit saw all these events, so that a list must be allowed to hold seen items."""

    @classmethod
    def of(cls, events: Events, seen: Matrix, scale: RatingScale) -> Self:
        """From events whose numbers continue those of `seen`, the matrix that was fitted."""
        events = replace(events, shape=tuple(np.maximum(events.shape, seen.shape).tolist()))
        fresh = ~events.among(seen)
        fitted = not fresh.any()
        relevant = events.take(scale.liked(events.values) & (fresh | fitted)).matrix()
        users = np.flatnonzero(np.diff(relevant.indptr))
        most = min(max(_MAX_SCORES // seen.shape[1], _MIN_USERS), _MAX_USERS)
        if len(users) > most:
            users = np.sort(np.random.default_rng(0).choice(users, most, replace=False))
        return cls(users, relevant[users], fitted)

    def with_history(self, seen: Matrix) -> Self:
        """Only the users who have events in `seen`."""
        kept = np.flatnonzero(np.isin(self.users, np.flatnonzero(np.diff(seen.indptr))))
        return self._replace(users=self.users[kept], relevant=self.relevant[kept])
