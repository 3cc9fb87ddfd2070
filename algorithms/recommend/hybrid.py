"""The default recommender, whose affinity is a weighted sum of those of several others.

`ease` and `implicit_als` learn long-term taste, and err in different ways. `sequential` learns what
comes next, and `content_based` which attributes a user likes. Each member's affinities are divided
by their typical size, and the sum is blended with recent popularity as any affinity is.
"""

from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.base import Progress, stage
from algorithms.errors import DamagedModelError, FitError, ParameterError
from algorithms.parameters import param
from algorithms.recommend.base import Ranked, Recommender, take_or_default
from algorithms.recommend.blend import Blend, Positives
from algorithms.recommend.content import ContentBased
from algorithms.recommend.ease import EASE
from algorithms.recommend.events import Events, History
from algorithms.recommend.factorisation import Factorisation
from algorithms.recommend.implicit_als import ImplicitALS
from algorithms.recommend.item_to_item import ItemToItem
from algorithms.recommend.mixture_search import Mixture, MixtureSearch, Step
from algorithms.recommend.sequential import Sequential
from algorithms.recommend.top_k_index import TopKIndex, row_norms
from algorithms.stored import learned

MemberName = Literal["ease", "implicit_als", "sequential", "content_based"]


class _Member(NamedTuple):
    kind: type[Recommender]
    weight: float
    variants: list[dict[str, Any]]
    """The parameters to choose among. The first are used unless others are clearly better."""


_MEMBERS = {
    # EASE's `l2` is multiplied by a figure that `_variants` finds from the data.
    "ease": _Member(EASE, 1.0, [{"l2": l2, "user_discount": 0.5} for l2 in (1.0, 3.0)]),
    "implicit_als": _Member(ImplicitALS, 0.5, [{"confidence": 2.0, "l2": 30.0, "factors": 32}, {}]),
    "sequential": _Member(Sequential, 1.0, [{}, {"decay": 0.85, "window": 20}]),
    "content_based": _Member(ContentBased, 0.25, [{}]),
}
_WEIGHTS = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
# In a larger catalogue, a member with a list for each item has one variant, with shorter lists.
_MAX_ITEMS_FOR_LONG_LISTS, _MAX_LIST_ENTRIES = 50_000, 10_000_000
_PAIRS, _MIN_USERS_PER_ITEM_FOR_PAIRS = 800, 20
# With fewer events, a fixed penalty could erase the factors, so ALS finds its own.
_MIN_EVENTS_FOR_FIXED_L2 = 20_000
_SHARED_PARAMS = frozenset(item.name for item in fields(Recommender) if item.init)


class _Profile(NamedTuple):
    factors: Floats
    """The weighted user factors of the members that have factors, side by side."""
    affinities: Floats
    """The weighted sum of the other members' affinities, which is empty if none of them counts."""


