"""One decision tree in textbook form, with any number of branches and a prediction at each node."""

from dataclasses import replace
from typing import Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.stored import Stored
from algorithms.trees.nodes import GROWING_NODE
from algorithms.trees.target_encoding import TargetEncoder
from algorithms.trees.tree_ensemble import TreeEnsemble, pack_tree

_GROWING_FIELDS = ("child", "column", "threshold", "missing_right", "weight", "gain")
_PER_NODE_FIELDS = (*_GROWING_FIELDS[1:], "child_count", "level", "means")


class TreeStructure(Stored, tag="tree_structure"):
    """Parallel arrays with one entry for each node. Siblings are adjacent, after their parent."""

    child: Ints
    """The position of the node's first child."""
    child_count: Ints
    """The number of children, which is 0 for a leaf."""
    column: Ints
    threshold: Floats
    missing_right: Array
    level: Ints
    """The code of the category level that leads here from the parent, or -1 if a threshold does."""
    weight: Floats
    gain: Floats
    """The fall in impurity at this node's split, times its weight."""
    means: Floats
    """Each class's share, or the mean target, as nodes by outputs."""

    @classmethod
    def of_nodes(cls, nodes: Array, means: Floats) -> Self:
        return cls(
            **{name: nodes[name].copy() for name in _GROWING_FIELDS},
            child_count=2 * (nodes["child"] > 0).astype(np.int32),
            level=np.full(len(nodes), -1, np.int32),
            means=means,
        )

    def __len__(self) -> int:
        return len(self.child_count)

    def children(self, at: int) -> range:
        return range(self.child[at], self.child[at] + self.child_count[at])

    def parents(self) -> Ints:
        """Return each node's parent, and -1 for the root."""
        splits = np.flatnonzero(self.child_count)
        splits = splits[np.argsort(self.child[splits], kind="stable")]
        return np.append(-1, np.repeat(splits, self.child_count[splits]))

    def pruned(self, splits: Array) -> Self:
        """Return the tree with only the marked `splits`, which must include their ancestors."""
        kept = np.append(True, splits[self.parents()[1:]])
        fields = {name: getattr(self, name)[kept] for name in _PER_NODE_FIELDS}
        fields["child_count"] = fields["child_count"] * splits[kept]
        child = ((np.cumsum(kept) - 1)[self.child] * splits)[kept].astype(np.int32)
        return replace(self, child=child, **fields)

    def to_ensemble(
        self, encoder: TargetEncoder, values: Floats, *, blends_missing: bool = False
    ) -> TreeEnsemble:
        """Pack the tree for prediction. Each node predicts its row of `values`."""
        has_levels = (self.level >= 0).any()
        nodes, origins = self._binarised_nodes() if has_levels else self._binary_nodes()
        tree = pack_tree(nodes, len(encoder), values[origins[nodes["child"] == 0]])
        return TreeEnsemble.of(
            encoder, [tree], np.zeros(values.shape[1]), blends_missing=blends_missing
        )

    def _binary_nodes(self) -> tuple[Array, Ints]:
        nodes = np.zeros(len(self), GROWING_NODE)
        for name in _GROWING_FIELDS:
            nodes[name] = getattr(self, name)
        return nodes, np.arange(len(self))

    def _binarised_nodes(self) -> tuple[Array, Ints]:
        """Replace each many-way split with a binary search among its branches.

        It returns the new nodes, and for each the original node whose values it predicts.
        """
        # Each entry holds the split that is being searched, and the branches that are still
        # possible.
        entries = [(-1, [(0.0, 0)])]
        records, origins = [], []
        for split_node, branches in entries:
            weight, gain, at = self._weight_of(branches), 0.0, branches[0][1]
            origins.append(split_node if at < 0 else at)
            if len(branches) == 1 and at >= 0 and self.child_count[at]:
                split_node, branches, gain = at, self._branches(at), self.gain[at]
            if half := len(branches) // 2:
                right = 2 * self._weight_of(branches[half:]) > weight
                records.append(
                    (weight, gain, len(entries), self.column[split_node], branches[half][0], right)
                )
                entries += [(split_node, branches[:half]), (split_node, branches[half:])]
            else:
                records.append((weight, gain, 0, 0, 0.0, False))
        nodes = np.zeros(len(records), GROWING_NODE)
        nodes[["weight", "gain", "child", "column", "threshold", "missing_right"]] = records
        return nodes, np.array(origins)

    def _branches(self, at: int) -> list[tuple[float, int]]:
        """Return the lowest value and the child of each branch of node `at`.

        Levels that had no training rows here get the child -1, which predicts as node `at` does.
        """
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
