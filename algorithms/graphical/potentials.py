"""Maximum-likelihood potentials: EM over missing cells, around proportional fitting."""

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

_ROWS_AT_ONCE = 256
_FITTING_SWEEPS = 10
# Table entries that one round may visit to complete rows: some seconds' worth.
_WORK_PER_ROUND = 2**27
_MIN_ROWS = 1000


class Learned(NamedTuple):
    """`curve` is a row's negative log-likelihood before each round."""

    potentials: Floats
    curve: list[float]
    stopped: StopReason


class Learner:
    """At the maximum, each clique's marginal under the model equals its marginal in the rows."""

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
        self._nothing = np.full(len(sizes), -1, np.int32)
        self._total = float(weights.sum())
        partial = (rows < 0).any(axis=1)
        self._partial = _thinned(rows[partial], weights[partial], _WORK_PER_ROUND // graph.size)
        columns, whole = np.ascontiguousarray(rows.T), weights * ~partial
        self._counts = np.concatenate(
            [contingency(columns, sizes, at, whole).ravel() for at in scopes]
        )
        self._alone = [contingency(columns, sizes, (at,), weights) for at in range(len(sizes))]

    def run(
        self, is_forest: bool, iterations: int, tolerance: float, progress: Progress
    ) -> Learned:
        """Start from independent variables."""
        potentials, curve = np.zeros(len(self._uniform)), list[float]()
        for table, counts in zip(self._tables, self._alone, strict=False):
            potentials[table] = np.log(counts + 1 / len(counts))
        for done in range(1, iterations + 1):
            targets, log_likelihood = self._expect(potentials)
            curve.append(-log_likelihood / self._total)
            progress(done / iterations, curve[-1])
            if done > 1 and abs(curve[-2] - curve[-1]) < tolerance:
                return Learned(potentials, curve, "converged")
            potentials = self._forest(targets) if is_forest else self._fitted(potentials, targets)
        return Learned(potentials, curve, "reached the iteration limit")

    def _expect(self, potentials: Floats) -> tuple[Floats, float]:
        """Each table's smoothed marginal in the completed rows, and the rows' log-likelihood."""
        rows, weights = self._partial

        def accumulate(part: slice) -> tuple[Floats, float]:
            beliefs, logs = Beliefs(self._graph, potentials), 0.0
            counts, marginals = np.zeros((2, len(potentials)))
            for row, weight in zip(rows[part], weights[part].tolist(), strict=True):
                logs += weight * beliefs.condition(row, marginals)
                counts += weight * marginals
            return counts, logs

        parts = parallel_map(accumulate, chunks(len(rows), max(_ROWS_AT_ONCE, len(rows) // 16)))
        counts = sum((part[0] for part in parts), self._counts) + self._smoothing * self._uniform
        seen = self._counts > 0
        log_partition = Beliefs(self._graph, potentials).condition(self._nothing, np.empty(0))
        logs = sum(part[1] for part in parts) + self._counts[seen] @ potentials[seen]
        return counts / (self._total + self._smoothing), float(logs - self._total * log_partition)

    def _forest(self, targets: Floats) -> Floats:
        """The closed form: Π P(a) · Π P(a, b) / (P(a) P(b))."""
        potentials = logarithm(targets)
        for scope, table in zip(self._scopes, self._tables, strict=True):
            if len(scope) == 2:
                apart = np.outer(*(targets[self._tables[at]] for at in scope))
                potentials[table] = _log_ratio(targets[table], apart.ravel())
        return potentials

    def _fitted(self, potentials: Floats, targets: Floats) -> Floats:
        """Scale each table in turn so that its marginal is the target."""
        beliefs, marginals = Beliefs(self._graph, potentials), np.empty(len(potentials))
        for _ in range(_FITTING_SWEEPS):
            gap = 0.0
            for table in self._tables:
                beliefs.condition(self._nothing, marginals[: table.stop])
                gap = max(gap, np.abs(targets[table] - marginals[table]).max())
                potentials[table] += _log_ratio(targets[table], marginals[table])
            if gap < 1e-9:
                break
        return potentials


def _thinned(rows: Ints, weights: Floats, most: int) -> tuple[Ints, Floats]:
    """About `most` of the rows, evenly spaced along their weights, standing for them all."""
    if len(rows) <= (most := max(most, _MIN_ROWS)):
        return rows, weights
    step = weights.sum() / most
    marks = np.searchsorted(weights.cumsum(), step * (np.arange(most) + 0.5))
    kept, repeats = np.unique(marks, return_counts=True)
    return rows[kept], step * repeats


def _log_ratio(wanted: Floats, actual: Floats) -> Floats:
    return logarithm(wanted / np.maximum(actual, 1e-300))
