"""Matrix factorisation for clicks and purchases (Hu, Koren and Volinsky, 2008).

    J = ½ Σ over all pairs of c·(p − x·y)² + λ/2 · (Σ‖x‖² + Σ‖y‖²)

Items and users take turns at the regression that `preferences` describes.
"""

from typing import Any

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.optimize.objective import downsampled
from algorithms.parameters import param
from algorithms.recommend.events import Events
from algorithms.recommend.preferences import Preferences
from algorithms.recommend.ridge import STEPS_PER_ROUND, Regressions, principal_axes, rotate
from algorithms.stored import learned


class ImplicitALS(Preferences, tag="implicit_als"):
    """Learns tastes from clicks, views or purchases, by alternating least squares.

    With ratings, a high one is a strong liking and a low one a confident dislike.
    """

    flexibility = "l2"

    l2: float | None = param(
        None,
        "The penalty on large vectors: more makes recommendations safer and less personal. "
        "Default: 100, or less for few events.",
        ge=1e-6,
        le=1e12,
        search=(500.0, 200.0, 100.0, 50.0),
    )
    factors: int = param(
        64, "How many numbers describe each user and item.", ge=1, le=1024, search=(32, 64, 128)
    )
    iterations: int = param(15, "How many times users and items are solved for.", ge=1, le=1000)

    cost_curve_: list[float] = learned()

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"cost_curve": self.cost_curve_}

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        seen = self.seen_
        # More factors than users or items could add nothing.
        width = min(self.factors, *seen.shape)
        self._require_memory(width)
        # Items first: the transposed ratings are gone before the users' arrays are made.
        by_item, by_user = self._regressions(seen.T.tocsr()), self._regressions(seen)
        self.l2_ = self.l2 or _usual_l2(by_user, seen.shape)
        users = self._random_vectors(seen.indptr, width)
        items = np.zeros((seen.shape[1], width), np.float32)
        constant, costs = float(by_user.targets.sum(dtype=np.float64)), []
        for done in range(1, self.iterations + 1):
            self._improve(by_item, items, users)
            costs.append((self._improve(by_user, users, items) + constant) / 2)
            progress(done / self.iterations, costs[-1])
        self.user_vectors_, self.item_vectors_, self.cost_curve_ = users, items, downsampled(costs)

    def _chosen(self) -> dict[str, Any]:
        return super()._chosen() | {"l2": self.l2_}

    def _improve(self, rows: Regressions, solved: Floats, fixed: Floats) -> float:
        """Half a round. Returns 2J, less the constant Σ c·p."""
        energies, axes = principal_axes(fixed)
        rotate(axes, solved, fixed)
        cost = rows.improve(self._against_all(fixed, energies), solved, STEPS_PER_ROUND)
        return cost + self.l2_ * float(energies.sum())


def _usual_l2(rows: Regressions, shape: tuple[int, int]) -> float:
    """λ erases every pattern in c·p with a smaller singular value: stay well below the largest."""
    targets = sparse.csr_array((rows.targets, rows.columns, rows.starts), shape)
    direction, largest = np.ones(shape[1], np.float32), 0.0
    for _ in range(3):
        direction /= np.linalg.norm(direction) or 1
        largest = float(np.linalg.norm(image := targets @ direction))
        direction = image @ targets
    return min(max(largest / 5, 0.1), 100.0)
