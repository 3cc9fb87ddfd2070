"""Matrix factorisation for clicks and purchases (Hu, Koren and Volinsky, 2008).

    J = ½ Σ over all pairs of c·(p − x·y)² + λ/2 · (Σ‖x‖² + Σ‖y‖²)

The item factors y and the user factors x are solved for in turn, each by the regression that
`weighted` describes.
"""

from typing import Any

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.optimize.objective import downsampled
from algorithms.parameters import param
from algorithms.recommend.events import Events
from algorithms.recommend.ridge import STEPS_PER_ROUND, RidgeProblems, principal_axes, rotate
from algorithms.recommend.weighted import WeightedFactorisation
from algorithms.stored import learned


class ImplicitALS(WeightedFactorisation, tag="implicit_als"):
    """Learns user and item factors from clicks, views or purchases, by alternating least squares.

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
        # More factors than there are users or items could add nothing.
        width = min(self.factors, *seen.shape)
        self._require_memory(width)
        # The items come first, so that the transposed matrix is freed before the users' arrays
        # exist.
        by_item, by_user = self._ridge_problems(seen.T.tocsr()), self._ridge_problems(seen)
        self.l2_ = self.l2 or _default_l2(by_user, seen.shape)
        users = self._random_factors(seen.indptr, width)
        items = np.zeros((seen.shape[1], width), np.float32)
        constant, costs = float(by_user.targets.sum(dtype=np.float64)), []
        for done in range(1, self.iterations + 1):
            self._update_side(by_item, items, users)
            costs.append((self._update_side(by_user, users, items) + constant) / 2)
            progress(done / self.iterations, costs[-1])
        self.user_factors_, self.item_factors_, self.cost_curve_ = users, items, downsampled(costs)

    def _chosen_params(self) -> dict[str, Any]:
        return super()._chosen_params() | {"l2": self.l2_}

    def _update_side(self, problems: RidgeProblems, solved: Floats, fixed: Floats) -> float:
        """Improve the `solved` side against the `fixed` one. Return 2J, less the constant Σ c·p."""
        eigenvalues, axes = principal_axes(fixed)
        rotate(axes, solved, fixed)
        cost = problems.improve(self._design_for(fixed, eigenvalues), solved, STEPS_PER_ROUND)
        return cost + self.l2_ * float(eigenvalues.sum())


def _default_l2(problems: RidgeProblems, shape: tuple[int, int]) -> float:
    """Choose a λ well below the largest singular value of c·p, found by power iteration.

    The penalty erases every pattern whose singular value is smaller than λ.
    """
    targets = sparse.csr_array((problems.targets, problems.columns, problems.starts), shape)
    direction, largest = np.ones(shape[1], np.float32), 0.0
    for _ in range(3):
        direction /= np.linalg.norm(direction) or 1
        largest = float(np.linalg.norm(product := targets @ direction))
        direction = product @ targets
    return min(max(largest / 5, 0.1), 100.0)
