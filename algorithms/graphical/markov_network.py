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
from algorithms.graphical.potentials import PotentialLearner
from algorithms.graphical.probabilities import as_table, logarithm
from algorithms.graphical.structure import Scope
from algorithms.optimize.objective import downsampled
from algorithms.parallel import chunks, parallel_map, single_threaded_blas
from algorithms.parameters import param
from algorithms.stored import learned

_MAX_FACTOR_ENTRIES = 2**24
_CLIQUES_SHOWN = 1000
# This allows for an entry's part in separators and scratch space, on a few threads.
_BYTES_PER_ENTRY = 64
_TYPICAL_SWEEPS = 50


@with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Factor(TypedDict):
    """Potentials as nested lists, one level for each variable in turn."""

    variables: list[str | int]
    """The names of the factor's variables."""
    table: list[Any]
    """A weight, not negative, for each combination of their values."""


class Posterior(NamedTuple):
    """The result of inference on rows, given each row's known values."""

    marginals: Floats
    """For each row, the probabilities of every variable's values in turn. NaN if impossible."""
    log_probabilities: Floats
    """The log probability of each row's known values."""
    converged: bool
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
    """The variables of each factor. The first scopes are each variable alone."""
    junction_cliques_: dict[int, Scope] | None = learned()
    """Each variable's clique, in the order of elimination, or None if inference is loopy."""
    potentials_: Floats = learned()
    """The log potentials of all the scopes, end to end."""
    log_partition_: float = learned()
    cost_curve_: list[float] = learned()
    stopped_: str = learned()

    @property
    def exact(self) -> bool:
        return self.junction_cliques_ is not None

    @property
    def row_work(self) -> int:
        """About how many table entries the answer for one row visits."""
        return self._graph.size * min(self._graph.sweeps, _TYPICAL_SWEEPS)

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
        """Learn from rows. With no rows, become the network that `factors` gives.

        Args:
            X: Rows of value codes from 0, with -1 for an unknown value.
            variables: The name of each column. By default, its position.
            sizes: The number of values of each column. By default, its largest code plus one.
            progress: Called with the share of the fit that is done, and the cost.
        """
        self._begin_fit()
        if (X is None) == (self.factors is None):
            raise FitError("Give either rows to learn from or `factors`.")
        if self.factors is not None:
            self._use_factors(*_read_factors(self.factors))
        else:
            if not (X := np.asarray(X)).size or X.ndim != 2:
                raise FitError("There must be at least one row and one column to learn from.")
            self.variables_ = list(map(str, variables or range(X.shape[1])))
            self.sizes_ = list(sizes or (X.max(axis=0).clip(0).astype(int) + 1).tolist())
            with single_threaded_blas:
                self._learn(self._checked(X), progress)
        self.log_partition_ = self._beliefs().condition(self._unknown_rows(1)[0], np.empty(0))
        if self.log_partition_ == -np.inf:
            raise FitError("The factors leave no combination of values possible.")
        return self

    def infer(self, X: Any) -> Posterior:
        """Compute each row's marginals for every variable, and its known values' probability."""
        rows = self._checked(X)
        marginals, logs = np.empty((len(rows), sum(self.sizes_))), np.empty(len(rows))

        def answer(beliefs: Beliefs, at: int) -> None:
            logs[at] = beliefs.condition(rows[at], marginals[at])

        converged = self._each_row(len(rows), answer)
        marginals[logs == -np.inf] = np.nan
        return Posterior(marginals, np.minimum(logs - self.log_partition_, 0), converged)

    def predict(self, X: Any) -> Ints:
        """Return the rows with their unknown values replaced by the jointly most likely ones."""
        rows = self._checked(X)
        partial = np.flatnonzero((rows < 0).any(axis=1))
        self._each_row(len(partial), lambda beliefs, at: beliefs.complete(rows[partial[at]]))
        return rows

    def sample(self, count: int, seed: int | None = None) -> Ints:
        """Sample rows. Without a junction tree, each comes from a short Gibbs chain of its own."""
        rows = self._unknown_rows(count)
        self._beliefs().draw(rows, np.random.default_rng(seed))
        return rows

    def scopes(self, variables: list[str]) -> list[Scope]:
        """Return `cliques` as positions among `variables`, or raise a `ParameterError`."""
        cliques = [list(map(str, clique)) for clique in self.cliques or () if clique]
        for name in sorted({*chain.from_iterable(cliques)}.difference(variables)):
            hint = suggestion(name, variables)
            raise ParameterError(f"`cliques` names {name!r}, which is not an input{hint}")
        return [tuple(sorted({*map(variables.index, clique)})) for clique in cliques]

    def maximal_cliques(self, limit: int | None = None) -> list[list[str]]:
        """List the groups of variables that are all linked, and that no other could join."""
        found = structure.maximal_cliques(structure.neighbours(self.scopes_, len(self.sizes_)))
        return [[self.variables_[at] for at in clique] for clique in sorted(islice(found, limit))]

    def clone_for_refit(self) -> Self:
        if self.factors is not None or self.cliques is not None:
            return self.clone()
        pairs = self.scopes_[len(self.sizes_) :]
        return self.clone(cliques=[[self.variables_[at] for at in pair] for pair in pairs])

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
        count, scopes = len(self.sizes_), [*self.scopes_, *(self.junction_cliques_ or {}).values()]
        if not (
            min(self.sizes_) > 0
            and self.scopes_[:count] == [(at,) for at in range(count)]
            and all(list(scope) == sorted({*scope}) and scope[0] >= 0 for scope in scopes)
            and max(map(max, scopes)) < count
            and len(self.potentials_) == self._graph.layout.bounds[len(self.scopes_)]
        ):
            raise DamagedModelError("Its potentials do not match its variables.")

    def _use_factors(self, sizes: dict[str, int], tables: dict[Scope, Floats]) -> None:
        self.variables_, self.sizes_ = list(sizes), list(sizes.values())
        self._set_structure(list(tables))
        self.potentials_ = np.concatenate([table.ravel() for table in tables.values()])
        self.cost_curve_, self.stopped_ = [], "the model was given"

    def _learn(self, rows: Ints, progress: Progress) -> None:
        keys = rows.view(f"V{rows.strides[0]}").ravel()
        _, firsts, repeats = np.unique(keys, return_index=True, return_counts=True)
        rows, weights = rows[firsts], repeats.astype(float)
        if self.cliques is None:
            scopes = structure.chow_liu(np.ascontiguousarray(rows.T), self.sizes_, weights)
        else:
            scopes = self.scopes(self.variables_)
        self._set_structure(scopes)
        learner = PotentialLearner(self._graph, self.scopes_, rows, weights, self.smoothing)
        is_forest = structure.is_forest(self.scopes_, len(self.sizes_))
        result = learner.run(is_forest, self.iterations, self.tolerance, progress)
        self.potentials_, self.stopped_ = result.potentials, result.stopped
        self.cost_curve_ = downsampled(result.curve)

    def _set_structure(self, scopes: list[Scope]) -> None:
        """Adopt these scopes, and build a junction tree over them if one fits the limits."""
        count = len(self.sizes_)
        self.scopes_ = list(dict.fromkeys([*((at,) for at in range(count)), *scopes]))
        for scope in scopes:
            if (entries := math.prod(self.sizes_[at] for at in scope)) > _MAX_FACTOR_ENTRIES:
                names = [self.variables_[at] for at in scope]
                raise FitError(f"The clique {names} has {entries:,} combinations: split it.")
        max_entries = self.max_entries if self.method == "auto" else 0
        limit = min(max_entries, memory.budget() / _BYTES_PER_ENTRY)
        adjacency = structure.neighbours(self.scopes_, count)
        self.junction_cliques_ = structure.eliminate(adjacency, self.sizes_, limit)
        size = _BYTES_PER_ENTRY * self._graph.size / 4
        memory.require(size, "The network", "use smaller cliques")

    def _checked(self, X: Any) -> Ints:
        """Validate rows, and return a copy of them in the form that the kernels need."""
        self._require_fitted()
        rows = np.asarray(X)
        if rows.ndim != 2 or rows.shape[1] != len(self.sizes_) or rows.dtype.kind not in "iub":
            raise FitError(
                f"Each row needs {len(self.sizes_)} whole numbers, -1 for an unknown one."
            )
        if (too_large := rows >= self.sizes_).any():
            at = too_large.any(axis=0).argmax()
            raise FitError(f"The values of {self.variables_[at]!r} end at {self.sizes_[at] - 1}.")
        return np.array(np.maximum(rows, -1, dtype=np.int64), np.int32, order="C")

    def _unknown_rows(self, count: int) -> Ints:
        self._require_fitted()
        return np.full((count, len(self.sizes_)), -1, np.int32)

    def _each_row(self, count: int, answer: Callable[[Beliefs, int], None]) -> bool:
        """Call `answer` for each row in parallel, and return whether inference always converged."""

        def work(part: slice) -> bool:
            beliefs, converged = self._beliefs(), True
            for at in range(part.start, part.stop):
                answer(beliefs, at)
                converged &= beliefs.converged
            return converged

        return all(parallel_map(work, chunks(count, max(1, 2**20 // self._graph.size))))

    def _beliefs(self) -> Beliefs:
        return Beliefs(self._graph, self._potentials)

    @cached_property
    def _potentials(self) -> Floats:
        """A copy of `potentials_`, since a kernel would be compiled again for a read-only array."""
        return self.potentials_.copy()

    @cached_property
    def _graph(self) -> ClusterGraph:
        return ClusterGraph(self.sizes_, self.scopes_, self.junction_cliques_, self.sweeps)


def _read_factors(factors: list[Factor]) -> tuple[dict[str, int], dict[Scope, Floats]]:
    """Return each variable's number of values, and the log potentials of each sorted scope."""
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
