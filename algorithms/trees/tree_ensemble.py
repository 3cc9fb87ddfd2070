"""Grown trees in one table of nodes: what every tree model stores, predicts and explains with."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints, Matrix
from algorithms.errors import DamagedModelError
from algorithms.parallel import chunks, parallel_map
from algorithms.stored import Stored, read_only
from algorithms.trees.columns import Columns
from algorithms.trees.nodes import NODE
from algorithms.trees.packing import pack, relocate
from algorithms.trees.shapley import add_blended, add_shapley_values, sum_blended
from algorithms.trees.walk import sum_leaves

_ROWS_PER_TASK = 512
# Fewer walks take less time than handing them to another thread.
_MIN_WALKS_PER_TASK = 2560
_NONE_SKIPPED = np.empty((0, 0), np.bool_)


class Tree(NamedTuple):
    """One grown tree, before it joins a `TreeEnsemble`."""

    nodes: Array
    covers: Floats
    values: Floats
    gains: Floats
    """By column: how much its splits lowered the cost."""


def packed(draft: Array, columns: int, values: Floats, value_rows: Ints | None = None) -> Tree:
    """The tree of a draft whose leaves, in order, have `values`, or those at `value_rows`."""
    nodes, covers = np.empty((len(draft), 4), np.uint32), np.empty(len(draft), np.float32)
    rows = np.arange(len(values)) if value_rows is None else value_rows
    gains = np.zeros(columns)
    pack(draft, rows.astype(np.uint32), np.frombuffer(nodes, NODE), covers, gains)
    return Tree(nodes, covers, np.array(values, np.float64), gains)


class TreeEnsemble(Stored, tag="tree_ensemble"):
    """Answers `base` plus the sum of its trees' leaves over `divisor`.

    Trees whose values are narrower than `base` take turns over its entries.
    """

    columns: Columns
    nodes: Array
    """Nodes by four 32-bit words, which `NODE` describes."""
    covers: Floats
    """The share of its tree's training weight that reached each node."""
    roots: Array
    values: Floats
    base: Floats
    divisor: float
    importances: Floats
    """Each feature's share of the gain of all splits."""
    blends: bool = False
    """A missing value goes down both sides of a split, in the shares that training rows did."""

    @classmethod
    def of(
        cls,
        columns: Columns,
        trees: Sequence[Tree],
        base: Floats,
        divisor: float = 1,
        *,
        shared: Floats | None = None,
        blends: bool = False,
    ) -> Self:
        """Join `trees`. Each counts its value rows through the `shared` ones, then its own."""
        nodes = np.concatenate([tree.nodes for tree in trees])
        roots = np.cumsum([0, *(len(tree.nodes) for tree in trees[:-1])]).astype(np.uint32)
        common = [] if shared is None else [shared]
        first_own, earlier_values = sum(map(len, common)), 0
        for root, tree in zip(roots.tolist(), trees, strict=True):
            own = np.frombuffer(nodes[root : root + len(tree.nodes)], NODE)
            relocate(own, root, first_own, earlier_values)
            earlier_values += len(tree.values)
        gains = np.sum([tree.gains for tree in trees], axis=0)
        return cls(
            columns=columns,
            nodes=nodes,
            covers=np.concatenate([tree.covers for tree in trees]),
            roots=roots,
            values=np.concatenate(common + [tree.values for tree in trees]),
            base=np.array(base, np.float64),
            divisor=float(divisor),
            importances=columns.shares(np.arange(len(columns)), gains),
            blends=blends,
        )

    @property
    def leaf_count(self) -> int:
        return (len(self.nodes) + len(self.roots)) // 2

    def reading(self, columns: Columns) -> Self:
        """The same trees, with their columns' values read in another way."""
        return replace(self, columns=columns)

    def outputs(self, X: Matrix, skipped: Array = _NONE_SKIPPED) -> Floats:
        """Rows by outputs. `skipped`, rows by trees, leaves some trees out of some rows' sums."""
        outputs = np.empty((len(X), len(self.base)))
        if len(X) <= _ROWS_PER_TASK:
            self._answer(X, skipped, outputs)
        else:
            parallel_map(
                lambda rows: self._answer(X[rows], skipped[rows], outputs[rows]),
                chunks(len(X), max(_ROWS_PER_TASK, _MIN_WALKS_PER_TASK // len(self.roots))),
            )
        return outputs

    def shapley_values(self, X: Matrix) -> tuple[Floats, Floats]:
        """The mean output, and rows by features by outputs: what moved each row away from it."""
        mean, depth = self._mean_and_depth
        points, weights = np.polynomial.legendre.leggauss(min(depth, X.shape[1]) // 2 + 1)
        rule = (points + 1) / 2, weights / 2 / self.divisor
        contributions = np.zeros((*X.shape, len(self.base)))
        parallel_map(
            lambda row: add_shapley_values(
                X[row : row + 1], *self._covered, self.blends, depth, *rule, contributions[row]
            ),
            range(len(X)),
        )
        return mean, contributions

    def verify(self) -> None:
        if not (self._well_shaped() and self._well_linked()):
            raise DamagedModelError("The nodes of its trees do not fit together.")

    def _answer(self, X: Matrix, skipped: Array, outputs: Floats) -> None:
        if self.blends:
            outputs[:] = 0
            sum_blended(X, *self._covered, outputs)
            outputs[:] = self.base + outputs / self.divisor
        else:
            sum_leaves(X, *self._walked, self.divisor, skipped, outputs)

    @cached_property
    def _walked(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        layout, tables, nodes, _, roots, values = self._covered
        return layout, tables, nodes, roots, values, read_only(self.base)

    @cached_property
    def _covered(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        return (
            read_only(self.columns.layout),
            read_only(self.columns.tables),
            read_only(self.nodes.view(NODE)[:, 0]),
            read_only(self.covers),
            read_only(self.roots),
            read_only(self.values),
        )

    @cached_property
    def _mean_and_depth(self) -> tuple[Floats, int]:
        sums, unknown = np.zeros(len(self.base)), np.full(2 * len(self.columns), np.inf)
        depth = add_blended(unknown, *self._covered[2:], sums)
        return self.base + sums / self.divisor, depth

    def _well_shaped(self) -> bool:
        return bool(
            self.nodes.dtype == self.roots.dtype == np.uint32
            and self.nodes.shape == (*self.covers.shape, 4)
            and (self.covers.ndim, self.roots.ndim, self.base.ndim, self.values.ndim)
            == (1, 1, 1, 2)
            and 0 < self.values.shape[1] <= len(self.base)
            and len(self.base) % self.values.shape[1] == 0
            and (self.covers > 0).all()
        )

    def _well_linked(self) -> bool:
        """Every step leads forwards, every walk ends at a value, and every node has one parent."""
        nodes, count = self.nodes.view(NODE)[:, 0], len(self.nodes)
        leaf, positions = np.isnan(nodes["threshold"]), np.arange(count, dtype=np.uint32)
        child = nodes["child"]
        if not (
            np.where(leaf, child == positions, (child > positions) & (child < count - 1)).all()
            and (nodes["value_row"][leaf] < len(self.values)).all()
            and (nodes["cell"] < 2 * len(self.columns)).all()
            and (self.roots < count).all()
        ):
            return False
        first, reached = child[~leaf], np.zeros(count, np.bool_)
        reached[self.roots] = reached[first] = reached[first + 1] = True
        return bool(reached.all()) and len(self.roots) + 2 * len(first) == count
