"""A decision tree in words: nested for drawing, and as one rule a leaf."""

import math
from typing import Any, NamedTuple

import numpy as np

from algorithms.arrays import Array
from algorithms.features import Features
from algorithms.stored import Stored
from algorithms.trees.columns import Columns
from algorithms.trees.nodes import LARGEST
from algorithms.trees.outline import Outline
from algorithms.trees.pruning import paying

_MAX_NODES = 200
# JSON readers and writers limit nesting.
_MAX_DEPTH = 30
_MAX_NAMES = 8


class _Range(NamedTuple):
    """The values of one feature that reach a node."""

    low: float = -math.inf
    high: float = math.inf
    levels: Array | None = None
    missing: bool = False


class Sketch(Stored, tag="tree_summary"):
    """The part of a tree that most rows pass through, small enough to read."""

    outline: Outline
    continues: Array
    """Whether the whole tree has a split at each node."""
    has_missing: Array
    """For each feature, whether its missing values in training were sent down one branch."""

    @classmethod
    def of(cls, tree: Outline, has_missing: Array) -> "Sketch":
        heaviest = np.argsort(-tree.weight * (tree.fan > 0), kind="stable")[:_MAX_NODES]
        shown, depths, parents = np.zeros(len(tree)), {-1: 0}, tree.parents()
        room = max(_MAX_NODES, tree.fan[0])
        for at in heaviest.tolist():
            depth = depths.get(parents[at], _MAX_DEPTH) + 1
            if depth <= _MAX_DEPTH and 0 < tree.fan[at] <= room:
                shown[at], depths[at], room = 1, depth, room - tree.fan[at]
        splits = paying(tree, shown, look_ahead=False)
        continues = tree.fan[np.append(True, splits[parents[1:]])] > 0
        return cls(outline=tree.keeping(splits), continues=continues, has_missing=has_missing)

    def describe(
        self, columns: Columns, features: Features, classes: Array | None
    ) -> dict[str, Any]:
        """The summary's `tree` and `rules`."""
        tree, rules = self.outline, []

        def visit(at: int, ranges: dict[int, _Range]) -> dict[str, Any]:
            node = {"rows": round(float(tree.weight[at]), 2)} | _answer(tree.means[at], classes)
            if not tree.fan[at]:
                node |= {"truncated": True} if self.continues[at] else {}
                rules.append(_rule(node, ranges, features))
                return node
            feature = int(columns.features[tree.column[at]])
            so_far = ranges.get(feature, _Range(missing=bool(self.has_missing[feature])))
            branches = []
            for child in tree.children(at):
                narrower = self._narrowed(so_far, at, child, columns, features)
                condition = _condition(narrower, feature, features)
                branches.append({"when": condition} | visit(child, ranges | {feature: narrower}))
            return node | {"column": features.names[feature], "branches": branches}

        return {"tree": visit(0, {}), "rules": rules}

    def _narrowed(
        self, so_far: _Range, at: int, child: int, columns: Columns, features: Features
    ) -> _Range:
        tree = self.outline
        if tree.level[child] >= 0:
            return _Range(levels=tree.level[child : child + 1])
        right, threshold = child != tree.child[at], float(tree.threshold[at])
        table, missing = columns.table(tree.column[at]), right == tree.missing_right[at]
        names = features.levels.get(int(columns.features[tree.column[at]]))
        if names is None:
            low = max(so_far.low, threshold) if right else so_far.low
            high = so_far.high if right else min(so_far.high, threshold)
            return _Range(low, high, missing=so_far.missing and missing)
        if table is None:
            table = np.append(np.arange(len(names)), np.nan)
        passes = np.where(np.isnan(table), missing, (table > threshold) == right)
        levels = np.flatnonzero(~np.isnan(table[:-1])) if so_far.levels is None else so_far.levels
        return _Range(levels=levels[passes[levels]], missing=so_far.missing and passes[-1])


def _answer(means: Array, classes: Array | None) -> dict[str, Any]:
    if classes is None:
        return {"prediction": float(means[0])}
    return {"prediction": classes.tolist()[means.argmax()], "probability": float(means.max())}


def _rule(node: dict[str, Any], ranges: dict[int, _Range], features: Features) -> str:
    conditions = []
    for feature, values in ranges.items():
        condition = _condition(values, feature, features)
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


def _condition(values: _Range, feature: int, features: Features) -> str:
    name = features.names[feature]
    if values.levels is not None:
        names = [features.levels[feature][code] for code in values.levels[:_MAX_NAMES]]
        if len(values.levels) > _MAX_NAMES:
            names.append(f"and {len(values.levels) - _MAX_NAMES:,} more")
        if not names:
            return f"{name} is missing"
        text = f"{name} = {names[0]}" if len(names) == 1 else f"{name} in {{{', '.join(names)}}}"
    elif values.low >= LARGEST:
        return f"{name} is missing"
    elif values.high >= LARGEST:
        text = f"{name} > {values.low:.15g}" if values.low > -math.inf else f"{name} has a value"
    else:
        lower = f"{values.low:.15g} < " if values.low > -math.inf else ""
        text = f"{lower}{name} <= {values.high:.15g}"
    return f"{text} or missing" if values.missing else text
