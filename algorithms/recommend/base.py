"""The base class of recommenders, which keeps users' histories and blends in popularity."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix, Sparse
from algorithms.base import Algorithm, Progress, silent, stage
from algorithms.errors import DamagedModelError, FitError, ParameterError
from algorithms.numerics.top_k import top_k
from algorithms.parallel import chunks, single_threaded_blas
from algorithms.parameters import param
from algorithms.recommend import blend
from algorithms.recommend.blend import Blend, BlendSearch, Positives, ScoreTerms
from algorithms.recommend.events import NO_HISTORY, Events, History, RatingScale, RatingType
from algorithms.recommend.ground_truth import GroundTruth
from algorithms.stored import learned

# With fewer validation users than this, the best of many blends would win only by chance.
_MIN_VALIDATION_USERS = 30
_SCALE_SAMPLE_USERS = 32


class Ranked(NamedTuple):
    """A ranking of items with their scores, best first."""

    items: Ints
    scores: Floats


EMPTY_RANKING = Ranked(NO_HISTORY.items, np.empty(0, np.float32))


class Recommender(Algorithm, tag="recommender"):
    """Ranks items for a user by a blend of the user's affinity for them and their popularity.

    A subclass turns a history of events into a profile, such as a vector of user factors, and a
    profile into an affinity for each item. Methods take a user as the number that the fit knew them
    by, or as the `History` of someone whom the fit never saw.
    """

    needs_ratings: ClassVar[bool] = False
    needs_attributes: ClassVar[bool] = False
    uses_attributes: ClassVar[bool] = False
    """Whether it learns from the items' attributes if there are any."""
    uses_order: ClassVar[bool] = False
    default_blend: ClassVar[tuple[float, float]] = (4.0, 0.0)
    """The `personal_weight` and `popularity_power` to use without enough validation users."""

    personal_weight: float | None = param(
        None,
        "The weight of the personal score in a ranking, where popularity has the weight 1. "
        "Default: chosen on validation events.",
        ge=0,
        le=1e6,
    )
    popularity_power: float | None = param(
        None,
        "At 1, the personal score only reorders popular items; at 0 it can lift any item; "
        "below 0 it favours rare ones. Default: chosen on validation events.",
        ge=-1,
        le=2,
    )
    half_life: float | None = param(
        None,
        "The age at which an event counts half towards popularity: in days for dates, otherwise "
        "in the time column's unit. Default: chosen on validation events.",
        gt=0,
    )
    rating_type: RatingType = param(
        "auto",
        "`explicit` ratings, such as stars, run from dislike to like. `implicit` ones are amounts, "
        "such as quantities or plays, which all count as liking. Default: told from the ratings.",
    )
    liked_from: float | None = param(
        None,
        "The lowest rating that means a user liked the item. Default: the middle of the scale, "
        "or anything above 0 if the ratings look like amounts such as play counts.",
        ge=-1e30,
        le=1e30,
    )

    scale_: RatingScale = learned()
    seen_: Sparse = learned()
    """A sparse matrix of users by items, with the rating or the amount of each pair."""
    order_: Ints | None = learned()
    """The entries of `seen_` in each user's time order, if the recommender `uses_order`."""
    blend_: Blend = learned()

    def check_params(self) -> None:
        if self.rating_type == "implicit" and self.liked_from is not None:
            raise ParameterError(
                "Implicit ratings are all likings: leave out `liked_from` or `rating_type`."
            )

    def fit(
        self,
        events: Events,
        *,
        validation: Events | None = None,
        attributes: Matrix | None = None,
        progress: Progress = silent,
    ) -> Self:
        """Learn from `events`.

        Args:
            events: The training events.
            validation: Held-out events, on which the parameters that were left out are chosen.
            attributes: A row of numbers for each item. Only some recommenders learn from it.
            progress: Called with the share of the fit that is done.
        """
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
        self.scale_ = RatingScale.of(events, self.rating_type, self.liked_from)
        self.seen_ = events.matrix(summed=self.scale_.is_implicit)
        self.order_ = events.order() if self.uses_order else None
        positives = self._positives(events)
        with single_threaded_blas:
            self._fit_with_blend(positives, validation, attributes, stage(progress, 0, 0.9))
            self._prepare_for_new_likes(positives)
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
        """Rank the best items for a user. One with no history gets the popular items.

        Args:
            user: A fitted user's number, or the history of any user.
            n: The most items to return.
            allowed: A mask of the items that may be returned. By default, all may be.
            include_seen: Whether items in the user's history may be returned.
        """
        history = self.history(user)
        allowed = np.ones(self.item_count, bool) if allowed is None else allowed.copy()
        if not include_seen:
            allowed[history.items] = False
        if not len(history.items):
            return self.popular(n, allowed)
        profile = self._fold_in(history) if isinstance(user, History) else self._profile_of(user)
        return self._rank(profile, n, allowed)

    def popular(self, n: int, allowed: Array) -> Ranked:
        """Rank items by how many users liked them, with more weight on recent events."""
        return top_items(self._popularity, n, allowed)

    def similar(self, item: int, n: int = 10, allowed: Array | None = None) -> Ranked:
        """Rank the other items by their cosine similarity to `item`."""
        allowed = np.ones(self.item_count, bool) if allowed is None else allowed.copy()
        allowed[item] = False
        return self._similar(item, n, allowed)

    def predict(self, users: Any, items: Any) -> Floats:
        """Predict each pair's rating if `predicts_ratings`, and otherwise its affinity.

        The number -1 stands for an unknown user or item.
        """
        users, items = np.asarray(users), np.asarray(items)
        values, order = np.empty(len(users)), users.argsort()
        for rows in np.split(order, np.flatnonzero(np.diff(users[order])) + 1):
            if len(rows):
                values[rows] = self.predict_from(self.history(users[rows[0]]), items[rows])
        return values

    def predict_from(self, history: History, items: Ints) -> Floats:
        """Do what `predict` does for one user, who has this history."""
        raise NotImplementedError

    @property
    def predicts_ratings(self) -> bool:
        return False

    @property
    def item_count(self) -> int:
        return len(self.blend_.counts)

    def history(self, user: int | History) -> History:
        """Return a fitted user's events. A `History` is returned as it is."""
        return user if isinstance(user, History) else History.of(self.seen_, user, self.order_)

    def with_items(self, item_count: int, attributes: Matrix | None = None) -> Self:
        """Return a copy that can also rank new items, which are numbered after the fitted ones."""
        grown = object.__new__(type(self))
        vars(grown).update({item.name: getattr(self, item.name) for item in fields(self)})
        grown.blend_ = self.blend_.with_items(item_count)
        return grown

    def with_likes(self, likes: Floats) -> Self:
        """Return a copy whose rankings also count `likes`, each item's new likes since the fit."""
        updated = object.__new__(type(self))
        vars(updated).update(vars(self))  # What is cached from the items alone is shared.
        updated.blend_ = blend = self.blend_.with_likes(likes)
        vars(updated).pop("_ranking_index", None)
        updated._popularity = popularity = blend.terms().prior
        gain, prior = blend.terms(self._unrated)
        unexplained = popularity * likes / (blend.counts + np.float32(1))
        prior += np.float32(blend.personal_per_popularity) * unexplained
        updated._terms = ScoreTerms(gain, prior)
        return updated

    def summary(self) -> dict[str, Any]:
        """Describe what was learned, as JSON values."""
        return {"predicts": "rating" if self.predicts_ratings else "score"} | self._chosen_params()

    def clone_for_refit(self) -> Self:
        return self.clone(**self._chosen_params())

    def verify(self) -> None:
        _check_sparse(self.seen_, self.item_count)
        if self.blend_.recent_counts.shape != self.blend_.counts.shape:
            raise DamagedModelError("Its popularity counts disagree in size.")
        if self.order_ is not None and not np.array_equal(
            np.sort(self.order_), np.arange(self.seen_.nnz)
        ):
            raise DamagedModelError("The order of its events does not match them.")

    def _fit_with_blend(
        self,
        positives: Positives,
        validation: Events | None,
        attributes: Matrix | None,
        progress: Progress,
    ) -> None:
        """Learn the affinities, and then choose how to blend them with popularity."""
        self._fit(validation, attributes, progress)
        self.blend_ = self._choose_blend(positives, validation)

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        """Learn the affinities from `seen_`."""
        raise NotImplementedError

    def _fold_in(self, history: History) -> Any:
        """Compute the profile of a user with this history, leaving the items as they are."""
        raise NotImplementedError

    def _profile_of(self, user: int) -> Any:
        """Return the profile of a fitted user."""
        return self._fold_in(self.history(user))

    def _affinities(self, users: Ints) -> Floats:
        """Return a new float32 matrix of these users' affinities for the fitted items."""
        raise NotImplementedError

    def _rank(self, profile: Any, n: int, allowed: Array) -> Ranked:
        """Rank the best `n` allowed items for a profile, by their blended scores."""
        raise NotImplementedError

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        raise NotImplementedError

    def _chosen_params(self) -> dict[str, Any]:
        """Return the parameters whose values the fit chose, which a refit keeps."""
        return {
            "personal_weight": self.blend_.weight,
            "popularity_power": self.blend_.power,
            "half_life": self.blend_.half_life,
            "rating_type": "implicit" if self.scale_.is_implicit else "explicit",
            "liked_from": self.scale_.liked_from,
        }

    @cached_property
    def _unrated(self) -> Array | None:
        """Return a mask of the items with no events, if attributes give those an affinity."""
        if not self.needs_attributes:
            return None
        unrated: Array = np.bincount(self.seen_.indices, minlength=self.item_count) == 0
        return unrated

    @cached_property
    def _terms(self) -> ScoreTerms:
        return self.blend_.terms(self._unrated)

    @cached_property
    def _popularity(self) -> Floats:
        return self.blend_.terms().prior

    def _positives(self, events: Events) -> Positives:
        liked = self.scale_.liked(self.seen_.data)
        times = None
        if events.times is not None:
            times = replace(events, ratings=events.times).matrix(summed=False).data[liked]
        return Positives.of(self.seen_.indices[liked], times, events.shape[1])

    def _choose_blend(self, positives: Positives, validation: Events | None) -> Blend:
        """Choose the half-life by popularity alone, and then the weight and the power."""
        truth = self._ground_truth(validation)
        popular, weights, powers = self._blend_options(positives, can_choose=bool(truth))
        popular = [replace(one, affinity_scale=self._affinity_scale) for one in popular]
        self.blend_ = replace(popular[0], weight=weights[0], power=powers[0])
        if not truth:
            return self.blend_
        users, count = truth.users, positives.item_count
        search = BlendSearch(self.seen_[users], truth.relevant, self._unrated)
        best = search.best(popular, lambda rows: np.zeros((len(users[rows]), count), "f4"))
        blends = [replace(best, weight=w, power=p) for w, p in product(weights, powers)]
        return search.best(blends, lambda rows: self._affinities(users[rows]))

    def _blend_options(
        self, positives: Positives, *, can_choose: bool
    ) -> tuple[list[Blend], list[float], list[float]]:
        """Return a blend for each half-life to try, the weights and the powers, defaults first."""

        def options(given: float | None, default: float, others: Iterable[float]) -> list[float]:
            if given is not None:
                return [given]
            return list(dict.fromkeys([default, *others])) if can_choose else [default]

        span, counts = positives.span, positives.counts()
        shares = (share * span for share in blend.HALF_LIVES)
        half_lives = options(self.half_life, blend.DEFAULT_HALF_LIFE * span, shares) if span else []
        all_time = Blend(affinity_scale=1.0, counts=counts, recent_counts=counts)
        decayed = [
            replace(all_time, half_life=half_life, recent_counts=positives.counts(half_life))
            for half_life in half_lives
        ]
        return (
            decayed or [all_time],
            options(self.personal_weight, self.default_blend[0], blend.WEIGHTS),
            options(self.popularity_power, self.default_blend[1], blend.POWERS),
        )

    def _prepare_for_new_likes(self, positives: Positives) -> None:
        """Complete the blend with the two figures that `with_likes` needs."""
        weights, (gain, prior) = positives.weights(self.blend_.half_life), self.blend_.terms()
        means = np.mean([part.mean(axis=0) for part in self._sampled_affinities()], axis=0)
        self.blend_ = replace(
            self.blend_,
            new_like_weight=1.0 if weights is None else float(weights.max()),
            personal_per_popularity=max(float((means * gain) @ prior / (prior @ prior)), 0.0),
        )

    def _ground_truth(self, validation: Events | None) -> GroundTruth | None:
        """Return the validation users who have a history, unless they are too few to choose by."""
        if not validation:
            return None
        truth = GroundTruth.of(validation, self.seen_, self.scale_).with_history(self.seen_)
        return truth if len(truth.users) >= _MIN_VALIDATION_USERS else None

    def _sampled_affinities(self) -> Iterable[Floats]:
        """Yield the affinities of a sample of the users, for a few users at a time."""
        active = np.flatnonzero(np.diff(self.seen_.indptr))
        sample = active[:: -(-len(active) // _SCALE_SAMPLE_USERS)]
        return (self._affinities(sample[rows]) for rows in chunks(len(sample), 8))

    @cached_property
    def _affinity_scale(self) -> float:
        """The size of a typical user's strongest affinity."""
        parts = self._sampled_affinities()
        affinity_scale = float(np.concatenate([np.abs(part).max(axis=1) for part in parts]).mean())
        if not np.isfinite(affinity_scale):
            raise FitError("The fit is not finite: raise l2.")
        # The floor keeps affinities that the penalty has shrunk to nothing from being magnified.
        return max(affinity_scale, 1e-3)


def top_items(scores: Floats, n: int, allowed: Array) -> Ranked:
    """Rank the best `n` allowed items by their float32 `scores`."""
    items = top_k(np.where(allowed, scores, np.float32(-np.inf)), n)
    return Ranked(items, scores[items])


def take_or_default(array: Floats, positions: Ints, default: Any) -> Floats:
    """Return `array[positions]`, with `default` for each position outside the array."""
    rows: Floats = array.take(positions, axis=0, mode="clip")
    rows[(positions < 0) | (positions >= len(array))] = default
    return rows


def _check_sparse(matrix: Sparse, item_count: int) -> None:
    """Refuse a loaded matrix that has entries outside its own shape, or for unknown items."""
    starts, columns = matrix.indptr, matrix.indices
    inside = not len(columns) or 0 <= columns.min() <= columns.max() < matrix.shape[1]
    if not inside or matrix.shape[1] > item_count or (np.diff(starts) < 0).any():
        raise DamagedModelError("It refers to items that it does not have.")
