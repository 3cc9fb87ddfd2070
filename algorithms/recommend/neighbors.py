"""Item-based nearest neighbours: people who liked this also liked that.

    similarity(i, j) = sᵢ·sⱼ / (‖sᵢ‖·‖sⱼ‖ + shrinkage)

where sᵢ holds each user's strength of liking for item i. An item's affinity is the sum of its
similarities to the items in a user's history, each weighted by the user's strength of liking.
"""

from algorithms.arrays import Matrix
from algorithms.base import Progress
from algorithms.parameters import param
from algorithms.recommend.events import Events
from algorithms.recommend.item_to_item import ItemToItem


class ItemNeighbors(ItemToItem, tag="item_neighbors"):
    """Recommends items that the same people liked as those a user has, by cosine similarity."""

    flexibility = "shrinkage"

    neighbors: int = param(
        100,
        "How many similar items are kept for each item.",
        ge=1,
        le=10_000,
        search=(200, 100, 30),
    )
    shrinkage: float = param(
        50.0,
        "Discounts a similarity that rests on fewer users than about this.",
        ge=0,
        le=1e9,
        search=(1000.0, 200.0, 50.0, 10.0, 0.0),
    )

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        self._find_nearest(self._strengths(), self.neighbors, self.shrinkage, progress)
