"""What the linear projections have in common."""

from functools import cached_property
from typing import Any

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.blockwise import in_blocks
from algorithms.features import Features
from algorithms.roles import Projector
from algorithms.stored import learned

_MAX_SHOWN = 20


def signs(components: Floats) -> Floats:
    """Return a column of ±1 that makes each row's largest entry positive.

    Solvers may return either sign of a component, and this makes the result repeatable.
    """
    largest = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], axis=1)
    return np.where(largest < 0, -1.0, 1.0)


def loadings(components: Floats, features: Features) -> list[dict[str, float]]:
    """List the largest loadings of the first components, by feature and in the user's units."""
    shown = []
    for component in components[:_MAX_SHOWN]:
        heaviest = np.argsort(-np.abs(component), kind="stable")[:_MAX_SHOWN]
        shown.append(features.take(heaviest).by_name((component / features.scales)[heaviest]))
    return shown


class LinearProjector(Projector, tag="linear_projector"):
    """Projects a row x to z = (x − mean) · componentsᵀ, and reconstructs z · mixing + mean."""

    mean_: Floats = learned()
    components_: Floats = learned()
    mixing_: Floats = learned()

    def project(self, X: Matrix) -> Floats:
        # Centring the rows would copy them, which takes as long as the product.
        codes = in_blocks(lambda rows: rows.dot(self.components_.T), X)
        codes -= self._projected_mean
        return codes

    def reconstruct(self, codes: Floats) -> Floats:
        return in_blocks(lambda rows: rows @ self.mixing_ + self.mean_, codes)

    def summary(self, features: Features) -> dict[str, Any]:
        return {
            "components": len(self.components_),
            "loadings": loadings(self.components_, features),
        }

    def parameter_count(self) -> int:
        return self.mean_.size + self.components_.size

    @cached_property
    def _projected_mean(self) -> Floats:
        return np.asarray(self.mean_.dot(self.components_.T))
