"""Holds events out within each user, because a user who was never seen says nothing of a model."""

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.recommend.events import Events
from service.tasks.request import SplitRule
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split

MIN_EVENTS = 5
"""Users with fewer different items than this are only learned from."""


def split_events(
    events: Events, rule: SplitRule, held_out: float, seed: int, given: Ints | None
) -> Split:
    """Hold out each user's latest events, or random ones. Repeats of a pair stay together.

    Where a split column has `given` the sides, only validation events are taken, if it has none.
    """
    validation, test = rule.shares(held_out)
    sides = np.full(len(events), TRAIN, np.int8) if given is None else given
    rows = np.flatnonzero(sides == TRAIN)
    later, totals = _later_items(events.take(rows), seed)
    if not (sides == VALIDATION).any():
        tested = _count(totals, test if given is None else 0)
        validated = np.minimum(tested + _count(totals, validation), totals - 1)
        sides[rows[later < validated]] = VALIDATION
        sides[rows[later < tested]] = TEST
    position: Floats | None = None
    # Otherwise there is none, since a model of fewer events a user says little about this one.
    if rule.folds:
        position = np.zeros(len(events))
        position[rows] = 1 - (later + 0.5) / totals
    return Split(sides, position, events.times is not None, reserves_test=given is not None)


def _count(totals: Ints, share: float) -> Array:
    """How many of each user's items a share holds out: at least one, and never all."""
    counts = np.clip(np.round(totals * share), 1, np.maximum(totals - 1, 1))
    return np.where((totals >= MIN_EVENTS) & (share > 0), counts, 0)


def _later_items(events: Events, seed: int) -> tuple[Ints, Ints]:
    """For each event, how many items its user met after its own, and how many in all."""
    order = np.random.default_rng(seed).permutation(len(events))
    if events.times is not None:
        order = order[events.times[order].argsort(kind="stable")]
    pairs = events.users.astype(np.int64) * events.shape[1] + events.items
    _, firsts, pair_of = np.unique(pairs[order], return_index=True, return_inverse=True)
    users = events.users[order[firsts]].astype(np.int64)
    if events.times is None:
        # A pair that often repeats would otherwise nearly always come early.
        firsts = np.random.default_rng(seed).permutation(len(firsts))
    totals = np.bincount(users)
    places = np.empty(len(users), np.int64)
    places[(users * len(events) + firsts).argsort()] = np.arange(len(users))
    later = np.empty(len(events), np.int64)
    later[order] = (totals.cumsum()[users] - 1 - places)[pair_of]
    return later, totals[events.users]
