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
    """The largest price that does best on `trials`: trees, with their splits' `benefits`."""
    dearest = tree.gain.max() / tree.weight[0]
    alphas = dearest * np.append(np.logspace(0, -8, _ALPHAS_TRIED), 0)
    totals = np.zeros(len(alphas))
    for trial, benefit in trials:
        totals += [benefit @ cost_complexity(trial, alpha) for alpha in alphas]
    return float(alphas[totals.argmax()])


def benefits(tree: Outline, held: Block, classes: int, *, mistakes: bool) -> Floats:
    """How much each split lowers the squared error of `held` rows, or their count of `mistakes`.

    `held.X` has the values of the tree's columns.
    """
    numbers = np.arange(len(tree), dtype=np.float64)[:, None]
    at = tree.grove(Columns.plain(held.X.shape[1]), numbers).outputs(held.X)[:, 0].astype(np.intp)
    squares, guesses = np.vecdot(tree.means, tree.means), tree.means.argmax(axis=1)

    def loss(at: Ints, y: Floats) -> Floats:
        if not classes:
            return np.asarray((y - tree.means[at, 0]) ** 2)
        codes = y.astype(np.intp)
        losses: Floats = (
            1.0 * (guesses[at] != codes) if mistakes else squares[at] - 2 * tree.means[at, codes]
        )
        return losses

    parents, totals, y, weight = tree.parents(), np.zeros(len(tree)), held.y, held.weight
    while (below_root := at > 0).any():
        at, y, weight = at[below_root], y[below_root], weight[below_root]
        np.add.at(totals, parents[at], weight * (loss(parents[at], y) - loss(at, y)))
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
