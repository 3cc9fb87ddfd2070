"""The events that recommenders learn from, and how a rating is read as a like or a dislike."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Array, Floats, Ints, Sparse
from algorithms.errors import FitError
from algorithms.stored import Stored

LARGEST_RATING = 1e30
# More than this share of explicit ratings reach the middle of their scale. Far fewer amounts do.
_MIN_SHARE_ABOVE_MIDDLE = 0.15
# Counts that are mostly 1 seldom reach their highest value. Stars that are mostly 1 often do.
_MAX_SHARE_AT_TOP = 0.25
# Up to this share of amounts may be negative, as returns and refunds are.
_MAX_SHARE_OF_RETURNS = 0.1
# A value that occurs once is off the scale if the value next to it occurs this often.
_MIN_COUNT_BESIDE_STRAY = 10

RatingType = Literal["auto", "explicit", "implicit"]


class History(NamedTuple):
    """One user's distinct items, as int32 numbers, each with its rating or its summed amount.

    A recommender that uses their order takes the last item for the latest.
    """

    items: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: Sparse, user: int, order: Ints | None = None) -> "History":
        """Return a user's row of `Events.matrix`, sorted by `Events.order` if that is given."""
        if not 0 <= user < len(matrix.indptr) - 1:
            return NO_HISTORY
        start, stop = matrix.indptr[user : user + 2].tolist()
        entries = slice(start, stop) if order is None else order[start:stop]
        return cls(matrix.indices[entries], matrix.data[entries])

    def within(self, item_count: int) -> "History":
        """Return a copy without the items that are numbered `item_count` or more."""
        known = self.items < item_count
        return History(self.items[known], self.values[known])


NO_HISTORY = History(np.empty(0, np.int32), np.empty(0))


@dataclass(frozen=True, eq=False)
class Events:
    """Interactions of users with items, as parallel arrays with one entry for each event."""

    users: Ints
    items: Ints
    ratings: Floats | None
    times: Floats | None
    shape: tuple[int, int]
    """How many users and items there are, those without events included."""

    @classmethod
    def of(
        cls,
        users: Any,
        items: Any,
        ratings: Any = None,
        times: Any = None,
        shape: tuple[int, int] = (0, 0),
    ) -> Self:
        """Check the arguments, and make events of them.

        Args:
            users: Each event's user, numbered from 0.
            items: Each event's item, numbered from 0.
            ratings: Each event's rating or amount. Without them, every event counts as 1.
            times: Each event's time, as a number in any unit.
            shape: The numbers of users and of items, if some at the end have no events.
        """
        users, items = _codes(users, "users"), _codes(items, "items")
        ratings, times = _numbers(ratings, "ratings"), _numbers(times, "times")
        if any(part is not None and part.shape != users.shape for part in (items, ratings, times)):
            raise FitError("Users, items, ratings and times need one entry for each event.")
        if ratings is not None and np.abs(ratings).max(initial=0) > LARGEST_RATING:
            raise FitError(f"A rating is beyond ±{LARGEST_RATING:g}: check the rating column.")
        last_user, last_item = int(users.max(initial=-1)), int(items.max(initial=-1))
        shape = max(shape[0], last_user + 1), max(shape[1], last_item + 1)
        return cls(users, items, ratings, times, shape)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def values(self) -> Floats:
        """Each event's rating, or 1 if there are no ratings."""
        return np.ones(len(self)) if self.ratings is None else self.ratings

    def take(self, rows: Array) -> Self:
        """Return the events at these positions, or under this mask."""
        ratings = None if self.ratings is None else self.ratings[rows]
        times = None if self.times is None else self.times[rows]
        users, items = self.users[rows], self.items[rows]
        return replace(self, users=users, items=items, ratings=ratings, times=times)

    def among(self, matrix: Sparse) -> Array:
        """Return a mask of the events whose pair of user and item `matrix` stores, even as 0."""
        found: Array = (self.users < matrix.shape[0]) & (self.items < matrix.shape[1])
        if found.any():
            parts = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
            found[found] = sparse.csr_array(parts, matrix.shape)[
                self.users[found], self.items[found]
            ]
        return found

    def matrix(self, *, summed: bool = True) -> Sparse:
        """Make a sparse matrix of users by items.

        A pair that occurs more than once holds the sum of its values if `summed`, and otherwise its
        latest value.
        """
        matrix = sparse.csr_array((self.values, (self.users, self.items)), shape=self.shape)
        if summed or matrix.nnz == len(self):
            return matrix
        order = np.arange(len(self)) if self.times is None else self.times.argsort(kind="stable")
        latest_first = order[::-1]
        pairs = self.users.astype(np.int64) * self.shape[1] + self.items
        firsts = np.unique(pairs[latest_first], return_index=True)[1]
        return self.take(latest_first[firsts]).matrix()

    def order(self) -> Ints:
        """Return the positions of `matrix`'s entries, by user and then from oldest to latest.

        A repeated pair takes the place of its latest event. Equal times keep the order of the rows.
        """
        rows = np.arange(len(self), dtype=np.float64)
        events = self if self.times is None else self.take(self.times.argsort(kind="stable"))
        places = replace(events, ratings=rows, times=None).matrix(summed=False).tocoo()
        return np.lexsort((places.data, places.row)).astype(np.int32)


