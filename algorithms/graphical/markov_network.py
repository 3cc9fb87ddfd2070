"""Markov networks over discrete variables.

P(x) = Π ψ_C(x_C) / Z, with one table of potentials ψ for each clique C.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from algorithms import memory
from algorithms.arrays import Floats, Ints
from algorithms.base import Algorithm, Progress, silent
from algorithms.errors import DamagedModelError, FitError, ParameterError, suggestion
from algorithms.graphical import structure
from algorithms.graphical.cluster_graph import Beliefs, ClusterGraph
from algorithms.graphical.potentials import Learner
from algorithms.graphical.probabilities import as_table, logarithm
from algorithms.graphical.structure import Scope
from algorithms.optimize.objective import downsampled
from algorithms.parallel import chunks, parallel_map, single_threaded_blas
from algorithms.parameters import param
from algorithms.stored import learned

_LARGEST_FACTOR = 2**24
_CLIQUES_SHOWN = 1000
# A table entry takes part in separators and in scratch space too, on a few threads.
_BYTES_PER_ENTRY = 64
_USUAL_SWEEPS = 50


@with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Factor(TypedDict):
    """Potentials as nested lists, one level for each variable in turn."""

    variables: list[str | int]
    """Their names."""
    table: list[Any]
    """A weight, not negative, for each combination of their values."""


class Posterior(NamedTuple):
    """What is known once each row's given values are."""

    marginals: Floats
    """Rows by the values of every variable in turn; NaN for a row that cannot happen."""
    log_probabilities: Floats
    """Of each row's given values."""
    settled: bool
    """False if loopy belief propagation did not converge on some row."""


