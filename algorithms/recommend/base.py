"""What all recommenders share: who has seen what, the blend with popularity, and measuring."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Algorithm, Progress, silent, stage
from algorithms.errors import DamagedModelError, FitError
from algorithms.numerics.top_k import top_k
from algorithms.parallel import chunks, single_threaded_blas
from algorithms.parameters import param
from algorithms.recommend import blend
from algorithms.recommend.blend import Blend, Judge, Likings, Terms
from algorithms.recommend.events import NO_HISTORY, Events, History, RatingScale
from algorithms.recommend.held_out import HeldOut
from algorithms.stored import learned

# With fewer validation users than this, the best of many blends is only the luckiest.
_MIN_JUDGES = 30
_UNIT_SAMPLE = 32


class Ranked(NamedTuple):
    """Items and their scores, best first."""

    items: Ints
    scores: Floats


NOTHING = Ranked(NO_HISTORY.items, np.empty(0, np.float32))


class Recommender(Algorithm, tag="recommender"):
    """A subclass turns a history into a taste, and a taste into an affinity for each item.

    A user is a number, or the `History` of someone whom the fit never saw.
    """

    needs_ratings: ClassVar[bool] = False
    needs_attributes: ClassVar[bool] = False
    usual_blend: ClassVar[tuple[float, float]] = (4.0, 0.0)
    """The weight and the power when there are no validation events to choose them on."""

    personal_weight: float | None = param(
        None,
        "How much a user's own taste counts in a ranking, against popularity's 1. "
        "Default: chosen on validation events.",
        ge=0,
        le=1e6,
    )
    popularity_power: float | None = param(
        None,
        "At 1, taste only reorders popular items; at 0 it can lift any item. "
        "Default: chosen on validation events.",
        ge=0,
        le=2,
    )
    half_life: float | None = param(
        None,
        "The age at which an event counts half towards popularity: in days for dates, otherwise "
        "in the time column's unit. Default: chosen on validation events.",
        gt=0,
    )
    liked_from: float | None = param(
        None,
        "The lowest rating that means a user liked the item. Default: the middle of the scale, "
        "or anything above 0 if the ratings look like amounts such as play counts.",
        ge=-1e30,
        le=1e30,
    )

    scale_: RatingScale = learned()
    seen_: Matrix = learned()
    blend_: Blend = learned()

    def fit(
        self,
        events: Events,
        *,
        validation: Events | None = None,
        attributes: Matrix | None = None,
        progress: Progress = silent,
    ) -> Self:
        """Learn from `events`. `attributes` has a row of numbers for each item."""
        self._begin_fit()
        name = type(self).__name__
        if not len(events):
            raise FitError("There are no events to learn from.")
        if self.needs_ratings and events.ratings is None:
            raise FitError(f"{name} needs ratings: for clicks or purchases, use ImplicitALS.")
        if self.needs_attributes and (attributes is None or attributes.shape[0] < events.shape[1]):
            raise FitError(f"{name} needs `attributes`, with a row for every item.")
        if attributes is not None:
            events = replace(events, shape=(events.shape[0], attributes.shape[0]))
        self.scale_ = RatingScale.of(events, self.liked_from)
        self.seen_ = events.matrix(summed=self.scale_.holds_amounts)
        with single_threaded_blas:
            self._fit(validation, attributes, stage(progress, 0, 0.9))
            self.blend_ = self._choose_blend(self._likings(events), validation)
        progress(1.0)
        return self

    def recommend(
        self,
        user: int | History,
        n: int = 10,
        allowed: Array | None = None,
        *,
        include_seen: bool = False,
    ) -> Ranked:
        """At most `n` of the items under the mask `allowed`; with no history, popular ones."""
        history = self.history(user)
        allowed = np.ones(self.item_count, bool) if allowed is None else allowed.copy()
        if not include_seen:
            allowed[history.items] = False
        if not len(history.items):
            return self.popular(n, allowed)
        taste = self._taste(history) if isinstance(user, History) else self._taste_of(user)
        return self._rank(taste, n, allowed)

    def popular(self, n: int, allowed: Array) -> Ranked:
        """The items that most users liked, lately if events have times."""
        return ranked(self._popularity, n, allowed)

    def similar(self, item: int, n: int = 10, allowed: Array | None = None) -> Ranked:
        """The items most like `item`, with a likeness of at most 1."""
        allowed = np.ones(self.item_count, bool) if allowed is None else allowed.copy()
        allowed[item] = False
        return self._similar(item, n, allowed)

    def predict(self, users: Any, items: Any) -> Floats:
        """Each pair's rating if `predicts_ratings`, or else its affinity; -1 is anyone unknown."""
        users, items = np.asarray(users), np.asarray(items)
        values, order = np.empty(len(users)), users.argsort()
        for rows in np.split(order, np.flatnonzero(np.diff(users[order])) + 1):
            if len(rows):
                values[rows] = self.predict_from(self.history(users[rows[0]]), items[rows])
        return values

    def predict_from(self, history: History, items: Ints) -> Floats:
        """`predict` for the user with this history."""
        raise NotImplementedError

    @property
    def predicts_ratings(self) -> bool:
        return False

    @property
    def item_count(self) -> int:
        return len(self.blend_.counts)

    def history(self, user: int | History) -> History:
        """What is known of a user."""
        return user if isinstance(user, History) else History.of(self.seen_, user)

    def with_items(self, item_count: int, attributes: Matrix | None = None) -> Self:
        """A copy that can also rank new items, numbered after the fitted ones."""
        grown = object.__new__(type(self))
        vars(grown).update({item.name: getattr(self, item.name) for item in fields(self)})
        grown.blend_ = self.blend_.grown(item_count)
        return grown

    def summary(self) -> dict[str, Any]:
        """What was learned, as JSON values."""
        chosen = self._chosen() | {"liked_from": self.scale_.liked_from}
        return {"predicts": "rating" if self.predicts_ratings else "score", **chosen}

    def clone_for_refit(self) -> Self:
        return self.clone(**self._chosen())

    def verify(self) -> None:
        _check_sparse(self.seen_, self.item_count)
        if self.blend_.recent.shape != self.blend_.counts.shape:
            raise DamagedModelError("Its popularity counts disagree in size.")

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        """Learn from `seen_`."""
        raise NotImplementedError

    def _taste(self, history: History) -> Any:
        raise NotImplementedError

    def _taste_of(self, user: int) -> Any:
        return self._taste(self.history(user))

    def _affinities(self, users: Ints) -> Floats:
        """A new float32 matrix of fitted users by fitted items."""
        raise NotImplementedError

    def _rank(self, taste: Any, n: int, allowed: Array) -> Ranked:
        raise NotImplementedError

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        raise NotImplementedError

    def _chosen(self) -> dict[str, Any]:
        """The parameters that the fit chose."""
        weight, power, half_life = self.blend_.weight, self.blend_.power, self.blend_.half_life
        return {"personal_weight": weight, "popularity_power": power, "half_life": half_life}

    def _unrated(self, item_count: int) -> Array | None:
        """The items with no events, if their attributes give them an affinity all the same."""
        if not self.needs_attributes:
            return None
        unrated: Array = np.bincount(self.seen_.indices, minlength=item_count) == 0
        return unrated

    @cached_property
    def _terms(self) -> Terms:
        return self.blend_.terms(self._unrated(self.item_count))

    @cached_property
    def _popularity(self) -> Floats:
        return self.blend_.terms().prior

    def _likings(self, events: Events) -> Likings:
        liked = self.scale_.liked(self.seen_.data)
        times = None
        if events.times is not None:
            times = replace(events, ratings=events.times).matrix(summed=False).data[liked]
        return Likings.of(self.seen_.indices[liked], times, events.shape[1])

    def _choose_blend(self, likings: Likings, validation: Events | None) -> Blend:
        """Choose the half-life by popularity alone, then the weight and the power."""
        held_out = self._judges(validation)

        def options(given: float | None, usual: float, others: Iterable[float]) -> list[float]:
            if given is not None:
                return [given]
            return list(dict.fromkeys([usual, *others])) if held_out else [usual]

        span, counts = likings.span, likings.counts()
        shares = (share * span for share in blend.HALF_LIVES)
        lives = options(self.half_life, blend.USUAL_HALF_LIFE * span, shares) if span else []
        weights = options(self.personal_weight, self.usual_blend[0], blend.WEIGHTS)
        powers = options(self.popularity_power, self.usual_blend[1], blend.POWERS)
        timeless = Blend(unit=self._unit(), counts=counts, recent=counts)
        faded = [replace(timeless, half_life=life, recent=likings.counts(life)) for life in lives]
        popular = faded or [timeless]
        if not held_out:
            return replace(popular[0], weight=weights[0], power=powers[0])
        users = held_out.users
        judge = Judge(self.seen_[users], held_out.relevant, self._unrated(len(counts)))
        best = judge.best(popular, lambda rows: np.zeros((len(users[rows]), len(counts)), "f4"))
        blends = [replace(best, weight=w, power=p) for w, p in product(weights, powers)]
        return judge.best(blends, lambda rows: self._affinities(users[rows]))

    def _judges(self, validation: Events | None) -> HeldOut | None:
        """The validation users who have a history, if they are enough to choose by."""
        if not validation:
            return None
        held_out = HeldOut.of(validation, self.seen_, self.scale_).with_history(self.seen_)
        return held_out if len(held_out.users) >= _MIN_JUDGES else None

    def _unit(self) -> float:
        active = np.flatnonzero(np.diff(self.seen_.indptr))
        sample = active[:: -(-len(active) // _UNIT_SAMPLE)]
        parts = (self._affinities(sample[rows]) for rows in chunks(len(sample), 8))
        unit = float(np.concatenate([np.abs(part).max(axis=1) for part in parts]).mean())
        if not np.isfinite(unit):
            raise FitError("The fit is not finite: raise l2.")
        # Affinities that the penalty has crushed to nothing must not be blown up again.
        return max(unit, 1e-3)


def ranked(scores: Floats, n: int, allowed: Array) -> Ranked:
    """The best `n` allowed items by float32 `scores`."""
    items = top_k(np.where(allowed, scores, np.float32(-np.inf)), n)
    return Ranked(items, scores[items])


def rows_of(array: Floats, positions: Ints, otherwise: Any) -> Floats:
    """`array[positions]`, with `otherwise` for the positions outside it."""
    rows: Floats = array.take(positions, axis=0, mode="clip")
    rows[(positions < 0) | (positions >= len(array))] = otherwise
    return rows


def _check_sparse(matrix: Matrix, item_count: int) -> None:
    """Refuse a loaded matrix whose entries lie outside it, or outside the items."""
    starts, columns = matrix.indptr, matrix.indices
    inside = not len(columns) or 0 <= columns.min() <= columns.max() < matrix.shape[1]
    if not inside or matrix.shape[1] > item_count or (np.diff(starts) < 0).any():
        raise DamagedModelError("It refers to items that it does not have.")
