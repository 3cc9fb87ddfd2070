"""Inference in a Markov network: a junction tree where one fits, else loopy belief propagation."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.graphical.message_kernels import Layout, assign, calibrate, log_partition
from algorithms.graphical.structure import Scope

_GIBBS_SWEEPS = 30
_GREEDY_SWEEPS = 10


class ClusterGraph:
    """Has a cluster for each variable, each factor and, given `cliques`, each of those.

    `scopes` are sorted, and begin with each variable alone. `cliques` is `structure.eliminate`'s.
    """

    def __init__(
        self, sizes: list[int], scopes: list[Scope], cliques: dict[int, Scope] | None, sweeps: int
    ) -> None:
        self.exact = cliques is not None
        self.sweeps = 1 if self.exact else sweeps
        clusters = list(dict.fromkeys([*scopes, *(cliques or {}).values()]))
        number = {scope: at for at, scope in enumerate(clusters)}
        holders: list[list[int]] = [[] for _ in sizes]
        for at, scope in enumerate(scopes):
            for variable in scope:
                holders[variable].append(at)
        if cliques is None:
            edges = [(at, variable) for variable, held in enumerate(holders) for at in held[1:]]
            homes = {variable: variable for variable in range(len(sizes))}
        else:
            homes = {variable: number[scope] for variable, scope in cliques.items()}
            edges = _tree_edges(scopes, cliques, homes)
        separators = [sorted({*clusters[one]} & {*clusters[other]}) for one, other in edges]
        tables = [*clusters, *separators]
        inward = [(one, at, other) for at, (one, other) in enumerate(edges, len(clusters))]
        outward = [message[::-1] for message in reversed(inward)]
        members, member_bounds = _flattened(tables)
        self.layout = Layout(
            sizes=np.array(sizes, np.int64),
            members=members,
            member_bounds=member_bounds,
            bounds=np.cumsum([0, *(math.prod(sizes[at] for at in scope) for scope in tables)]),
            clusters=len(clusters),
            schedule=np.array(inward + outward, np.int64).reshape(-1, 3),
        )
        self.value_count = sum(sizes)
        self.downward = np.array(list(homes)[::-1], np.int64)
        self.homes = _flattened([[homes[variable]] for variable in range(len(sizes))])
        self.holders = _flattened(holders)
        entries = np.diff(self.layout.bounds)
        self.largest = int(entries.max()), int(entries[len(clusters) :].max(initial=1))
        """The entries of the largest cluster, and of the largest separator."""

    @property
    def size(self) -> int:
        """The entries of all tables."""
        return int(self.layout.bounds[-1])


class Beliefs:
    """One thread's working memory for questions about one row at a time."""

    def __init__(self, graph: ClusterGraph, potentials: Floats) -> None:
        self._graph, self._layout, self._potentials = graph, graph.layout, potentials
        self._tables = np.empty(graph.size)
        self._scratch = np.empty(graph.largest[0], np.int32), np.empty((2, graph.largest[1]))
        self.settled = True

    def condition(self, row: Ints, marginals: Floats) -> float:
        """log Z given the row's known values. `marginals` gets the first tables' probabilities."""
        self._calibrate(row, maximise=False)
        return log_partition(self._layout, self._tables, marginals)

    def complete(self, row: Ints) -> None:
        """Fill the row's unknown values with the likeliest joint ones."""
        self._calibrate(row, maximise=True)
        self._assign(row, np.zeros((1 + _GREEDY_SWEEPS, self._graph.value_count)))

    def draw(self, rows: Ints, rng: np.random.Generator) -> None:
        """Fill `rows`, which all start alike, with samples of their unknown values."""
        self._calibrate(rows[0], maximise=False)
        sweeps = 0 if self._graph.exact else _GIBBS_SWEEPS
        for row in rows:
            self._assign(row, rng.gumbel(size=(1 + sweeps, self._graph.value_count)))

    def _calibrate(self, row: Ints, maximise: bool) -> None:
        layout, sweeps = self._layout, self._graph.sweeps
        self.settled = calibrate(
            layout, self._potentials, row, maximise, sweeps, self._tables, *self._scratch
        )

    def _assign(self, row: Ints, noise: Floats) -> None:
        """Down the tree; on loops, each variable by its own belief, then by its neighbours."""
        graph = self._graph
        unknown = graph.downward[row[graph.downward] < 0]
        assign(self._layout, self._tables, unknown, *graph.homes, noise[0], row)
        for fresh in () if graph.exact else noise[1:]:
            assign(self._layout, self._potentials, unknown, *graph.holders, fresh, row)


def _tree_edges(
    scopes: list[Scope], cliques: dict[int, Scope], homes: dict[int, int]
) -> list[tuple[int, int]]:
    """Each cluster with its parent, leaves first: the clique of its next variable to go."""
    turn = {variable: at for at, variable in enumerate(cliques)}.__getitem__
    leaves = [(at, homes[min(scope, key=turn)]) for at, scope in enumerate(scopes)]
    inner = [
        (homes[variable], homes[min({*scope} - {variable}, key=turn)])
        for variable, scope in cliques.items()
        if len(scope) > 1
    ]
    return [(at, home) for at, home in leaves if at != home] + inner


def _flattened(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    return np.fromiter(chain.from_iterable(lists), np.int64), np.cumsum([0, *map(len, lists)])
