"""What users did with items, and what a rating says about liking."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.errors import FitError
from algorithms.stored import Stored

LARGEST_RATING = 1e30
# On a rating scale more than this share reaches the middle; of play counts or prices, far less.
_SHARE_ABOVE_MIDDLE = 0.15


class History(NamedTuple):
    """One user's distinct items (int32), each with its rating or how often it occurred."""

    items: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: Matrix, user: int) -> "History":
        """A row of `Events.matrix`, without a copy; empty if there is no such row."""
        if not 0 <= user < len(matrix.indptr) - 1:
            return NO_HISTORY
        start, stop = matrix.indptr[user : user + 2].tolist()
        return cls(matrix.indices[start:stop], matrix.data[start:stop])

    def within(self, item_count: int) -> "History":
        """A copy without the items that are numbered `item_count` or more."""
        known = self.items < item_count
        return History(self.items[known], self.values[known])


NO_HISTORY = History(np.empty(0, np.int32), np.empty(0))


@dataclass(frozen=True, eq=False)
class Events:
    """One entry an event. Users and items are numbered from 0; times may be in any unit."""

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
        """Checked events. `shape` grows to hold every user and item."""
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
        """Each event's rating, or 1."""
        return np.ones(len(self)) if self.ratings is None else self.ratings

    def take(self, rows: Array) -> Self:
        """The events at these positions, or under this mask."""
        ratings = None if self.ratings is None else self.ratings[rows]
        times = None if self.times is None else self.times[rows]
        users, items = self.users[rows], self.items[rows]
        return replace(self, users=users, items=items, ratings=ratings, times=times)

    def among(self, matrix: Matrix) -> Array:
        """Whether `matrix` stores each event's pair, even as a 0."""
        found: Array = (self.users < matrix.shape[0]) & (self.items < matrix.shape[1])
        if found.any():
            parts = np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr
            found[found] = sparse.csr_array(parts, matrix.shape)[
                self.users[found], self.items[found]
            ]
        return found

    def matrix(self, *, summed: bool = True) -> Matrix:
        """Users by items. A repeated pair holds the sum of its values, or else the latest."""
        matrix = sparse.csr_array((self.values, (self.users, self.items)), shape=self.shape)
        if summed or matrix.nnz == len(self):
            return matrix
        order = np.arange(len(self)) if self.times is None else self.times.argsort(kind="stable")
        latest_first = order[::-1]
        pairs = self.users.astype(np.int64) * self.shape[1] + self.items
        firsts = np.unique(pairs[latest_first], return_index=True)[1]
        return self.take(latest_first[firsts]).matrix()


class RatingScale(Stored, tag="rating_scale"):
    """Tells verdicts, such as stars, from amounts, such as plays, where more is only more."""

    low: float
    high: float
    liked_from: float | None
    """The lowest rating that is a liking. None for amounts, where anything above 0 is."""
    usual: float
    """The median amount."""

    @classmethod
    def of(cls, events: Events, liked_from: float | None = None) -> Self:
        if (ratings := events.ratings) is None:
            return cls(low=1.0, high=1.0, liked_from=None, usual=1.0)
        low, high = _range_less_typos(ratings)
        middle = (low + high) / 2
        if liked_from is None:
            if low < 0 or high == 0 or np.mean(ratings >= middle) > _SHARE_ABOVE_MIDDLE:
                liked_from = middle
            else:
                low, high = float(ratings.min()), float(ratings.max())
        usual = float(np.median(ratings[ratings > 0])) if high > 0 else 1.0
        return cls(low=low, high=high, liked_from=liked_from, usual=usual)

    @property
    def holds_amounts(self) -> bool:
        return self.liked_from is None

    def liked(self, values: Floats) -> Array:
        return values > 0 if self.liked_from is None else values >= self.liked_from

    def clipped(self, ratings: Floats) -> Floats:
        """The nearest ratings on the scale."""
        nearest: Floats = np.minimum(np.maximum(ratings, self.low), self.high)
        return nearest

    def strengths(self, values: Floats) -> Floats:
        """How much each value speaks for its item, about 1 as a rule; below 0, against it."""
        if self.liked_from is None:
            return np.log2(1 + np.clip(values / self.usual, 0, 1e6)).astype(np.float32)
        reach = max(self.high - self.liked_from, self.liked_from - self.low) or 1.0
        leaning = np.clip((values - self.liked_from) / reach, -1, 1)
        strengths: Floats = np.where(leaning >= 0, leaning + 0.5, leaning).astype(np.float32)
        return strengths

    def extended(self, history: History, items: Any, values: Any) -> History:
        """`history` after more events: amounts add up, and a rating replaces an earlier one."""
        merged = dict(zip(history.items.tolist(), history.values.tolist(), strict=True))
        for item, value in zip(items, values, strict=True):
            value = self.hearty if value is None else value
            merged[item] = merged.get(item, 0.0) + value if self.holds_amounts else value
        return History(np.fromiter(merged, np.int32), np.fromiter(merged.values(), np.float64))

    @property
    def hearty(self) -> float:
        """The value of an event that states none: a clear liking."""
        return self.usual if self.liked_from is None else max(self.high, self.liked_from)


def _range_less_typos(ratings: Floats) -> tuple[float, float]:
    """The lowest and the highest rating, less any as far out as a 55 among five stars."""
    low, high = np.quantile(ratings, [0.01, 0.99], method="nearest")
    if high > low:
        ratings = ratings[(ratings >= 2 * low - high) & (ratings <= 2 * high - low)]
    return float(ratings.min()), float(ratings.max())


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
