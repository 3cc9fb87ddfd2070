"""Content-based recommendation: a ridge regression for each user, on the items' attributes.

For ranking, the regression runs over all items and predicts whether the user liked each (see
`weighted`), because which items a user picks says more than how they rate them. For predicting
ratings, it runs over the user's own ratings. Both use the principal components of the attributes,
which changes the result only if some components are dropped.
"""

from typing import Any, Self

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix, as_matrix, dense
from algorithms.base import Progress
from algorithms.blockwise import all_finite
from algorithms.errors import FitError
from algorithms.parameters import param
from algorithms.recommend.base import Recommender, take_or_default
from algorithms.recommend.events import Events, History
from algorithms.recommend.ridge import ridge_regression
from algorithms.recommend.weighted import WeightedFactorisation
from algorithms.stored import learned

# A user's mean rating is shrunk as if they had given this many more ratings at the overall mean.
_BIAS_L2 = 2.0


class ContentBased(WeightedFactorisation, tag="content_based"):
    """Learns which item attributes each user likes, so it can rank an item nobody has rated.

    It needs a dataset of `items`.
    """

    needs_attributes = uses_attributes = True
    default_blend = (2.0, 1.0)
    flexibility = "l2"

    l2: float = param(
        5.0,
        "The penalty on a user's coefficients, for attributes scaled to a typical length of 1.",
        ge=1e-6,
        le=1e12,
        search=(100.0, 20.0, 5.0, 1.0),
    )
    components: int = param(
        64, "Attributes are reduced to at most this many principal components.", ge=1, le=1024
    )

    center_: Floats = learned()
    axes_: Floats = learned()
    """The principal axes of the attributes, scaled so that a typical item has a norm of 1."""
    mean_: float | None = learned()
    """The mean rating, or None if the ratings are implicit."""

    @property
    def predicts_ratings(self) -> bool:
        return self.mean_ is not None

    def predict(self, users: Any, items: Any) -> Floats:
        if self.predicts_ratings:
            return Recommender.predict(self, users, items)
        return super().predict(users, items)

    def predict_from(self, history: History, items: Ints) -> Floats:
        if self.mean_ is None:
            return super().predict_from(history, items)
        factors, span = self.item_factors_, self.scale_.high - self.scale_.low or 1.0
        rated, ratings = history.within(len(factors))
        penalties = np.append(np.full(factors.shape[1], self.l2), _BIAS_L2)
        theta = ridge_regression(
            factors[rated], (self.scale_.clipped(ratings) - self.mean_) / span, penalties
        )
        shifts = (take_or_default(factors, items, 0) * theta[:-1]).sum(1, dtype=np.float64) + theta[
            -1
        ]
        return self.scale_.clipped(self.mean_ + span * shifts)

    def with_items(self, item_count: int, attributes: Matrix | None = None) -> Self:
        grown = super().with_items(item_count)
        if attributes is not None:
            grown.item_factors_ = self._project(attributes)
        return grown

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        matrix = as_matrix(attributes, keep_sparse=True)
        count, width = matrix.shape
        if not width or not all_finite(matrix):
            raise FitError("The items need at least one attribute that varies, and finite values.")
        memory.require(32 * width**2, f"Relating {width} attributes", "use fewer")
        self._require_memory(min(width, self.components))
        mean = matrix.mean(axis=0)
        variances, axes = np.linalg.eigh(dense(matrix.T @ matrix) / count - np.outer(mean, mean))
        kept = slice(None, -self.components - 1, -1)
        self.axes_ = np.ascontiguousarray(axes[:, kept]) / (
            np.sqrt(variances[kept].clip(0).sum()) or 1
        )
        self.center_ = mean @ self.axes_
        self.item_factors_, self.l2_ = self._project(matrix), self.l2
        self.user_factors_ = self._ridge_problems(self.seen_).solve(self._design)
        self.mean_ = None if self.scale_.is_implicit else float(self.seen_.data.mean())

    def _project(self, attributes: Matrix) -> Floats:
        vectors: Floats = (sparse.csr_array(attributes) @ self.axes_ - self.center_).astype(
            np.float32
        )
        return vectors
