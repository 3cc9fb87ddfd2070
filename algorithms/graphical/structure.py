"""The shape of a Markov network: its cliques, an order to eliminate it in, and learning a tree."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from algorithms.arrays import Floats, Ints
from algorithms.parallel import parallel_map

Scope = tuple[int, ...]
# No table over more variables than this could be stored, so their fill is not worth counting.
_WIDEST = 40


def neighbours(scopes: Sequence[Scope], count: int) -> list[set[int]]:
    """For each of `count` variables, those that share a factor with it."""
    linked: list[set[int]] = [set() for _ in range(count)]
    for scope in scopes:
        for variable in scope:
            linked[variable].update(scope)
    return [others - {variable} for variable, others in enumerate(linked)]


def maximal_cliques(linked: list[set[int]]) -> Iterator[Scope]:
    """Bron-Kerbosch with a pivot."""
    waiting: list[tuple[Scope, set[int], set[int]]] = [
        ((first,), {at for at in others if at > first}, {at for at in others if at < first})
        for first, others in enumerate(linked)
    ]
    while waiting:
        clique, candidates, excluded = waiting.pop()
        if not candidates:
            if not excluded:
                yield tuple(sorted(clique))
            continue
        pivot = max((len(linked[at] & candidates), at) for at in candidates | excluded)[1]
        for added in sorted(candidates - linked[pivot]):
            waiting.append(((*clique, added), candidates & linked[added], excluded & linked[added]))
            candidates.remove(added)
            excluded.add(added)


def eliminate(linked: list[set[int]], sizes: list[int], limit: float) -> dict[int, Scope] | None:
    """Each variable with its neighbours at its turn, in min-fill order, which `linked` is spent on.

    None if the tables over those cliques would hold more than `limit` entries.
    """

    def cost(variable: int) -> tuple[float, float, int]:
        others = linked[variable]
        if len(others) > _WIDEST:
            return math.inf, len(others), variable
        fill = sum(len(others - linked[other]) - 1 for other in others)
        return fill, math.prod(sizes[other] for other in others), variable

    costs = [cost(variable) for variable in range(len(sizes))]
    queue, cliques = sorted(costs), dict[int, Scope]()
    while queue:
        entry = heapq.heappop(queue)
        if (variable := entry[2]) in cliques or entry != costs[variable]:
            continue
        others = linked[variable]
        cliques[variable] = tuple(sorted({variable, *others}))
        if (limit := limit - math.prod(sizes[at] for at in cliques[variable])) < 0:
            return None
        changed = set(others)
        for other in others:
            linked[other].remove(variable)
        for one, other in combinations(others, 2):
            if other not in linked[one]:
                changed |= linked[one] & linked[other]
                linked[one].add(other)
                linked[other].add(one)
        for other in changed:
            costs[other] = cost(other)
            heapq.heappush(queue, costs[other])
    return cliques


def contingency(columns: Ints, sizes: Sequence[int], scope: Scope, weights: Floats) -> Floats:
    """The weight of each combination of values, among the rows that have all of `scope`."""
    shape = [sizes[at] for at in scope]
    cells, missing = np.zeros(len(weights), np.intp), np.zeros(len(weights), bool)
    for variable in scope:
        cells *= sizes[variable]
        cells += columns[variable]
        missing |= columns[variable] < 0
    cells[missing] = size = math.prod(shape)
    return np.bincount(cells, weights, size + 1)[:-1].reshape(shape)


def chow_liu(columns: Ints, sizes: Sequence[int], weights: Floats) -> list[Scope]:
    """The pairs of the likeliest forest: the spanning tree of the most mutual information.

    A pair pays one nat for each free parameter (AIC), or many-valued columns would win by chance.
    """

    def gain(pair: Scope) -> float:
        counts = contingency(columns, sizes, pair, weights)
        margins = counts.sum(axis=0), counts.sum(axis=1)
        total = counts.sum(keepdims=True)
        information = _log_sum(counts) + _log_sum(total) - sum(map(_log_sum, margins))
        free = int(np.count_nonzero(counts) - sum(map(np.count_nonzero, margins))) + 1
        return float(information - max(free, 1))

    gains = np.zeros((len(sizes), len(sizes)))
    gains[np.triu_indices(len(sizes), 1)] = parallel_map(gain, combinations(range(len(sizes)), 2))
    tree = minimum_spanning_tree(-gains.clip(0)).tocoo()
    return sorted((min(pair), max(pair)) for pair in np.transpose(tree.coords).tolist())


def _log_sum(counts: Floats) -> float:
    """Σ n log n."""
    present = counts[counts > 0]
    return float(present @ np.log(present))
