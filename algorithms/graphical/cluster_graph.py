"""Inference in a Markov network: a junction tree where one fits, else loopy belief propagation."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.graphical.message_kernels import (
    Layout,
    MessageWorkspace,
    assign,
    calibrate,
    log_partition,
)
from algorithms.graphical.structure import Scope

_GIBBS_SWEEPS = 30
_GREEDY_SWEEPS = 10


class ClusterGraph:
    """The graph that messages pass over, with a cluster for each variable and each factor.

    Args:
        sizes: The number of values of each variable.
        scopes: The sorted variables of each factor. The first scopes are each variable alone.
        cliques: The result of `structure.eliminate`, which adds a cluster for each clique and makes
            the graph a junction tree. With None, the graph may have loops.
        sweeps: The most sweeps of messages, if the graph may have loops.
    """

    def __init__(
        self, sizes: list[int], scopes: list[Scope], cliques: dict[int, Scope] | None, sweeps: int
    ) -> None:
        self.exact = cliques is not None
        self.sweeps = 1 if self.exact else sweeps
        clusters = list(dict.fromkeys([*scopes, *(cliques or {}).values()]))
        position_of = {scope: at for at, scope in enumerate(clusters)}
        factors_of: list[list[int]] = [[] for _ in sizes]
        for at, scope in enumerate(scopes):
            for variable in scope:
                factors_of[variable].append(at)
        if cliques is None:
            edges = [
                (at, variable) for variable, factors in enumerate(factors_of) for at in factors[1:]
            ]
            home_clusters = {variable: variable for variable in range(len(sizes))}
        else:
            home_clusters = {variable: position_of[scope] for variable, scope in cliques.items()}
            edges = _tree_edges(scopes, cliques, home_clusters)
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
        self.decoding_order = np.array(list(home_clusters)[::-1], np.int64)
        self.home_clusters = _flattened([[home_clusters[at]] for at in range(len(sizes))])
        self.factors_of = _flattened(factors_of)
        entries = np.diff(self.layout.bounds)
        self.largest_cluster = int(entries.max())
        self.largest_separator = int(entries[len(clusters) :].max(initial=1))

    @property
    def size(self) -> int:
        """The number of entries in all the tables together."""
        return int(self.layout.bounds[-1])


class Beliefs:
    """One thread's working memory for inference, which handles one row at a time."""

    def __init__(self, graph: ClusterGraph, potentials: Floats) -> None:
        self._graph, self._layout, self._potentials = graph, graph.layout, potentials
        self._tables = np.empty(graph.size)
        self._workspace = MessageWorkspace(
            np.empty(graph.largest_cluster, np.int32), *np.empty((2, graph.largest_separator))
        )
        self.converged = True

    def condition(self, row: Ints, marginals: Floats) -> float:
        """Return log Z given the row's known values, and fill `marginals` for the first tables."""
        self._calibrate(row, maximise=False)
        return log_partition(self._layout, self._tables, marginals)

    def complete(self, row: Ints) -> None:
        """Replace the row's unknown values by those that are jointly most likely."""
        self._calibrate(row, maximise=True)
        self._assign(row, np.zeros((1 + _GREEDY_SWEEPS, self._graph.value_count)))

    def draw(self, rows: Ints, rng: np.random.Generator) -> None:
        """Replace the unknown values of `rows`, which must all be equal, by samples."""
        self._calibrate(rows[0], maximise=False)
        sweeps = 0 if self._graph.exact else _GIBBS_SWEEPS
        for row in rows:
            self._assign(row, rng.gumbel(size=(1 + sweeps, self._graph.value_count)))

    def _calibrate(self, row: Ints, maximise: bool) -> None:
        layout, sweeps = self._layout, self._graph.sweeps
        self.converged = calibrate(
            layout, self._potentials, row, maximise, sweeps, self._tables, self._workspace
        )

    def _assign(self, row: Ints, noise: Floats) -> None:
        """Choose the row's unknown values, using one row of `noise` for each sweep.

        On a tree, one sweep from the root is exact. With loops, each variable first follows its own
        belief, and later sweeps choose it again given its neighbours.
        """
        graph = self._graph
        unknown = graph.decoding_order[row[graph.decoding_order] < 0]
        assign(self._layout, self._tables, unknown, *graph.home_clusters, noise[0], row)
        for sweep_noise in () if graph.exact else noise[1:]:
            assign(self._layout, self._potentials, unknown, *graph.factors_of, sweep_noise, row)


def _tree_edges(
    scopes: list[Scope], cliques: dict[int, Scope], home_clusters: dict[int, int]
) -> list[tuple[int, int]]:
    """Pair each cluster with its parent in the junction tree, leaves first.

    The parent is the clique of whichever of the cluster's variables is eliminated next.
    """
    rank = {variable: at for at, variable in enumerate(cliques)}.__getitem__
    leaves = [(at, home_clusters[min(scope, key=rank)]) for at, scope in enumerate(scopes)]
    inner = [
        (home_clusters[variable], home_clusters[min({*scope} - {variable}, key=rank)])
        for variable, scope in cliques.items()
        if len(scope) > 1
    ]
    return [(at, home) for at, home in leaves if at != home] + inner


def _flattened(lists: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    """Return the lists laid end to end, and where each starts and the last one ends."""
    return np.fromiter(chain.from_iterable(lists), np.int64), np.cumsum([0, *map(len, lists)])
