"""A request's `boost`, which raises or lowers the scores of items with certain attributes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from algorithms.arrays import Array, Floats
from algorithms.numerics.top_k import top_k
from algorithms.recommend.base import Ranked
from service.tasks.recommendation.catalogue import ItemCatalogue
from service.tasks.request import Body

MAX_BOOSTS = 8


class Boost(Body):
    """Moves some items up or down the ranking."""

    where: dict[str, Any] = Field(min_length=1)
    """The items to move, written like the request's own `where`."""
    by: float = Field(ge=0.001, le=1000)
    """What their scores are multiplied by. A negative score is divided by it."""


class Multipliers(NamedTuple):
    """The product of the boosts that match each item, and the distinct products."""

    by_item: Floats
    distinct: Floats

    @classmethod
    def of(cls, boosts: Sequence[Boost] | None, catalogue: ItemCatalogue) -> Self | None:
        if not boosts:
            return None
        by_item = np.ones(len(catalogue.items), np.float32)
        for boost in boosts:
            by_item[catalogue.matching(boost.where)] *= np.float32(boost.by)
        return cls(by_item, np.unique(by_item))

    def rank(self, rank_among: Callable[[Array], Ranked], n: int, allowed: Array) -> Ranked:
        """Rank by boosted scores. Items with one multiplier keep their order, so this is exact."""
        groups = [rank_among(allowed & (self.by_item == value)) for value in self.distinct]
        items, scores = map(np.concatenate, zip(*groups, strict=True))
        scores = np.where(scores > 0, scores * self.by_item[items], scores / self.by_item[items])
        best = top_k(scores.astype(np.float32), n)
        return Ranked(items[best], scores[best])
