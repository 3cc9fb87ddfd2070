"""A decision tree in words: as nested branches for drawing, and as one rule for each leaf."""

import math
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.features import Features
from algorithms.stored import Stored
from algorithms.trees.nodes import MAX_FLOAT
from algorithms.trees.pruning import profitable_splits
from algorithms.trees.structure import TreeStructure
from algorithms.trees.target_encoding import TargetEncoder

_MAX_NODES = 200
# JSON readers and writers limit nesting.
_MAX_DEPTH = 30
_MAX_NAMES = 8


class _Condition(NamedTuple):
    """The values of one feature that reach a node: a range of numbers, or a set of levels."""

    low: float = -math.inf
    high: float = math.inf
    levels: Array | None = None
    missing: bool = False


class TreeSummary(Stored, tag="tree_summary"):
    """The part of a tree that most rows pass through, which is small enough to read."""

    structure: TreeStructure
    continues: Array
    """For each node, whether the full tree has a split there."""
    has_missing: Array
    """For each feature, whether its missing values in training were sent down one branch."""

    @classmethod
    def of(cls, tree: TreeStructure, has_missing: Array) -> "TreeSummary":
        heaviest = np.argsort(-tree.weight * (tree.child_count > 0), kind="stable")[:_MAX_NODES]
        shown, depths, parents = np.zeros(len(tree)), {-1: 0}, tree.parents()
        room = max(_MAX_NODES, tree.child_count[0])
        for at in heaviest.tolist():
            depth = depths.get(parents[at], _MAX_DEPTH) + 1
            if depth <= _MAX_DEPTH and 0 < tree.child_count[at] <= room:
                shown[at], depths[at], room = 1, depth, room - tree.child_count[at]
        splits = profitable_splits(tree, shown, look_ahead=False)
        continues = tree.child_count[np.append(True, splits[parents[1:]])] > 0
        return cls(structure=tree.pruned(splits), continues=continues, has_missing=has_missing)

    def describe(
        self, encoder: TargetEncoder, features: Features, classes: Array | None
    ) -> dict[str, Any]:
        """Return the `tree` and `rules` entries of the model's summary."""
        tree, rules = self.structure, []

        def visit(at: int, path: dict[int, _Condition]) -> dict[str, Any]:
            node = {"rows": round(float(tree.weight[at]), 2)} | _prediction(tree.means[at], classes)
            if not tree.child_count[at]:
                node |= {"truncated": True} if self.continues[at] else {}
                rules.append(_rule(node, path, features))
                return node
            feature = int(encoder.features[tree.column[at]])
            earlier = path.get(feature, _Condition(missing=bool(self.has_missing[feature])))
            branches = []
            for child in tree.children(at):
                narrower = self._narrowed(earlier, at, child, encoder, features)
                condition = _describe_condition(narrower, feature, features)
                branches.append({"when": condition} | visit(child, path | {feature: narrower}))
            return node | {"column": features.names[feature], "branches": branches}

        return {"tree": visit(0, {}), "rules": rules}

    def _narrowed(
        self, earlier: _Condition, at: int, child: int, encoder: TargetEncoder, features: Features
    ) -> _Condition:
        """Combine the `earlier` condition on a feature with the branch from `at` to `child`."""
        tree = self.structure
        if tree.level[child] >= 0:
            return _Condition(levels=tree.level[child : child + 1])
        right, threshold = child != tree.child[at], float(tree.threshold[at])
        table, missing = encoder.table(tree.column[at]), right == tree.missing_right[at]
        names = features.levels.get(int(encoder.features[tree.column[at]]))
        if names is None:
            low = max(earlier.low, threshold) if right else earlier.low
            high = earlier.high if right else min(earlier.high, threshold)
            return _Condition(low, high, missing=earlier.missing and missing)
        if table is None:
            table = np.append(np.arange(len(names)), np.nan)
        passes = np.where(np.isnan(table), missing, (table > threshold) == right)
        levels = np.flatnonzero(~np.isnan(table[:-1])) if earlier.levels is None else earlier.levels
        return _Condition(levels=levels[passes[levels]], missing=earlier.missing and passes[-1])


def _prediction(means: Array, classes: Array | None) -> dict[str, Any]:
    if classes is None:
        return {"prediction": float(means[0])}
    return {"prediction": classes.tolist()[means.argmax()], "probability": float(means.max())}


def _rule(node: dict[str, Any], path: dict[int, _Condition], features: Features) -> str:
    conditions = []
    for feature, values in path.items():
        condition = _describe_condition(values, feature, features)
        conditions.append(f"({condition})" if condition.endswith(" or missing") else condition)
    answer, notes = node["prediction"], [f"{node['rows']:,.10g} row{'s' * (node['rows'] != 1)}"]
    if "probability" in node:
        notes.append(f"{node['probability']:.0%}")
    else:
        answer = f"{answer:.10g}" if abs(answer) >= 1e6 else f"{answer:.6g}"
    if "truncated" in node:
        notes.append("with further splits")
    opening = f"if {' and '.join(conditions)} then" if conditions else "always"
    return f"{opening} {answer} ({', '.join(notes)})"


def _describe_condition(values: _Condition, feature: int, features: Features) -> str:
    name = features.names[feature]
    if values.levels is not None:
        names = [features.levels[feature][code] for code in values.levels[:_MAX_NAMES]]
        if len(values.levels) > _MAX_NAMES:
            names.append(f"and {len(values.levels) - _MAX_NAMES:,} more")
        if not names:
            return f"{name} is missing"
        text = f"{name} = {names[0]}" if len(names) == 1 else f"{name} in {{{', '.join(names)}}}"
    elif values.low >= MAX_FLOAT:
        return f"{name} is missing"
    elif values.high >= MAX_FLOAT:
        text = f"{name} > {values.low:.15g}" if values.low > -math.inf else f"{name} has a value"
    else:
        lower = f"{values.low:.15g} < " if values.low > -math.inf else ""
        text = f"{lower}{name} <= {values.high:.15g}"
    return f"{text} or missing" if values.missing else text