class MarkovNetwork(Algorithm, tag="markov_network"):
    """Models how fields go together, so that any of them can be filled in from any others.

    Rows hold value codes from 0, and -1 where a value is unknown. Answers are exact, by a
    junction tree, unless `exact` is false: then they come from loopy belief propagation.
    """

    factors: list[Factor] | None = param(
        None, "The potentials of a given network, whose values count from 0."
    )
    cliques: list[list[str | int]] | None = param(
        None, "Groups of columns that interact. Default: the best tree of pairs (Chow-Liu)."
    )
    smoothing: float = param(
        5.0,
        "Imaginary rows, spread over all combinations so that none is impossible.",
        ge=0,
        le=1e9,
        search=(50.0, 5.0, 0.5),
    )
    method: Literal["auto", "loopy"] = param(
        "auto", "`auto` is exact within `max_entries`; `loopy` always approximates."
    )
    max_entries: int = param(
        2**24, "The most numbers in the junction tree's cliques.", ge=1, le=2**28
    )
    sweeps: int = param(500, "The most sweeps of loopy belief propagation.", ge=2, le=100_000)
    iterations: int = param(50, "The most rounds of learning.", ge=1, le=10_000)
    tolerance: float = param(
        1e-4, "Stop when a round changes a row's log-likelihood by less than this.", ge=0
    )

    variables_: list[str] = learned()
    sizes_: list[int] = learned()
    scopes_: list[Scope] = learned()
    junctions_: dict[int, Scope] | None = learned()
    potentials_: Floats = learned()
    log_partition_: float = learned()
    cost_curve_: list[float] = learned()
    stopped_: str = learned()

    @property
    def exact(self) -> bool:
        return self.junctions_ is not None

    @property
    def row_work(self) -> int:
        """About how many table entries the answer for one row visits."""
        return self._graph.size * min(self._graph.sweeps, _USUAL_SWEEPS)

    def check_params(self) -> None:
        if self.factors is not None:
            if self.cliques is not None:
                raise ParameterError("Give `factors` or `cliques`, not both.")
            _read_factors(self.factors)

    def fit(
        self,
        X: Any = None,
        variables: Sequence[str] | None = None,
        sizes: Sequence[int] | None = None,
        *,
        progress: Progress = silent,
    ) -> Self:
        """Learn from rows, with their columns' names and numbers of values; or be `factors`."""
        self._begin_fit()
        if (X is None) == (self.factors is None):
            raise FitError("Give either rows to learn from or `factors`.")
        if self.factors is not None:
            self._become(*_read_factors(self.factors))
        else:
            if not (X := np.asarray(X)).size or X.ndim != 2:
                raise FitError("There must be at least one row and one column to learn from.")
            self.variables_ = list(map(str, variables or range(X.shape[1])))
            self.sizes_ = list(sizes or (X.max(axis=0).clip(0).astype(int) + 1).tolist())
            with single_threaded_blas:
                self._learn(self._checked(X), progress)
        self.log_partition_ = self._beliefs().condition(self._unknown(1)[0], np.empty(0))
        if self.log_partition_ == -np.inf:
            raise FitError("The factors leave no combination of values possible.")
        return self

    def infer(self, X: Any) -> Posterior:
        """Every variable's marginal, and the probability of the known values, for each row."""
        rows = self._checked(X)
        marginals, logs = np.empty((len(rows), sum(self.sizes_))), np.empty(len(rows))

        def answer(beliefs: Beliefs, at: int) -> None:
            logs[at] = beliefs.condition(rows[at], marginals[at])

        settled = self._each_row(len(rows), answer)
        marginals[logs == -np.inf] = np.nan
        return Posterior(marginals, np.minimum(logs - self.log_partition_, 0), settled)

    def predict(self, X: Any) -> Ints:
        """The rows, with their unknown values replaced by the likeliest joint ones."""
        rows = self._checked(X)
        partial = np.flatnonzero((rows < 0).any(axis=1))
        self._each_row(len(partial), lambda beliefs, at: beliefs.complete(rows[partial[at]]))
        return rows

    def sample(self, count: int, seed: int | None = None) -> Ints:
        """New rows. Without a junction tree, each ends a short Gibbs chain of its own."""
        rows = self._unknown(count)
        self._beliefs().draw(rows, np.random.default_rng(seed))
        return rows

    def scopes(self, variables: list[str]) -> list[Scope]:
        """The `cliques` as positions among `variables`, or a `ParameterError`."""
        cliques = [list(map(str, clique)) for clique in self.cliques or () if clique]
        for name in sorted({*chain.from_iterable(cliques)}.difference(variables)):
            hint = suggestion(name, variables)
            raise ParameterError(f"`cliques` names {name!r}, which is not an input{hint}")
        return [tuple(sorted({*map(variables.index, clique)})) for clique in cliques]

    def maximal_cliques(self, limit: int | None = None) -> list[list[str]]:
        """The largest groups of variables that are all linked to one another."""
        found = structure.maximal_cliques(structure.neighbours(self.scopes_, len(self.sizes_)))
        return [[self.variables_[at] for at in clique] for clique in sorted(islice(found, limit))]

    def parameter_count(self) -> int:
        return len(self.potentials_)

    def summary(self) -> dict[str, Any]:
        return {
            "log_partition": self.log_partition_,
            "maximal_cliques": self.maximal_cliques(_CLIQUES_SHOWN),
            "approximate": not self.exact,
            "cost_curve": self.cost_curve_,
            "stopped": self.stopped_,
        }

    def verify(self) -> None:
        count, scopes = len(self.sizes_), [*self.scopes_, *(self.junctions_ or {}).values()]
        if not (
            min(self.sizes_) > 0
            and self.scopes_[:count] == [(at,) for at in range(count)]
            and all(list(scope) == sorted({*scope}) and scope[0] >= 0 for scope in scopes)
            and max(map(max, scopes)) < count
            and len(self.potentials_) == self._graph.layout.bounds[len(self.scopes_)]
        ):
            raise DamagedModelError("Its potentials do not match its variables.")

    def _become(self, sizes: dict[str, int], tables: dict[Scope, Floats]) -> None:
        self.variables_, self.sizes_ = list(sizes), list(sizes.values())
        self._connect(list(tables))
        self.potentials_ = np.concatenate([table.ravel() for table in tables.values()])
        self.cost_curve_, self.stopped_ = [], "the model was given"

    def _learn(self, rows: Ints, progress: Progress) -> None:
        keys = rows.view(f"V{rows.strides[0]}").ravel()
        _, firsts, repeats = np.unique(keys, return_index=True, return_counts=True)
        rows, weights = rows[firsts], repeats.astype(float)
        if self.cliques is None:
            self._connect(structure.chow_liu(np.ascontiguousarray(rows.T), self.sizes_, weights))
        else:
            self._connect(self.scopes(self.variables_))
        learner = Learner(self._graph, self.scopes_, rows, weights, self.smoothing)
        result = learner.run(not self.cliques, self.iterations, self.tolerance, progress)
        self.potentials_, self.stopped_ = result.potentials, result.stopped
        self.cost_curve_ = downsampled(result.curve)

    def _connect(self, scopes: list[Scope]) -> None:
        count = len(self.sizes_)
        self.scopes_ = list(dict.fromkeys([*((at,) for at in range(count)), *scopes]))
        for scope in scopes:
            if (entries := math.prod(self.sizes_[at] for at in scope)) > _LARGEST_FACTOR:
                names = [self.variables_[at] for at in scope]
                raise FitError(f"The clique {names} has {entries:,} combinations: split it.")
        limit = min(self.max_entries, memory.budget() / _BYTES_PER_ENTRY)
        linked = structure.neighbours(self.scopes_, count)
        self.junctions_ = structure.eliminate(linked, self.sizes_, limit * (self.method == "auto"))
        memory.require(
            _BYTES_PER_ENTRY * self._graph.size / 4, "The network", "use smaller cliques"
        )

    def _checked(self, X: Any) -> Ints:
        """A copy of the rows that kernels can trust."""
        self._require_fitted()
        rows = np.asarray(X)
        if rows.ndim != 2 or rows.shape[1] != len(self.sizes_) or rows.dtype.kind not in "iub":
            raise FitError(
                f"Each row needs {len(self.sizes_)} whole numbers, -1 for an unknown one."
            )
        if (beyond := rows >= self.sizes_).any():
            at = beyond.any(axis=0).argmax()
            raise FitError(f"The values of {self.variables_[at]!r} end at {self.sizes_[at] - 1}.")
        return np.array(np.maximum(rows, -1, dtype=np.int64), np.int32, order="C")

    def _unknown(self, count: int) -> Ints:
        self._require_fitted()
        return np.full((count, len(self.sizes_)), -1, np.int32)

    def _each_row(self, count: int, answer: Callable[[Beliefs, int], None]) -> bool:
        """Call `answer` for each row on all cores; return whether the beliefs always settled."""

        def work(part: slice) -> bool:
            beliefs, settled = self._beliefs(), True
            for at in range(part.start, part.stop):
                answer(beliefs, at)
                settled &= beliefs.settled
            return settled

        return all(parallel_map(work, chunks(count, max(1, 2**20 // self._graph.size))))

    def _beliefs(self) -> Beliefs:
        return Beliefs(self._graph, self._potentials)

    @cached_property
    def _potentials(self) -> Floats:
        """A copy, since a kernel compiles again for read-only arrays."""
        return self.potentials_.copy()

    @cached_property
    def _graph(self) -> ClusterGraph:
        return ClusterGraph(self.sizes_, self.scopes_, self.junctions_, self.sweeps)


def _read_factors(factors: list[Factor]) -> tuple[dict[str, int], dict[Scope, Floats]]:
    """How many values each variable has, and the log potentials over each sorted scope."""
    sizes: dict[str, int] = {}
    given = []
    for at, factor in enumerate(factors):
        names = list(map(str, factor["variables"]))
        table = as_table(f"The table of factor {at}", factor["table"])
        if len({*names}) < len(names) or table.ndim != len(names) or table.min() < 0:
            raise ParameterError(
                f"Factor {at} needs different variables, and a table nested one level for each "
                "with no negative number."
            )
        for name, size in zip(names, table.shape, strict=True):
            if sizes.setdefault(name, size) != size:
                raise ParameterError(
                    f"Factor {at} gives {name!r} {size} values, but an earlier one {sizes[name]}."
                )
        given.append((names, logarithm(table)))
    if not given:
        raise ParameterError("`factors` needs at least one factor.")
    positions = {name: at for at, name in enumerate(sizes)}
    tables: dict[Scope, Floats] = {(at,): np.zeros(size) for at, size in enumerate(sizes.values())}
    for names, table in given:
        axes = [positions[name] for name in names]
        scope = tuple(sorted(axes))
        tables[scope] = tables.get(scope, 0) + table.transpose(np.argsort(axes))
    return sizes, tables
