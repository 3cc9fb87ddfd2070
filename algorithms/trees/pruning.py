"""Pruning a grown tree, by a cost for each leaf or by its errors on held-out rows."""

from collections.abc import Iterable

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.rows import Block
from algorithms.trees.structure import TreeStructure
from algorithms.trees.target_encoding import TargetEncoder

_ALPHAS_TRIED = 40
_BISECTIONS = 40


def cost_complexity(tree: TreeStructure, alpha: float) -> Array:
    """Mark the splits of the smallest subtree that minimises mean impurity + `alpha` · leaves."""
    return profitable_splits(tree, tree.gain / tree.weight[0] - alpha * (tree.child_count - 1))


def splits_for_leaves(tree: TreeStructure, leaves: int) -> Array:
    """Mark the splits of the largest cost-complexity subtree that has at most this many leaves."""
    low, high = 0.0, 2 * float(tree.gain.sum() / tree.weight[0])
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_large = 1 + cost_complexity(tree, middle) @ (tree.child_count - 1) > leaves
        low, high = (middle, high) if too_large else (low, middle)
    return cost_complexity(tree, high)


def best_alpha(tree: TreeStructure, trials: Iterable[tuple[TreeStructure, Floats]]) -> float:
    """Return the alpha that does best on `trials`: other trees, each with its `held_out_gains`.

    If squared error and misclassification disagree, the lower alpha wins. Misclassification alone
    would drop the splits that find a rare class, and squared error alone would drop those that name
    the right class too confidently.
    """
    alphas = tree.gain.max() / tree.weight[0] * np.append(np.logspace(0, -8, _ALPHAS_TRIED), 0)
    totals = np.sum(
        [[gains @ cost_complexity(trial, alpha) for alpha in alphas] for trial, gains in trials],
        axis=0,
    )
    return float(alphas[totals.argmax(axis=0)].min())


def held_out_gains(tree: TreeStructure, held_out: Block, classes: int) -> Floats:
    """Return how much each split lowers the errors of the held-out rows, as measures by nodes.

    The first measure is squared error. For classes, the second is misclassification. `held_out.X`
    must hold the encoded values of the tree's columns.
    """
    numbers = np.arange(len(tree), dtype=np.float64)[:, None]
    # A tree that predicts each node's own number tells where the rows end.
    finder = tree.to_ensemble(TargetEncoder.identity(held_out.X.shape[1]), numbers)
    at = finder.outputs(held_out.X)[:, 0].astype(np.intp)
    squares, predicted = np.vecdot(tree.means, tree.means), tree.means.argmax(axis=1)

    def losses(at: Ints, y: Array) -> Floats:
        if classes:
            return np.array([squares[at] - 2 * tree.means[at, y], predicted[at] != y])
        return np.array([(y - tree.means[at, 0]) ** 2])

    parents, y, weight = tree.parents(), held_out.y, held_out.weight
    totals = np.zeros((2 if classes else 1, len(tree)))
    while (below_root := at > 0).any():
        at, y, weight = at[below_root], y[below_root], weight[below_root]
        for total, fall in zip(totals, losses(parents[at], y) - losses(at, y), strict=True):
            np.add.at(total, parents[at], weight * fall)
        at = parents[at]
    return totals


def profitable_splits(tree: TreeStructure, profits: Floats, *, look_ahead: bool = True) -> Array:
    """Mark the splits that have a positive profit and whose ancestors are all marked.

    With `look_ahead`, a split's profit includes that of the profitable splits below it.
    """
    kept = np.zeros(len(tree), np.bool_)
    _mark_profitable(tree.child, tree.child_count, profits.copy(), look_ahead, kept)
    return kept


@kernel
def _mark_profitable(
    child: Ints, child_count: Ints, profits: Floats, look_ahead: bool, kept: Array
) -> None:
    """Sum `profits` from the leaves up, in place, then fill `kept` from the root down."""
    for at in range(len(child_count) - 1, -1, -1):
        if look_ahead:
            for below in range(child[at], child[at] + child_count[at]):
                profits[at] += profits[below]
        profits[at] = max(profits[at], 0.0) if child_count[at] else 0.0
    kept[0] = profits[0] > 0
    for at in range(len(child_count)):
        if kept[at]:
            for below in range(child[at], child[at] + child_count[at]):
                kept[below] = profits[below] > 0
