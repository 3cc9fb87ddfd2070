"""One decision tree as its textbook draws it: any number of branches, an answer at every node."""

from dataclasses import replace
from typing import Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.stored import Stored
from algorithms.trees.columns import Columns
from algorithms.trees.nodes import DRAFT
from algorithms.trees.tree_ensemble import TreeEnsemble, packed

_BY_NODE = ("fan", "column", "threshold", "missing_right", "level", "weight", "gain", "means")


class Outline(Stored, tag="tree_structure"):
    """One entry a node. A node's children are adjacent, and come after it."""

    child: Ints
    fan: Ints
    """How many children; 0 in a leaf."""
    column: Ints
    threshold: Floats
    missing_right: Array
    level: Ints
    """The category's code that leads here from the parent; -1 if a threshold does."""
    weight: Floats
    gain: Floats
    """The fall in impurity at this node's split, times its weight."""
    means: Floats
    """Nodes by outputs: each class's share, or the mean target."""

    @classmethod
    def of_draft(cls, draft: Array, means: Floats) -> Self:
        names = ("child", "column", "threshold", "missing_right", "weight", "gain")
        return cls(
            **{name: draft[name].copy() for name in names},
            fan=2 * (draft["child"] > 0).astype(np.int32),
            level=np.full(len(draft), -1, np.int32),
            means=means,
        )

    def __len__(self) -> int:
        return len(self.fan)

    def children(self, at: int) -> range:
        return range(self.child[at], self.child[at] + self.fan[at])

    def parents(self) -> Ints:
        """Each node's parent; -1 for the root."""
        splits = np.flatnonzero(self.fan)
        splits = splits[np.argsort(self.child[splits], kind="stable")]
        return np.append(-1, np.repeat(splits, self.fan[splits]))

    def keeping(self, splits: Array) -> Self:
        """The tree with only the marked `splits`, which must include their own ancestors."""
        kept = np.append(True, splits[self.parents()[1:]])
        fields = {name: getattr(self, name)[kept] for name in _BY_NODE}
        fields["fan"] = fields["fan"] * splits[kept]
        child = ((np.cumsum(kept) - 1)[self.child] * splits)[kept].astype(np.int32)
        return replace(self, child=child, **fields)

    def grove(self, columns: Columns, values: Floats, *, blends: bool = False) -> TreeEnsemble:
        """The tree in the predictor's form, each node answering with its row of `values`."""
        draft, origins = self._binary() if (self.level >= 0).any() else self._already_binary()
        tree = packed(draft, len(columns), values[origins[draft["child"] == 0]])
        return TreeEnsemble.of(columns, [tree], np.zeros(values.shape[1]), blends=blends)

    def _already_binary(self) -> tuple[Array, Ints]:
        draft = np.zeros(len(self), DRAFT)
        for name in ("child", "column", "threshold", "missing_right", "weight", "gain"):
            draft[name] = getattr(self, name)
        return draft, np.arange(len(self))

    def _binary(self) -> tuple[Array, Ints]:
        """A draft that finds a node's branch by halving, and the node behind each of its leaves."""
        # An entry is the node that is being left, and its branches that the row may still take.
        entries = [(-1, [(0.0, 0)])]
        records, origins = [], []
        for leaving, branches in entries:
            weight, gain, at = self._weight_of(branches), 0.0, branches[0][1]
            origins.append(leaving if at < 0 else at)
            if len(branches) == 1 and at >= 0 and self.fan[at]:
                leaving, branches, gain = at, self._branches(at), self.gain[at]
            if half := len(branches) // 2:
                right = 2 * self._weight_of(branches[half:]) > weight
                records.append(
                    (weight, gain, len(entries), self.column[leaving], branches[half][0], right)
                )
                entries += [(leaving, branches[:half]), (leaving, branches[half:])]
            else:
                records.append((weight, gain, 0, 0, 0.0, False))
        draft = np.zeros(len(records), DRAFT)
        draft[["weight", "gain", "child", "column", "threshold", "missing_right"]] = records
        return draft, np.array(origins)

    def _branches(self, at: int) -> list[tuple[float, int]]:
        """Where each branch starts, and its node. Levels with no rows here get -1: they stop."""
        first = self.child[at]
        if self.level[first] < 0:
            return [(-np.inf, first), (self.threshold[at], first + 1)]
        branches, expected = [], 0
        for child in self.children(at):
            if self.level[child] > expected:
                branches.append((expected - 0.5, -1))
            branches.append((self.level[child] - 0.5, child))
            expected = self.level[child] + 1
        return [*branches, (expected - 0.5, -1)]

    def _weight_of(self, branches: list[tuple[float, int]]) -> float:
        return float(sum(self.weight[at] for _, at in branches if at >= 0))