class Hybrid(Recommender, tag="hybrid"):
    """Blends long-term taste, recent order, item attributes and recent popularity.

    Order counts if the events have times, and attributes if there is a dataset of `items`.
    """

    uses_attributes = uses_order = True
    default_blend = (16.0, -0.15)

    weights: dict[MemberName, Annotated[float, Field(ge=0, le=1e3)]] | None = param(
        None,
        'The members to use and their weights, such as `{"ease": 1, "sequential": 0.5}`. '
        "Default: chosen on validation events.",
    )
    member_params: dict[MemberName, dict[str, Any]] | None = param(
        None,
        'Parameters of the members, such as `{"ease": {"l2": 100}}`. '
        "Default: chosen on validation events.",
    )

    members_: dict[str, Recommender] = learned()
    """The members. They keep no events, and their blends hold only the size of their affinities."""
    weights_: dict[str, float] = learned()

    def check_params(self) -> None:
        super().check_params()
        if self.weights is not None and not any(self.weights.values()):
            raise ParameterError("At least one of `weights` must be above 0.")
        for name, params in (self.member_params or {}).items():
            _MEMBERS[name].kind.build(params)
            if shared := sorted(_SHARED_PARAMS & params.keys()):
                raise ParameterError(f"Give `{shared[0]}` beside `member_params`, not inside it.")
            if self.weights and name not in self.weights:
                raise ParameterError(f"`member_params` names {name}, which `weights` leaves out.")

    def predict_from(self, history: History, items: Ints) -> Floats:
        factors, affinities = self._fold_in(history)
        products = take_or_default(self._item_factors, items, 0) * factors
        scores: Floats = products.sum(axis=1, dtype=np.float64)
        return scores + take_or_default(affinities, items, 0) if len(affinities) else scores

    def with_items(self, item_count: int, attributes: Matrix | None = None) -> Self:
        grown = super().with_items(item_count)
        grown.members_ = {
            name: member.with_items(item_count, attributes)
            for name, member in self.members_.items()
        }
        return grown

    def parameter_count(self) -> int:
        return sum(member.parameter_count() or 0 for member in self.members_.values())

    def verify(self) -> None:
        super().verify()
        shapes = {member.seen_.shape for member in self.members_.values()}
        if shapes != {self.seen_.shape} or self.weights_.keys() != self.members_.keys():
            raise DamagedModelError("Its members do not match it.")

    def _fit_with_blend(
        self,
        positives: Positives,
        validation: Events | None,
        attributes: Matrix | None,
        progress: Progress,
    ) -> None:
        truth = self._ground_truth(validation)
        blends, personal_weights, powers = self._blend_options(positives, can_choose=bool(truth))
        weights = self._starting_weights(positives.ages is not None, attributes is not None)
        given: dict[Any, dict[str, Any]] = self.member_params or {}
        variants: dict[str, list[Recommender]] = {}
        for done, name in enumerate(weights):
            kind, options = _MEMBERS[name].kind, self._variants(name)
            options = [given[name]] if name in given else options if truth else options[:1]
            part = stage(progress, done / len(weights), (done + 1) / len(weights))
            variants[name] = [
                self._fit_member(
                    kind.build(params | {"seed": self.seed}),
                    blends[0],
                    attributes,
                    stage(part, at / len(options), (at + 1) / len(options)),
                )
                for at, params in enumerate(options)
            ]
        blend = replace(blends[0], weight=personal_weights[0], power=powers[0])
        mixture = Mixture(dict.fromkeys(weights, 0), weights, blend)
        if truth:
            scorers = {name: [partial(_scaled, one) for one in variants[name]] for name in variants}
            search = MixtureSearch.of(scorers, blends, truth, self.seen_)
            # No half-life suits most data, so this search starts from the best one.
            mixture = max(_other_half_lives(blends, mixture), key=search.total_ndcg)
            steps: list[Step] = [partial(_other_half_lives, blends)]
            for name in weights:
                steps.append(partial(_other_variants, name, len(variants[name])))
                steps += [] if self.weights else [partial(_other_weights, name)]
            steps.append(partial(_other_blends, personal_weights, powers))
            mixture = search.best(mixture, steps)
            mixture = mixture if self.weights else search.pruned(mixture)
        self.members_ = {name: variants[name][at] for name, at in mixture.variants.items()}
        self.weights_, self.blend_ = mixture.weights, mixture.blend
        if not self.weights_.get("sequential"):
            self.order_ = None
        for member in self.members_.values():
            member.seen_, member.order_ = sparse.csr_array(self.seen_.shape), None

    def _starting_weights(self, has_times: bool, has_attributes: bool) -> dict[str, float]:
        asked = {*(self.weights or ()), *(self.member_params or ())}
        if "content_based" in asked and not has_attributes:
            raise FitError("The member content_based needs the items' attributes.")
        if self.weights:
            return {str(name): float(weight) for name, weight in self.weights.items()}
        suits = {"sequential": has_times or "sequential" in asked, "content_based": has_attributes}
        return {name: one.weight for name, one in _MEMBERS.items() if suits.get(name, True)}

    def _variants(self, name: str) -> list[dict[str, Any]]:
        """Return the parameters to try for a member, suited to the size of the data."""
        (kind, _, variants), item_count = _MEMBERS[name], self.seen_.shape[1]
        if kind is EASE:
            users = int(np.count_nonzero(np.diff(self.seen_.indptr)))
            # A longer history is a noisier input, and pairs overfit unless users outnumber items.
            l2 = round(50 + 5 * self.seen_.nnz / users)
            pairs = _PAIRS if users >= _MIN_USERS_PER_ITEM_FOR_PAIRS * item_count else 0
            variants = [one | {"l2": one["l2"] * l2, "pairs": pairs} for one in variants]
        if kind is ImplicitALS and self.seen_.nnz < _MIN_EVENTS_FOR_FIXED_L2:
            return [{}]
        if issubclass(kind, ItemToItem) and item_count > _MAX_ITEMS_FOR_LONG_LISTS:
            return [variants[0] | {"neighbors": max(_MAX_LIST_ENTRIES // item_count, 10)}]
        return variants

    def _fit_member(
        self, member: Recommender, blend: Blend, attributes: Matrix | None, progress: Progress
    ) -> Recommender:
        member.scale_, member.seen_, member.order_ = self.scale_, self.seen_, self.order_
        member._fit(None, attributes, progress)
        member.blend_ = replace(blend, affinity_scale=member._affinity_scale)
        return member

    def _chosen_params(self) -> dict[str, Any]:
        member_params = {}
        for name, member in self.members_.items():
            params = member.get_params() | member._chosen_params()
            member_params[name] = {key: params[key] for key in params if key not in _SHARED_PARAMS}
        return super()._chosen_params() | {"weights": self.weights_, "member_params": member_params}

    def _fold_in(self, history: History) -> _Profile:
        factors = [member._fold_in(history) * weight for member, weight in self._factor_members]
        items, values = history.within(self.seen_.shape[1])
        return self._profile(factors, items, self.scale_.strengths(values))

    def _profile_of(self, user: int) -> _Profile:
        factors = [member.user_factors_[user] * weight for member, weight in self._factor_members]
        start, stop = self.seen_.indptr[user : user + 2].tolist()
        items, strengths = self._fitted_events
        return self._profile(factors, items[start:stop], strengths[start:stop])

    def _profile(self, factors: list[Floats], items: Ints, strengths: Floats) -> _Profile:
        affinities = np.zeros(self.seen_.shape[1] if self._list_members else 0, np.float32)
        for member, weight in self._list_members:
            member.add_affinities(items, strengths, weight, affinities)
        if len(factors) == 1:
            return _Profile(factors[0], affinities)
        return _Profile(np.concatenate(factors or [np.zeros(1, np.float32)]), affinities)

    def _affinities(self, users: Ints) -> Floats:
        factors, rest = map(np.stack, zip(*map(self._profile_of, users.tolist()), strict=True))
        affinities: Floats = factors @ self._item_factors.T
        affinities[:, : rest.shape[1]] += rest
        return affinities

    def _rank(self, profile: _Profile, n: int, allowed: Array) -> Ranked:
        return Ranked(*self._ranking_index.search(profile.factors, n, allowed, profile.affinities))

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        """Ask the members in turn, since only `content_based` knows an item without events."""
        names = [name for name in self.members_ if name != "implicit_als"]
        for name in ["implicit_als"] * (len(names) < len(self.members_)) + names:
            if len((best := self.members_[name]._similar(item, n, allowed)).items):
                break
        return best

    def _weighted(self, kind: type[Recommender]) -> list[tuple[Any, float]]:
        """List the members of one kind that count, each with the multiplier of its affinities."""
        return [
            (member, self.weights_[name] / member.blend_.affinity_scale)
            for name, member in self.members_.items()
            if self.weights_[name] and isinstance(member, kind)
        ]

    @cached_property
    def _fitted_events(self) -> tuple[Ints, Floats]:
        """The item and the strength of every fitted event, in each user's time order."""
        seen, order = self.seen_, slice(None) if self.order_ is None else self.order_
        return seen.indices[order].copy(), self.scale_.strengths(seen.data)[order]

    @cached_property
    def _factor_members(self) -> list[tuple[Factorisation, float]]:
        return self._weighted(Factorisation)

    @cached_property
    def _list_members(self) -> list[tuple[ItemToItem, float]]:
        return self._weighted(ItemToItem)

    @cached_property
    def _item_factors(self) -> Floats:
        """The members' item factors side by side, with zeros where one does not know an item."""
        parts = [member.item_factors_ for member, _ in self._factor_members]
        if len(parts) == 1:
            return parts[0]
        padded = [np.pad(part, ((0, self.item_count - len(part)), (0, 0))) for part in parts]
        return np.hstack(padded or [np.zeros((self.item_count, 1), np.float32)])

    @cached_property
    def _item_norms(self) -> Floats:
        return row_norms(self._item_factors)

    @cached_property
    def _ranking_index(self) -> TopKIndex:
        return TopKIndex.of(self._item_factors, self._terms, self._item_norms)


def _scaled(member: Recommender, users: Ints) -> Floats:
    affinities: Floats = member._affinities(users) / np.float32(member.blend_.affinity_scale)
    return affinities


def _other_half_lives(blends: list[Blend], mixture: Mixture) -> list[Mixture]:
    weight, power = mixture.blend.weight, mixture.blend.power
    return [mixture._replace(blend=replace(one, weight=weight, power=power)) for one in blends]


def _other_blends(weights: list[float], powers: list[float], mixture: Mixture) -> list[Mixture]:
    blends = (replace(mixture.blend, weight=w, power=p) for w in weights for p in powers)
    return [mixture._replace(blend=blend) for blend in blends]


def _other_variants(name: str, count: int, mixture: Mixture) -> list[Mixture]:
    return [mixture._replace(variants=mixture.variants | {name: at}) for at in range(count)]


def _other_weights(name: str, mixture: Mixture) -> list[Mixture]:
    options = (mixture.weights | {name: weight} for weight in _WEIGHTS)
    return [mixture._replace(weights=weights) for weights in options if any(weights.values())]
