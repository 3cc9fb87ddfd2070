"""Learns a Markov network's potentials by maximum likelihood.

Expectation-maximisation fills in the missing cells. Its M step has a closed form on a forest, and
otherwise uses iterative proportional fitting (IPF).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.base import Progress
from algorithms.graphical.cluster_graph import Beliefs, ClusterGraph
from algorithms.graphical.probabilities import logarithm
from algorithms.graphical.structure import Scope, contingency
from algorithms.optimize.objective import StopReason
from algorithms.parallel import chunks, parallel_map

_ROWS_PER_CHUNK = 256
_IPF_SWEEPS = 10
# One round may visit this many table entries to complete rows, which takes a few seconds.
_WORK_PER_ROUND = 2**27
_MIN_ROWS = 1000


class PotentialFit(NamedTuple):
    """The result of a fit. `curve` has the mean negative log-likelihood before each round."""

    potentials: Floats
    curve: list[float]
    stopped: StopReason


class PotentialLearner:
    """Finds potentials under which each clique's marginal equals its marginal in the rows.

    Args:
        graph: The cluster graph to run inference on.
        scopes: The variables of each factor, beginning with each variable alone.
        rows: Distinct rows of value codes, with -1 for an unknown value.
        weights: How often each row occurs.
        smoothing: The number of imaginary rows that are spread evenly over each table.
    """

    def __init__(
        self,
        graph: ClusterGraph,
        scopes: list[Scope],
        rows: Ints,
        weights: Floats,
        smoothing: float,
    ) -> None:
        self._graph, self._scopes, self._smoothing = graph, scopes, smoothing
        self._sizes = sizes = graph.layout.sizes.tolist()
        bounds = graph.layout.bounds[: len(scopes) + 1]
        self._tables = [slice(start, stop) for start, stop in pairwise(bounds.tolist())]
        self._uniform = np.repeat(1 / np.diff(bounds), np.diff(bounds))
        self._unknown_row = np.full(len(sizes), -1, np.int32)
        self._total = float(weights.sum())
        is_incomplete = (rows < 0).any(axis=1)
        self._incomplete = _subsample(
            rows[is_incomplete], weights[is_incomplete], _WORK_PER_ROUND // graph.size
        )
        columns, complete_weights = np.ascontiguousarray(rows.T), weights * ~is_incomplete
        self._counts = np.concatenate(
            [contingency(columns, sizes, at, complete_weights).ravel() for at in scopes]
        )
        self._single_counts = [
            contingency(columns, sizes, (at,), weights) for at in range(len(sizes))
        ]

    def run(
        self, is_forest: bool, iterations: int, tolerance: float, progress: Progress
    ) -> PotentialFit:
        """Run EM, starting from independent variables."""
        potentials, curve = np.zeros(len(self._uniform)), list[float]()
        for table, counts in zip(self._tables, self._single_counts, strict=False):
            potentials[table] = np.log(counts + 1 / len(counts))
        for done in range(1, iterations + 1):
            targets, log_likelihood = self._e_step(potentials)
            curve.append(-log_likelihood / self._total)
            progress(done / iterations, curve[-1])
            if done > 1 and abs(curve[-2] - curve[-1]) < tolerance:
                return PotentialFit(potentials, curve, "converged")
            if is_forest:
                potentials = self._solve_forest(targets)
            else:
                potentials = self._fit_proportionally(potentials, targets)
        return PotentialFit(potentials, curve, "reached the iteration limit")

    def _e_step(self, potentials: Floats) -> tuple[Floats, float]:
        """Return each table's smoothed marginal in the completed rows, and their log-likelihood."""
        rows, weights = self._incomplete

        def accumulate(part: slice) -> tuple[Floats, float]:
            beliefs, logs = Beliefs(self._graph, potentials), 0.0
            counts, marginals = np.zeros((2, len(potentials)))
            for row, weight in zip(rows[part], weights[part].tolist(), strict=True):
                logs += weight * beliefs.condition(row, marginals)
                counts += weight * marginals
            return counts, logs

        parts = parallel_map(accumulate, chunks(len(rows), max(_ROWS_PER_CHUNK, len(rows) // 16)))
        counts = sum((part[0] for part in parts), self._counts) + self._smoothing * self._uniform
        seen = self._counts > 0
        log_partition = Beliefs(self._graph, potentials).condition(self._unknown_row, np.empty(0))
        logs = sum(part[1] for part in parts) + self._counts[seen] @ potentials[seen]
        return counts / (self._total + self._smoothing), float(logs - self._total * log_partition)

    def _solve_forest(self, targets: Floats) -> Floats:
        """Return the closed-form solution for a forest, Π P(a) · Π P(a, b) / (P(a) P(b))."""
        potentials = logarithm(targets)
        for scope, table in zip(self._scopes, self._tables, strict=True):
            if len(scope) == 2:
                independent = np.outer(*(targets[self._tables[at]] for at in scope))
                potentials[table] = _log_ratio(targets[table], independent.ravel())
        return potentials

    def _fit_proportionally(self, potentials: Floats, targets: Floats) -> Floats:
        """Scale each table in turn so that its marginal equals its target."""
        beliefs, marginals = Beliefs(self._graph, potentials), np.empty(len(potentials))
        for _ in range(_IPF_SWEEPS):
            gap = 0.0
            for table in self._tables:
                beliefs.condition(self._unknown_row, marginals[: table.stop])
                gap = max(gap, np.abs(targets[table] - marginals[table]).max())
                potentials[table] += _log_ratio(targets[table], marginals[table])
            if gap < 1e-9:
                break
        return potentials


def _subsample(rows: Ints, weights: Floats, max_rows: int) -> tuple[Ints, Floats]:
    """Take a systematic sample of about `max_rows` rows, weighted to stand for them all."""
    if len(rows) <= (max_rows := max(max_rows, _MIN_ROWS)):
        return rows, weights
    step = weights.sum() / max_rows
    sampled = np.searchsorted(weights.cumsum(), step * (np.arange(max_rows) + 0.5))
    kept, repeats = np.unique(sampled, return_counts=True)
    return rows[kept], step * repeats


def _log_ratio(wanted: Floats, actual: Floats) -> Floats:
    return logarithm(wanted / np.maximum(actual, 1e-300))
