"""The structure of a Markov network: its cliques, its elimination order, and Chow-Liu trees."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from algorithms.arrays import Floats, Ints
from algorithms.parallel import parallel_map

Scope = tuple[int, ...]
# No table over more variables than this could be stored, so its fill-in is not counted.
_MAX_NEIGHBOURS = 40


def neighbours(scopes: Sequence[Scope], count: int) -> list[set[int]]:
    """Return, for each of `count` variables, the others that share a factor with it."""
    adjacency: list[set[int]] = [set() for _ in range(count)]
    for scope in scopes:
        for variable in scope:
            adjacency[variable].update(scope)
    return [others - {variable} for variable, others in enumerate(adjacency)]


def is_forest(scopes: Sequence[Scope], count: int) -> bool:
    """Tell whether distinct scopes over `count` variables are at most pairs, and form no cycle."""
    if max(map(len, scopes)) > 2:
        return False
    pairs = np.array([scope for scope in scopes if len(scope) == 2], np.int32).reshape(-1, 2)
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return bool(connected_components(graph, directed=False)[0] == count - len(pairs))


def maximal_cliques(adjacency: list[set[int]]) -> Iterator[Scope]:
    """Yield the maximal cliques, by the Bron-Kerbosch algorithm with pivoting."""
    stack: list[tuple[Scope, set[int], set[int]]] = [
        ((first,), {at for at in others if at > first}, {at for at in others if at < first})
        for first, others in enumerate(adjacency)
    ]
    while stack:
        clique, candidates, excluded = stack.pop()
        if not candidates:
            if not excluded:
                yield tuple(sorted(clique))
            continue
        pivot = max((len(adjacency[at] & candidates), at) for at in candidates | excluded)[1]
        for added in sorted(candidates - adjacency[pivot]):
            linked = adjacency[added]
            stack.append(((*clique, added), candidates & linked, excluded & linked))
            candidates.remove(added)
            excluded.add(added)


def eliminate(adjacency: list[set[int]], sizes: list[int], limit: float) -> dict[int, Scope] | None:
    """Eliminate the variables in min-fill order, and return each one's clique in that order.

    The result is None if the cliques' tables would hold more than `limit` entries. `adjacency` is
    changed in the process.
    """

    def cost(variable: int) -> tuple[float, float, int]:
        others = adjacency[variable]
        if len(others) > _MAX_NEIGHBOURS:
            return math.inf, len(others), variable
        fill = sum(len(others - adjacency[other]) - 1 for other in others)
        return fill, math.prod(sizes[other] for other in others), variable

    costs = [cost(variable) for variable in range(len(sizes))]
    queue, cliques = sorted(costs), dict[int, Scope]()
    while queue:
        entry = heapq.heappop(queue)
        if (variable := entry[2]) in cliques or entry != costs[variable]:
            continue
        others = adjacency[variable]
        cliques[variable] = tuple(sorted({variable, *others}))
        if (limit := limit - math.prod(sizes[at] for at in cliques[variable])) < 0:
            return None
        changed = set(others)
        for other in others:
            adjacency[other].remove(variable)
        for one, other in combinations(others, 2):
            if other not in adjacency[one]:
                changed |= adjacency[one] & adjacency[other]
                adjacency[one].add(other)
                adjacency[other].add(one)
        for other in changed:
            costs[other] = cost(other)
            heapq.heappush(queue, costs[other])
    return cliques


def contingency(columns: Ints, sizes: Sequence[int], scope: Scope, weights: Floats) -> Floats:
    """Sum the weights of each combination of `scope`'s values, over rows that have them all."""
    shape = [sizes[at] for at in scope]
    cells, missing = np.zeros(len(weights), np.intp), np.zeros(len(weights), bool)
    for variable in scope:
        cells *= sizes[variable]
        cells += columns[variable]
        missing |= columns[variable] < 0
    cells[missing] = size = math.prod(shape)
    return np.bincount(cells, weights, size + 1)[:-1].reshape(shape)


def chow_liu(columns: Ints, sizes: Sequence[int], weights: Floats) -> list[Scope]:
    """Return the edges of the most likely forest: the spanning tree of most mutual information.

    Each edge is charged one nat for each free parameter, as in AIC. Otherwise columns with many
    values would win by chance.
    """

    def gain(pair: Scope) -> float:
        counts = contingency(columns, sizes, pair, weights)
        margins = counts.sum(axis=0), counts.sum(axis=1)
        total = counts.sum(keepdims=True)
        information = _sum_n_log_n(counts) + _sum_n_log_n(total) - sum(map(_sum_n_log_n, margins))
        free = int(np.count_nonzero(counts) - sum(map(np.count_nonzero, margins))) + 1
        return float(information - max(free, 1))

    gains = np.zeros((len(sizes), len(sizes)))
    gains[np.triu_indices(len(sizes), 1)] = parallel_map(gain, combinations(range(len(sizes)), 2))
    tree = minimum_spanning_tree(-gains.clip(0)).tocoo()
    return sorted((min(pair), max(pair)) for pair in np.transpose(tree.coords).tolist())


def _sum_n_log_n(counts: Floats) -> float:
    present = counts[counts > 0]
    return float(present @ np.log(present))
