"""Content-based recommendation: a ridge regression for each user, over the items' attributes.

Ranking regresses liking on the attributes of all items (`preferences`), since which items a user
picks says more than how they rate them. A predicted rating regresses the user's own ratings.
Both use the attributes' principal components, which changes nothing until some are dropped.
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
from algorithms.recommend.base import Recommender, rows_of
from algorithms.recommend.events import Events, History
from algorithms.recommend.preferences import Preferences
from algorithms.recommend.ridge import regress
from algorithms.stored import learned

# A user's own mean counts against this many ratings at the overall one.
_BIAS_L2 = 2.0


class ContentBased(Preferences, tag="content_based"):
    """Learns which item attributes each user likes, so it can rank an item nobody has rated.

    It needs a dataset of `items`.
    """

    needs_attributes = True
    usual_blend = (2.0, 1.0)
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
    mean_: float | None = learned()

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
        vectors, reach = self.item_vectors_, self.scale_.high - self.scale_.low or 1.0
        rated, ratings = history.within(len(vectors))
        penalties = np.append(np.full(vectors.shape[1], self.l2), _BIAS_L2)
        theta = regress(
            vectors[rated], (self.scale_.clipped(ratings) - self.mean_) / reach, penalties
        )
        shifts = (rows_of(vectors, items, 0) * theta[:-1]).sum(1, dtype=np.float64) + theta[-1]
        return self.scale_.clipped(self.mean_ + reach * shifts)

    def with_items(self, item_count: int, attributes: Matrix | None = None) -> Self:
        grown = super().with_items(item_count)
        if attributes is not None:
            grown.item_vectors_ = self._project(attributes)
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
        self.item_vectors_, self.l2_ = self._project(matrix), self.l2
        self.user_vectors_ = self._regressions(self.seen_).solve(self._design)
        self.mean_ = None if self.scale_.holds_amounts else float(self.seen_.data.mean())

    def _project(self, attributes: Matrix) -> Floats:
        vectors: Floats = (sparse.csr_array(attributes) @ self.axes_ - self.center_).astype(
            np.float32
        )
        return vectors
