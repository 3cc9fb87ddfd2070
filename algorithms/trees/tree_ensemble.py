"""Grown trees in one table of nodes, which every tree model stores, predicts and explains with."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.compiled import kernel
from algorithms.errors import DamagedModelError
from algorithms.parallel import chunks, parallel_map
from algorithms.stored import Stored, read_only
from algorithms.trees.nodes import PACKED_NODE, pack_nodes, relocate
from algorithms.trees.predictor import EnsembleArrays, predict
from algorithms.trees.shapley import add_blended, add_shapley_values, predict_blended
from algorithms.trees.target_encoding import TargetEncoder

_ROWS_PER_TASK = 512
# Fewer walks down a tree take less time than handing them to another thread.
_MIN_WALKS_PER_TASK = 2560
_NONE_SKIPPED = np.empty((0, 0), np.bool_)


class PackedTree(NamedTuple):
    """One grown tree, before it joins a `TreeEnsemble`."""

    nodes: Array
    covers: Floats
    values: Floats
    gains: Floats
    """For each column, how much the splits on it lowered the cost."""


def pack_tree(
    grown: Array, column_count: int, values: Floats, value_rows: Ints | None = None
) -> PackedTree:
    """Pack the `grown` nodes of a tree. Its leaves take the rows of `values` in order.

    If `value_rows` is given, it names each leaf's row instead.
    """
    nodes, covers = np.empty((len(grown), 4), np.uint32), np.empty(len(grown), np.float32)
    rows = np.arange(len(values)) if value_rows is None else value_rows
    gains = np.zeros(column_count)
    pack_nodes(grown, rows.astype(np.uint32), np.frombuffer(nodes, PACKED_NODE), covers, gains)
    return PackedTree(nodes, covers, np.array(values, np.float64), gains)


class TreeEnsemble(Stored, tag="tree_ensemble"):
    """Predicts `base` plus the sum of its trees' leaf values divided by `divisor`.

    If a leaf has fewer values than there are outputs, the trees take the outputs in turn, as in
    boosting with one tree for each class.
    """

    encoder: TargetEncoder
    nodes: Array
    """Four 32-bit words for each node, which `PACKED_NODE` describes."""
    covers: Floats
    """The share of its tree's training weight that reached each node."""
    roots: Array
    """The position of each tree's first node."""
    values: Floats
    """The table of leaf values. Several leaves may share a row."""
    base: Floats
    divisor: float
    importances: Floats
    """Each feature's share of the gain of all splits."""
    blends_missing: bool = False
    """Whether a missing value goes down both sides of a split, in the training rows' shares."""

    @classmethod
    def of(
        cls,
        encoder: TargetEncoder,
        trees: Sequence[PackedTree],
        base: Floats,
        divisor: float = 1,
        *,
        shared: Floats | None = None,
        blends_missing: bool = False,
    ) -> Self:
        """Join `trees` into one table.

        A tree's value rows count through the `shared` values first, if given, and then its own.
        """
        nodes = np.concatenate([tree.nodes for tree in trees])
        roots = np.cumsum([0, *(len(tree.nodes) for tree in trees[:-1])]).astype(np.uint32)
        common = [] if shared is None else [shared]
        first_own, earlier_values = sum(map(len, common)), 0
        for root, tree in zip(roots.tolist(), trees, strict=True):
            own = np.frombuffer(nodes[root : root + len(tree.nodes)], PACKED_NODE)
            relocate(own, root, first_own, earlier_values)
            earlier_values += len(tree.values)
        gains = np.sum([tree.gains for tree in trees], axis=0)
        return cls(
            encoder=encoder,
            nodes=nodes,
            covers=np.concatenate([tree.covers for tree in trees]),
            roots=roots,
            values=np.concatenate(common + [tree.values for tree in trees]),
            base=np.array(base, np.float64),
            divisor=float(divisor),
            importances=encoder.feature_shares(gains),
            blends_missing=blends_missing,
        )

    @property
    def leaf_count(self) -> int:
        return (len(self.nodes) + len(self.roots)) // 2

    def outputs(self, X: Matrix, skipped: Array = _NONE_SKIPPED) -> Floats:
        """Predict rows by outputs. `skipped`, rows by trees, marks trees to leave out."""
        outputs = np.empty((len(X), len(self.base)))
        if len(X) <= _ROWS_PER_TASK:
            self._predict(X, skipped, outputs)
        else:
            parallel_map(
                lambda rows: self._predict(X[rows], skipped[rows], outputs[rows]),
                chunks(len(X), max(_ROWS_PER_TASK, _MIN_WALKS_PER_TASK // len(self.roots))),
            )
        return outputs

    def shapley_values(self, X: Matrix) -> tuple[Floats, Floats]:
        """Return the mean output, and each row's Shapley values as rows by features by outputs."""
        mean, depth = self._mean_and_depth
        (pairs, quadrature), width = self._pairs_and_quadrature, X.shape[1]
        contributions = np.zeros((len(X), width + len(pairs), len(self.base)))
        parallel_map(
            lambda row: add_shapley_values(
                X[row : row + 1],
                self._arrays,
                self.blends_missing,
                depth,
                quadrature,
                contributions[row],
            ),
            range(len(X)),
        )
        for at, pair in enumerate(pairs, width):
            half = contributions[:, at] / 2
            for feature in pair:
                contributions[:, feature] += half
        return mean, contributions[:, :width]

    def verify(self) -> None:
        roots, sizes = read_only(self.roots), (len(self.values), 2 * len(self.encoder))
        if not (self._has_valid_shapes() and _are_linked(self._nodes, roots, *sizes)):
            raise DamagedModelError("The nodes of its trees do not fit together.")

    def _predict(self, X: Matrix, skipped: Array, outputs: Floats) -> None:
        if self.blends_missing:
            outputs[:] = 0
            predict_blended(X, self._arrays, outputs)
            outputs[:] = self.base + outputs / self.divisor
        else:
            predict(X, self._plain_arrays, skipped, outputs)

    @property
    def _nodes(self) -> Array:
        return read_only(self.nodes.view(PACKED_NODE)[:, 0])

    @cached_property
    def _arrays(self) -> EnsembleArrays:
        return EnsembleArrays(
            layout=read_only(self.encoder.layout),
            tables=read_only(self.encoder.tables),
            nodes=self._nodes,
            covers=read_only(self.covers),
            roots=read_only(self.roots),
            values=read_only(self.values),
            base=read_only(self.base),
            divisor=self.divisor,
        )

    @cached_property
    def _plain_arrays(self) -> Any:
        """Numba recognises a plain tuple half a microsecond sooner, which one row notices."""
        return tuple(self._arrays)

    @cached_property
    def _mean_and_depth(self) -> tuple[Floats, int]:
        """The mean output and the greatest depth, from a row in which every value is missing."""
        sums, unknown = np.zeros(len(self.base)), np.full(2 * len(self.encoder), np.inf)
        depth = add_blended(unknown, self._arrays, sums)
        return self.base + sums / self.divisor, depth

    @cached_property
    def _pairs_and_quadrature(self) -> tuple[list[list[int]], tuple[Floats, Floats]]:
        """The paired features, and the points and weights that integrate any path exactly."""
        pairs, depth = self.encoder.pairs.tolist(), self._mean_and_depth[1]
        count = min(depth, self.encoder.feature_count + len(pairs)) // 2 + 1
        points, weights = np.polynomial.legendre.leggauss(count)
        return pairs, ((points + 1) / 2, weights / 2 / self.divisor)

    def _has_valid_shapes(self) -> bool:
        return bool(
            self.nodes.dtype == self.roots.dtype == np.uint32
            and self.nodes.shape == (*self.covers.shape, 4)
            and (self.covers.ndim, self.roots.ndim, self.base.ndim, self.values.ndim)
            == (1, 1, 1, 2)
            and 0 < self.values.shape[1] <= len(self.base)
            and len(self.base) % self.values.shape[1] == 0
            and (self.covers > 0).all()
        )


@kernel
def _are_linked(nodes: Array, roots: Array, value_rows: int, cells: int) -> bool:
    """Check that steps lead forwards, leaves have values and each node is reached in one way."""
    count = len(nodes)
    is_reached, ways = np.zeros(count, np.bool_), len(roots)
    for root in roots:
        if root >= count:
            return False
        is_reached[root] = True
    for at in range(count):
        node = nodes[at]
        if not is_reached[at] or node.cell >= cells:
            return False
        if np.isnan(node.threshold):
            if node.child != at or node.value_row >= value_rows:
                return False
        elif at < node.child < count - 1:
            is_reached[node.child] = is_reached[node.child + 1] = True
            ways += 2
        else:
            return False
    return ways == count
