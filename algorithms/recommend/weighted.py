"""Finds a user's factors by a confidence-weighted ridge regression on the factors of all items.

    x minimises  ½ Σ over all items of c·(p − x·y)² + λ/2 · ‖x‖²

The preference p is 1 for a liked item and otherwise 0. The confidence c is 1 + α·strength for an
item with an event and otherwise 1. Items without events add only xᵀ(YᵀY)x to the cost. The item
factors Y are kept rotated so that YᵀY is diagonal, which makes that term nearly free to compute and
also preconditions the solver.
"""

from functools import cached_property

import numpy as np

from algorithms.arrays import Floats, Sparse
from algorithms.parameters import param
from algorithms.recommend.events import History
from algorithms.recommend.factorisation import Factorisation
from algorithms.recommend.ridge import DesignMatrix, RidgeProblems
from algorithms.stored import learned


class WeightedFactorisation(Factorisation, tag="preferences"):
    """The base of `ImplicitALS` and `ContentBased`.

    A subclass sets `l2_`, and sets `item_factors_` on their principal axes.
    """

    confidence: float = param(
        10.0,
        "How much more an event counts than the absence of one.",
        ge=0,
        le=1e4,
        search=(5.0, 10.0, 30.0),
    )

    l2_: float = learned()

    def _ridge_problems(self, matrix: Sparse) -> RidgeProblems:
        return RidgeProblems.of(matrix, *self._weights_and_targets(matrix.data))

    def _weights_and_targets(self, values: Floats) -> tuple[Floats, Floats]:
        """Return c − 1 and c·p for each event."""
        strengths = self.scale_.strengths(values)
        weights = np.abs(strengths) * np.float32(self.confidence)
        return weights, (weights + np.float32(1)) * (strengths > 0)

    def _fold_in(self, history: History) -> Floats:
        items, values = history.within(len(self.item_factors_))
        problem = RidgeProblems.single(items, *self._weights_and_targets(values))
        user_factors: Floats = problem.solve(self._design)[0]
        return user_factors

    def _design_for(self, factors: Floats, eigenvalues: Floats) -> DesignMatrix:
        """Make the design matrix of `factors`, with the diagonal of YᵀY added to the penalty."""
        return DesignMatrix(
            factors, eigenvalues + np.float32(self.l2_), eigenvalues / np.float32(len(factors))
        )

    @cached_property
    def _design(self) -> DesignMatrix:
        factors = self.item_factors_
        eigenvalues = np.einsum("ij,ij->j", factors, factors, dtype=np.float64)
        return self._design_for(factors, eigenvalues.astype(np.float32))
