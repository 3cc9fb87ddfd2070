"""Cutting a grown tree back, by the price of its leaves or by what held-out rows make of them."""

from collections.abc import Iterable

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.rows import Block
from algorithms.trees.columns import Columns
from algorithms.trees.outline import Outline

_ALPHAS_TRIED = 40


def cost_complexity(tree: Outline, alpha: float) -> Array:
    """The splits of the smallest subtree with the least mean impurity + `alpha` · leaves."""
    return paying(tree, tree.gain / tree.weight[0] - alpha * (tree.fan - 1))


def best_alpha(tree: Outline, trials: Iterable[tuple[Outline, Floats]]) -> float:
    """The price that does best on `trials`: trees, with their splits' `benefits`.

    Where the measures disagree, the lower price wins: mistakes alone would drop the splits that
    find a rare class, and squared error alone those that name the right one too confidently.
    """
    alphas = tree.gain.max() / tree.weight[0] * np.append(np.logspace(0, -8, _ALPHAS_TRIED), 0)
    totals = np.sum(
        [
            [benefit @ cost_complexity(trial, alpha) for alpha in alphas]
            for trial, benefit in trials
        ],
        axis=0,
    )
    return float(alphas[totals.argmax(axis=0)].min())


def benefits(tree: Outline, held: Block, classes: int) -> Floats:
    """By split: the fall in the squared error of `held` rows and then, for classes, in mistakes.

    `held.X` has the values of the tree's columns.
    """
    numbers = np.arange(len(tree), dtype=np.float64)[:, None]
    at = tree.grove(Columns.plain(held.X.shape[1]), numbers).outputs(held.X)[:, 0].astype(np.intp)
    squares, guesses = np.vecdot(tree.means, tree.means), tree.means.argmax(axis=1)

    def losses(at: Ints, y: Array) -> Floats:
        if classes:
            return np.array([squares[at] - 2 * tree.means[at, y], guesses[at] != y])
        return np.array([(y - tree.means[at, 0]) ** 2])

    parents, y, weight = tree.parents(), held.y, held.weight
    totals = np.zeros((2 if classes else 1, len(tree)))
    while (below_root := at > 0).any():
        at, y, weight = at[below_root], y[below_root], weight[below_root]
        for total, fall in zip(totals, losses(parents[at], y) - losses(at, y), strict=True):
            np.add.at(total, parents[at], weight * fall)
        at = parents[at]
    return totals


def paying(tree: Outline, profits: Floats, *, look_ahead: bool = True) -> Array:
    """The splits that make a profit: with the best of those below them, or else on their own."""
    kept = np.zeros(len(tree), np.bool_)
    _mark_paying(tree.child, tree.fan, profits.copy(), look_ahead, kept)
    return kept


@kernel
def _mark_paying(child: Ints, fan: Ints, profits: Floats, look_ahead: bool, kept: Array) -> None:
    for at in range(len(fan) - 1, -1, -1):
        if look_ahead:
            for below in range(child[at], child[at] + fan[at]):
                profits[at] += profits[below]
        profits[at] = max(profits[at], 0.0) if fan[at] else 0.0
    kept[0] = profits[0] > 0
    for at in range(len(fan)):
        if kept[at]:
            for below in range(child[at], child[at] + fan[at]):
                kept[below] = profits[below] > 0
