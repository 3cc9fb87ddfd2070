"""One CART tree on all cores: its trunk first, then the subtrees below that side by side."""

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.parallel import parallel_map
from algorithms.trees.bins import Bins
from algorithms.trees.cart import Limits, Sample, class_weights, grow_cart
from algorithms.trees.outline import Outline

_MIN_ROWS_TO_SHARE = 10_000
_SUBTREE_SHARE = 1 / 4


def grow_outline(sample: Sample, rows: Ints, limits: Limits, order: Ints) -> Outline:
    """The CART tree of `rows`. Of columns that tie, the first in `order` is taken."""
    rows = rows.astype(np.uint32)
    if len(rows) < _MIN_ROWS_TO_SHARE:
        draft = _grow(sample, rows, limits, order)
    else:
        draft = _grow_in_parts(sample, rows, limits, order)
    if not sample.classes:
        return Outline.of_draft(draft, draft["value"][:, None].copy())
    memory.require(16 * len(draft) * sample.classes, "This tree", "set max_depth or min_leaf")
    weights = class_weights(sample, rows, draft)
    return Outline.of_draft(draft, weights / weights.sum(axis=1, keepdims=True))


def root_splits(sample: Sample, limits: Limits) -> tuple[Floats, Floats]:
    """Each column's best fall in impurity at the root (-1 with no split), and its threshold."""

    def stump(column: int) -> tuple[float, float]:
        one = slice(column, column + 1)
        bins = Bins(*(part[one] for part in sample.bins))
        rows = np.arange(len(sample.y), dtype=np.uint32)
        alone = sample._replace(bins=bins, codes=sample.codes[one])
        root = _grow(alone, rows, limits._replace(max_depth=1, min_gain=0.0), np.arange(1))[0]
        return root["gain"] / root["weight"] if root["child"] else -1, root["threshold"]

    gains, thresholds = np.array(parallel_map(stump, range(len(sample.codes)))).T
    return gains, thresholds


def _grow(sample: Sample, rows: Array, limits: Limits, order: Ints) -> Array:
    """Every column is tried, so no random number is drawn."""
    return grow_cart(sample, rows, limits, np.zeros(1, np.uint64), order)


def _grow_in_parts(sample: Sample, rows: Array, limits: Limits, order: Ints) -> Array:
    small = int(len(rows) * _SUBTREE_SHARE)
    trunk = _grow(sample, rows, limits._replace(min_rows=small), order)
    counts = trunk["stop"] - trunk["start"]
    buds = np.flatnonzero((trunk["child"] == 0) & (counts < small))
    buds = buds[np.argsort(-counts[buds], kind="stable")]

    def subtree(bud: int) -> Array:
        start, stop, depth = trunk[["start", "stop", "depth"]][bud].item()
        below = limits._replace(max_depth=limits.max_depth - depth)
        draft = _grow(sample, rows[start:stop], below, order)
        draft["start"] += start
        draft["stop"] += start
        return draft

    parts, size = [trunk], len(trunk)
    for bud, draft in zip(buds, parallel_map(subtree, buds.tolist()), strict=True):
        draft["child"][draft["child"] > 0] += size - 1
        trunk[bud] = draft[0]
        parts.append(draft[1:])
        size += len(draft) - 1
    return np.concatenate(parts)
