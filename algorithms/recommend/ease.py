"""EASE (Steck, 2019): a linear model that predicts each item from all the others.

    B minimises  ‖X − X·B‖² + λ·‖B‖²  with a zero diagonal,  so  Bᵢⱼ = −Pᵢⱼ / Pⱼⱼ

where X holds each user's strength of liking for each item, and P = (XᵀX + λI)⁻¹. The inverse takes
cubic time, so it covers only the items with the most events. A rarer item gets its cosines, shrunk
by λ, which are close to its weights in B when λ is large beside its count of events.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress, stage
from algorithms.errors import FitError
from algorithms.numerics.top_k import top_k_rows
from algorithms.parallel import chunks
from algorithms.parameters import param
from algorithms.recommend.events import Events
from algorithms.recommend.item_to_item import ItemToItem
from algorithms.stored import learned

_MAX_DEFAULT_ITEMS = 4000
# The inverse and its mirror image are both float32.
_BYTES_PER_PAIR = 8
_ROWS_PER_CHUNK = 256


class EASE(ItemToItem, tag="ease"):
    """Learns by ridge regression how much having one item speaks for or against each other one."""

    flexibility = "l2"

    l2: float = param(
        300.0,
        "The penalty on large weights: more makes recommendations safer and less personal.",
        ge=0.01,
        le=1e9,
        search=(3000.0, 1000.0, 300.0, 100.0, 30.0),
    )
    neighbors: int = param(
        300, "How many weights are kept for each item, the largest in size.", ge=1, le=10_000
    )
    max_items: int | None = param(
        None,
        "How many of the commonest items are solved for exactly; the others get shrunk cosines. "
        "Default: 4,000, or as many as fit in memory.",
        ge=1,
    )

    max_items_: int = learned()

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        affordable = math.sqrt(memory.budget() / 4 / _BYTES_PER_PAIR)
        self.max_items_ = self.max_items or max(int(min(_MAX_DEFAULT_ITEMS, affordable)), 1)
        by_user = self._strengths()
        counts = np.bincount(by_user.indices, minlength=by_user.shape[1])
        head = np.argsort(-counts, kind="stable")[: self.max_items_]
        size = _BYTES_PER_PAIR * len(head) ** 2
        memory.require(size, f"Relating {len(head):,} items", "lower `max_items`")
        if len(head) < np.count_nonzero(counts):
            self._find_nearest(by_user, self.neighbors, self.l2, stage(progress, 0, 0.3))
        else:
            self._allocate(self.neighbors)
        self._keep_largest(_weights(by_user[:, head], self.l2), head)
        progress(1.0)

    def _keep_largest(self, weights: Floats, head: Ints) -> None:
        """Replace the list of each item of `head` by the largest of its row of `weights`."""
        self.weights_[head] = 0
        for rows in chunks(len(head), _ROWS_PER_CHUNK):
            part = np.ascontiguousarray(weights[rows])
            columns = top_k_rows(np.abs(part), self.neighbors)
            kept = np.take_along_axis(part, columns, axis=1)
            order, width = np.argsort(-kept, axis=1, kind="stable"), kept.shape[1]
            self.neighbors_[head[rows], :width] = head[np.take_along_axis(columns, order, axis=1)]
            self.weights_[head[rows], :width] = np.take_along_axis(kept, order, axis=1)

    def _chosen_params(self) -> dict[str, Any]:
        return super()._chosen_params() | {"max_items": self.max_items_}


def _weights(by_user: Matrix, l2: float) -> Floats:
    """Solve for B, as a dense matrix."""
    count, by_item = by_user.shape[1], by_user.T.tocsr()
    gram = np.empty((count, count), np.float32)
    for rows in chunks(count, _ROWS_PER_CHUNK):
        gram[rows] = (by_item[rows] @ by_user).toarray()
    gram[np.diag_indices(count)] += l2
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise FitError("Some items are too alike to tell apart: raise l2.")
    # LAPACK fills one triangle of the inverse, and leaves zeros in the other.
    triangle = lapack.spotri(factor, overwrite_c=True)[0]
    weights: Floats = triangle + triangle.T
    weights /= -triangle.diagonal()
    np.fill_diagonal(weights, 0)
    return weights
