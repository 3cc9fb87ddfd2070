"""A user's vector as the weighted ridge regression of liking on the vectors of all items.

    x minimises  ½ Σ over all items of c·(p − x·y)² + λ/2 · ‖x‖²

p is 1 for a liked item and otherwise 0; c is 1 + α·strength for an event and otherwise 1. Items
without events add only xᵀ(YᵀY)x, and the items' vectors are kept turned so that YᵀY is diagonal:
it then costs a user almost nothing, and preconditions the solver too.
"""

from functools import cached_property

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.parameters import param
from algorithms.recommend.events import History
from algorithms.recommend.factorisation import Factorisation
from algorithms.recommend.ridge import Design, Regressions
from algorithms.stored import learned


class Preferences(Factorisation, tag="preferences"):
    """A subclass supplies `l2_`, and `item_vectors_` on their principal axes."""

    confidence: float = param(
        10.0,
        "How much more an event counts than the absence of one.",
        ge=0,
        le=1e4,
        search=(5.0, 10.0, 30.0),
    )

    l2_: float = learned()

    def _regressions(self, matrix: Matrix) -> Regressions:
        return Regressions.of(matrix, *self._weights_and_targets(matrix.data))

    def _weights_and_targets(self, values: Floats) -> tuple[Floats, Floats]:
        """Each event's c − 1 and c·p."""
        strengths = self.scale_.strengths(values)
        weights = np.abs(strengths) * np.float32(self.confidence)
        return weights, (weights + np.float32(1)) * (strengths > 0)

    def _taste(self, history: History) -> Floats:
        items, values = history.within(len(self.item_vectors_))
        rows = Regressions.single(items, *self._weights_and_targets(values))
        taste: Floats = rows.solve(self._design)[0]
        return taste

    def _against_all(self, vectors: Floats, energies: Floats) -> Design:
        return Design(vectors, energies + np.float32(self.l2_), energies / np.float32(len(vectors)))

    @cached_property
    def _design(self) -> Design:
        vectors = self.item_vectors_
        energies = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64)
        return self._against_all(vectors, energies.astype(np.float32))
