"""EASE (Steck, 2019): a linear model that predicts each item from all the others.

    B minimises  ‖X − X·B‖² + λ·‖B‖²  with a zero diagonal,  so  Bᵢⱼ = −Pᵢⱼ / Pⱼⱼ

where X holds each user's strength of liking for each item, and P = (XᵀX + λI)⁻¹. The inverse takes
cubic time, so it covers only the items with the most events. A rarer item gets its cosines, shrunk
by λ, which are close to its weights in B when λ is large beside its count of events.

With `user_discount`, a user's row of X weighs less the more events it holds, so that a few users
with long histories do not rule the fit.

With `pairs`, having both items of a common pair is a further input (Steck and Liang, 2021). It lets
the model learn that two items together mean more, or less, than their sum.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from algorithms import memory
from algorithms.arrays import Floats, Ints, Matrix, Sparse
from algorithms.base import Progress, stage
from algorithms.errors import DamagedModelError, FitError
from algorithms.numerics.top_k import top_k_rows
from algorithms.parallel import chunks
from algorithms.parameters import param
from algorithms.recommend.events import Events
from algorithms.recommend.item_to_item import ItemToItem, history_scale
from algorithms.recommend.neighbor_kernels import add_pairs
from algorithms.stored import learned

_MAX_DEFAULT_ITEMS = 4000
# The inverse and the weights are float32, and mirroring the inverse takes a mask too.
_BYTES_PER_CELL = 9
_MAX_PAIRED_ITEMS = 300
# Pairs overfit more readily than items do, so their weights have a larger penalty.
_PAIR_L2_FACTOR = 10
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
    user_discount: float = param(
        0.0, "At 0 every event weighs the same in the fit, and at 1 every user does.", ge=0, le=1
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
    pairs: int = param(
        0,
        "How many of the commonest pairs of items are inputs too. They help where users far "
        "outnumber items.",
        ge=0,
        le=10_000,
    )

    max_items_: int = learned()
    pairs_: Ints = learned()
    """Two rows, which hold the first and the second item of each pair."""
    pair_neighbors_: Ints = learned()
    pair_weights_: Floats = learned()

    def add_affinities(
        self, items: Ints, strengths: Floats, weight: float, affinities: Floats
    ) -> None:
        super().add_affinities(items, strengths, weight, affinities)
        if len(self.pair_weights_):
            lists = self.pairs_, self.pair_neighbors_, self.pair_weights_
            add_pairs(*lists, items, strengths, history_scale(weight, items), affinities)

    def verify(self) -> None:
        super().verify()
        neighbors, count = self.pair_neighbors_, self.seen_.shape[1]
        items = np.append(neighbors, self.pairs_)
        fits = neighbors.shape == self.pair_weights_.shape and self.pairs_.shape == (
            2,
            len(neighbors),
        )
        if not fits or ((items < 0) | (items >= count)).any():
            raise DamagedModelError("Its pairs do not match its items.")

    def _fit(
        self, validation: Events | None, attributes: Matrix | None, progress: Progress
    ) -> None:
        affordable = math.sqrt(memory.budget() / 4 / _BYTES_PER_CELL)
        self.max_items_ = self.max_items or max(int(min(_MAX_DEFAULT_ITEMS, affordable)), 1)
        by_user = self._strengths()
        counts = np.bincount(by_user.indices, minlength=by_user.shape[1])
        head = np.argsort(-counts, kind="stable")[: self.max_items_]
        size = _BYTES_PER_CELL * (len(head) + self.pairs) ** 2
        memory.require(size, f"Relating {len(head):,} items", "lower `max_items`")
        row_scales = _row_scales(np.diff(by_user.indptr), self.user_discount)
        if len(head) < np.count_nonzero(counts):
            weighted = row_scales @ by_user
            self._find_nearest(weighted, self.neighbors, self.l2, stage(progress, 0, 0.3))
        else:
            self._allocate(self.neighbors)
        by_user = by_user[:, head]
        pairs, by_pair = _commonest_pairs(by_user, self.pairs)
        inputs = row_scales @ sparse.hstack([by_user, by_pair], format="csr")
        weights = _weights(inputs, pairs, self.l2)
        columns, kept = _largest(weights, self.neighbors)
        neighbors, width = head[columns].astype(np.int32), kept.shape[1]
        self.weights_[head] = 0
        self.neighbors_[head, :width], self.pair_neighbors_ = np.split(neighbors, [len(head)])
        self.weights_[head, :width], self.pair_weights_ = np.split(kept, [len(head)])
        self.pairs_ = np.ascontiguousarray(head[pairs])
        progress(1.0)

    def _chosen_params(self) -> dict[str, Any]:
        return super()._chosen_params() | {"max_items": self.max_items_}


def _row_scales(lengths: Ints, discount: float) -> Sparse:
    """Make the diagonal matrix of the roots of the users' weights. An event's mean weight is 1."""
    lengths = lengths.clip(1)
    weights = lengths ** -float(discount)
    scales = np.sqrt(weights / np.average(weights, weights=lengths), dtype=np.float32)
    return sparse.diags_array(scales, format="csr")


def _commonest_pairs(by_user: Sparse, count: int) -> tuple[Ints, Sparse]:
    """Return the pairs of items most often liked together, and who liked both of each pair."""
    liked = (by_user[:, : _MAX_PAIRED_ITEMS if count else 0] > 0).astype(np.float32).tocsc()
    together = sparse.triu(liked.T @ liked, k=1)
    pairs = np.stack(together.coords)[:, np.argsort(-together.data, kind="stable")[:count]]
    return pairs, liked[:, pairs[0]].multiply(liked[:, pairs[1]])


def _weights(inputs: Sparse, pairs: Ints, l2: float) -> Floats:
    """Solve for B. It has a row for each input, items before pairs, and a column for each item."""
    size, by_input = inputs.shape[1], inputs.T.tocsr()
    items = size - pairs.shape[1]
    gram = np.empty((size, size), np.float32)
    for rows in chunks(size, _ROWS_PER_CHUNK):
        gram[rows] = (by_input[rows] @ inputs).toarray()
    gram[np.diag_indices(size)] += np.where(np.arange(size) < items, l2, _PAIR_L2_FACTOR * l2)
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise FitError("Some items are too alike to tell apart: raise l2.")
    # LAPACK fills one triangle of the inverse, and leaves zeros in the other.
    inverse = lapack.spotri(factor, overwrite_c=True)[0]
    inverse += np.triu(inverse, 1).T
    weights: Floats = inverse[:, :items] / -inverse.diagonal()[:items]
    for item in np.unique(pairs):
        # An item may be predicted neither from itself nor from a pair that holds it.
        barred = np.append(item, items + np.flatnonzero((pairs == item).any(axis=0)))
        multipliers = np.linalg.inv(inverse[np.ix_(barred, barred)])[0]
        weights[:, item] = -inverse[:, barred] @ multipliers
        weights[barred, item] = 0
    np.fill_diagonal(weights, 0)
    return weights


def _largest(weights: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the columns and values of each row's entries of largest size, highest value first."""
    parts = chunks(len(weights), _ROWS_PER_CHUNK)
    columns = np.vstack([top_k_rows(np.abs(weights[rows], order="C"), count) for rows in parts])
    kept = np.take_along_axis(weights, columns, axis=1)
    order = np.argsort(-kept, axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(kept, order, axis=1)