class RatingScale(Stored, tag="rating_scale"):
    """Says what a rating means: the range of the ratings, and which of them are likes.

    Explicit ratings, such as stars, run from dislike to like. Implicit ratings are amounts, such as
    plays or quantities, and any amount above 0 is a like.
    """

    low: float
    high: float
    liked_from: float | None
    """The lowest explicit rating that is a like, or None if the ratings are implicit."""
    median_amount: float
    """The median of the ratings that are above 0."""

    @classmethod
    def of(
        cls, events: Events, rating_type: RatingType = "auto", liked_from: float | None = None
    ) -> Self:
        """Find the scale of the events' ratings. Giving `liked_from` makes them explicit."""
        if (ratings := events.ratings) is None:
            return cls(low=1.0, high=1.0, liked_from=None, median_amount=1.0)
        if rating_type == "auto" and liked_from is None and look_like_amounts(ratings):
            rating_type = "implicit"
        if rating_type == "implicit":
            low, high = float(ratings.min()), float(ratings.max())
        else:
            low, high = _range_without_outliers(ratings)
            liked_from = (low + high) / 2 if liked_from is None else liked_from
        median_amount = float(np.median(ratings[ratings > 0])) if high > 0 else 1.0
        return cls(low=low, high=high, liked_from=liked_from, median_amount=median_amount)

    @property
    def is_implicit(self) -> bool:
        return self.liked_from is None

    def liked(self, values: Floats) -> Array:
        return values > 0 if self.liked_from is None else values >= self.liked_from

    def clipped(self, ratings: Floats) -> Floats:
        """Clip ratings to the range of the scale."""
        nearest: Floats = np.minimum(np.maximum(ratings, self.low), self.high)
        return nearest

    def strengths(self, values: Floats) -> Floats:
        """Return how strongly each value shows a like: typically 1, and negative for a dislike."""
        if self.liked_from is None:
            return np.log2(1 + np.clip(values / self.median_amount, 0, 1e6)).astype(np.float32)
        half_range = max(self.high - self.liked_from, self.liked_from - self.low) or 1.0
        relative = np.clip((values - self.liked_from) / half_range, -1, 1)
        strengths: Floats = np.where(relative >= 0, relative + 0.5, relative).astype(np.float32)
        return strengths

    def extended(self, history: History, items: Any, values: Any) -> History:
        """Return `history` after more events. Amounts add up, and the latest rating counts."""
        merged = dict(zip(history.items.tolist(), history.values.tolist(), strict=True))
        for item, value in zip(items, values, strict=True):
            value = self.default_value if value is None else value
            earlier = merged.pop(item, 0.0)  # A repeated item becomes the latest.
            merged[item] = earlier + value if self.is_implicit else value
        return History(np.fromiter(merged, np.int32), np.fromiter(merged.values(), np.float64))

    @property
    def default_value(self) -> float:
        """The value of an event that has no rating, which counts as a clear like."""
        return self.median_amount if self.liked_from is None else max(self.high, self.liked_from)


def look_like_amounts(ratings: Floats) -> bool:
    """Tell whether ratings are mostly small with a long tail, as quantities and prices are."""
    is_negative = ratings < 0
    if is_negative.mean() > _MAX_SHARE_OF_RETURNS:
        return False
    amounts = ratings[~is_negative]
    low, high = _range_without_outliers(amounts)
    are_small_counts = (
        low == 1 and np.mean(amounts == 1) > 0.5 and np.mean(amounts >= high) < _MAX_SHARE_AT_TOP
    )
    return bool(are_small_counts or np.mean(amounts >= (low + high) / 2) <= _MIN_SHARE_ABOVE_MIDDLE)


def _range_without_outliers(ratings: Floats) -> tuple[float, float]:
    """Return the ends of the scale, ignoring a few 55s or a single -1 or 7 among five stars."""
    low, high = np.quantile(ratings, [0.01, 0.99], method="nearest")
    if high > low:
        ratings = ratings[(ratings >= 2 * low - high) & (ratings <= 2 * high - low)]
    values, counts = np.unique(ratings, return_counts=True)
    for end, inner in ((0, 1), (-1, -2)):
        if len(values) > 2 and counts[end] == 1 and counts[inner] >= _MIN_COUNT_BESIDE_STRAY:
            values, counts = np.delete(values, end), np.delete(counts, end)
    return float(values[0]), float(values[-1])


def _codes(values: Any, name: str) -> Ints:
    codes = np.asarray(values)
    whole = codes.dtype.kind in "iu" or not codes.size
    if codes.ndim != 1 or not whole or codes.min(initial=0) < 0 or codes.max(initial=0) >= 2**31:
        raise FitError(f"Number the {name} from 0, as np.unique(…, return_inverse=True) does.")
    return np.ascontiguousarray(codes, np.int32)


def _numbers(values: Any, name: str) -> Floats | None:
    if values is None:
        return None
    numbers = np.ascontiguousarray(values, np.float64)
    if not np.isfinite(numbers).all():
        raise FitError(f"The {name} hold NaN or infinity: leave those events out.")
    return numbers
