"""What some models can do beside `predict`. A model inherits from each class that applies."""

from collections.abc import Sequence
from typing import Any

from service.tasks.identifiers import Id
from service.tasks.outputs import Outputs

MAX_SAMPLED_VALUES = 1_000_000
"""The most values that one request for samples may ask for."""


class Sampler:
    """A model that can generate new data."""

    def sample(self, count: int, length: int, seed: int | None) -> Outputs:
        """Draw `count` rows, or `count` sequences of `length` steps."""
        raise NotImplementedError


class FactStore:
    """A model that keeps the facts that it was trained on."""

    def match(self, asked: Sequence[Sequence[Any]], limit: int) -> Outputs:
        """Find up to `limit` ways to fill in the `?variables` of these triple patterns."""
        raise NotImplementedError


class SimilaritySearch:
    """A model, other than a recommender, that can rank what is like something that it knows."""

    def similar(self, item: Any, n: int) -> list[tuple[Id, float]]:
        """Return the `n` ids that are most like `item`, each with its similarity."""
        raise NotImplementedError
