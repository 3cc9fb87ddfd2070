"""Hidden Markov models.

P(x, z) = π(z₁) · Π A(zₜ₋₁, zₜ) · Π B(zₜ, xₜ), for observations x and hidden states z.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats
from algorithms.base import Algorithm, Progress, silent, stage
from algorithms.errors import FitError, suggestion
from algorithms.graphical.baum_welch import ChainFit, baum_welch, fit_supervised, random_start
from algorithms.graphical.chain import Chain, Emissions, Sequences
from algorithms.graphical.gaussians import GaussianEmissions
from algorithms.graphical.given_chain import given_chain
from algorithms.graphical.symbols import SymbolEmissions, distinct, is_present
from algorithms.optimize.objective import downsampled
from algorithms.parallel import parallel_map, single_threaded_blas, thread_count
from algorithms.parameters import param
from algorithms.stored import learned

MAX_STATES = 1000
_MAX_STATES_TRIED = 8
_SYMBOLS_SHOWN = 10


class HiddenMarkovModel(Algorithm, tag="hidden_markov_model"):
    """Explains sequences by a hidden state that changes step by step: tags words, finds regimes
    and scores how usual a sequence is.

    It learns by counting when the states are known, and otherwise by Baum-Welch. Methods take
    sequences laid end to end, with their `lengths`; without those, one sequence. Floats are
    Gaussian observations, and anything else is a symbol. None or NaN is a missing step.
    """

    flexibility: ClassVar[str | None] = "states"

    states: int | None = param(
        None,
        "How many hidden states to find. Default: from 2 to 8, by the information criterion BIC.",
        ge=1,
        le=MAX_STATES,
        search=(2, 3, 5, 8, 12),
    )
    distribution: Literal["auto", "discrete", "gaussian"] = param(
        "auto", "Whether observations are symbols or measurements. Default: by their type."
    )
    covariance: Literal["diagonal", "full"] = param(
        "diagonal", "Whether the measurements of one step may be correlated within a state."
    )
    smoothing: float = param(
        0.1, "A count added so that nothing unseen becomes impossible.", ge=0, le=1e6
    )
    restarts: int = param(4, "Random starts of Baum-Welch; the best is kept.", ge=1, le=100)
    iterations: int = param(200, "The most rounds of Baum-Welch.", ge=1, le=100_000)
    tolerance: float = param(
        1e-5, "Stop when a round changes a step's log-likelihood by less than this.", ge=0
    )
    initial: list[float] | None = param(
        None,
        "π of a given model: the first state's distribution. With data, learning starts here.",
    )
    transitions: list[list[float]] | None = param(
        None, "A of a given model: a row a state, with the probability of each state to follow it."
    )
    emissions: list[list[float]] | None = param(
        None, "B of a given model: a row a state, with the probability of each symbol."
    )
    symbols: list[int | str] | None = param(
        None, "What the columns of `emissions` stand for. Default: 0, 1, 2 and so on."
    )
    means: list[float] | list[list[float]] | None = param(
        None, "Each state's mean, in a given model of measurements."
    )
    variances: list[float] | list[list[float]] | None = param(
        None, "Each state's variance, beside `means`."
    )

    chain_: Chain = learned()
    states_: list[Any] = learned()
    """The name of each state: its label in training, or else its number."""
    cost_curve_: list[float] = learned()
    stopped_: str = learned()

    def check_params(self) -> None:
        given_chain(self.get_params())

    def fit(
        self,
        observations: Any = None,
        lengths: Any = None,
        states: Any = None,
        *,
        progress: Progress = silent,
    ) -> Self:
        """Learn from sequences. With no observations, become the model that the parameters give.

        Args:
            observations: The steps of all sequences, end to end.
            lengths: The length of each sequence. By default there is one sequence.
            states: The true state of each step, if known. None marks a step whose state is not.
            progress: Called with the share of the fit that is done, and the cost.
        """
        self._begin_fit()
        given = given_chain(self.get_params())
        if observations is None:
            if not given:
                raise FitError(
                    "Give sequences to learn from, or `initial`, `transitions` and `emissions`."
                )
            self.chain_, self.cost_curve_, self.stopped_ = given, [], "the model was given"
            self.states_ = list(range(len(given.initial)))
            return self
        if given and states is not None:
            raise FitError("Known states are counted: leave out the given model, or the states.")
        pooled = given.emissions if given else self._pooled_emissions(observations)
        sequences = _sequences(pooled, observations, lengths)
        with single_threaded_blas:
            if states is not None:
                result = self._fit_supervised(pooled, sequences, states)
            elif given:
                result = self._baum_welch(given, sequences, progress)
            else:
                result = self._fit_unsupervised(pooled, sequences, progress)
        if states is None:
            self.states_ = list(range(len(result.chain.initial)))
        self.chain_, (_, _, emission_counts), curve, self.stopped_ = result
        self.cost_curve_ = downsampled(curve)
        if isinstance(emissions := self.chain_.emissions, SymbolEmissions):
            self.chain_ = replace(self.chain_, emissions=emissions.with_forms(emission_counts))
        return self

    def encode(self, observations: Any, lengths: Any = None) -> Sequences:
        """Convert observations to the form that the methods of `chain_` take."""
        self._require_fitted()
        return _sequences(self.chain_.emissions, observations, lengths)

    def predict(self, observations: Any, lengths: Any = None) -> Array:
        """Return the state of each step on the most likely path, by the Viterbi algorithm."""
        path = over_chunks(self.encode(observations, lengths), self.chain_.decode)
        states: Array = np.array(self.states_)[path]
        return states

    def predict_proba(self, observations: Any, lengths: Any = None) -> Floats:
        """Return each step's state probabilities, given the whole of its sequence."""
        return over_chunks(self.encode(observations, lengths), self.chain_.posteriors)

    def log_likelihoods(self, observations: Any, lengths: Any = None) -> Floats:
        """Return log P(observations) for each sequence."""
        return over_chunks(self.encode(observations, lengths), self.chain_.log_likelihoods)

    def score(self, observations: Any, lengths: Any = None) -> float:
        """Return the summed log-likelihood of all the sequences."""
        return float(self.log_likelihoods(observations, lengths).sum())

    def log_joint(self, observations: Any, states: Any, lengths: Any = None) -> Floats:
        """Return log P(observations, states) for each sequence."""
        sequences = self._with_states(self.encode(observations, lengths), states)
        return over_chunks(sequences, self.chain_.joint)

    def predict_next(self, observations: Any, lengths: Any = None) -> list[Any]:
        """Predict the step after each sequence: the most likely symbol, or the expected value."""
        probabilities = over_chunks(self.encode(observations, lengths), self.chain_.next_states)
        return self.chain_.emissions.forecast(probabilities)

    def sample(self, count: int, length: int, seed: int | None = None) -> tuple[list[Any], Array]:
        """Sample `count` sequences, and return their observations and states, end to end."""
        self._require_fitted()
        rng = np.random.default_rng(seed)
        path = self.chain_.draw_states(count, length, rng).reshape(-1)
        return self.chain_.emissions.draw(path, rng), np.array(self.states_)[path]

    def clone_for_refit(self) -> Self:
        return self.clone(states=len(self.states_))

    def parameter_count(self) -> int:
        return self.chain_.free_parameters

    def summary(self) -> dict[str, Any]:
        """Describe the chain, with each state's commonest symbols or its mean and variance."""
        chain, emissions = self.chain_, self.chain_.emissions
        summary: dict[str, Any] = {
            "states": self.states_,
            "initial": chain.initial.tolist(),
            "transitions": chain.transitions.tolist(),
            "cost_curve": self.cost_curve_,
            "stopped": self.stopped_,
        }
        if isinstance(emissions, GaussianEmissions):
            summary["means"] = emissions.means.tolist()
            summary["variances"] = emissions.covariances.diagonal(axis1=1, axis2=2).tolist()
        elif isinstance(emissions, SymbolEmissions):
            summary["commonest_symbols"] = [
                {
                    str(emissions.symbols[at]): float(column[at])
                    for at in np.argsort(-column, kind="stable")[:_SYMBOLS_SHOWN]
                }
                for column in emissions.probabilities.T
            ]
        return summary

    def _pooled_emissions(self, observations: Any) -> Emissions:
        """Return emissions with a single state, which decide how observations are encoded."""
        guessed = self.distribution == "auto" and _holds_floats(observations)
        if guessed or self.distribution == "gaussian":
            return GaussianEmissions.pooled(observations, self.covariance == "diagonal")
        return SymbolEmissions.pooled(observations)

    def _fit_supervised(self, pooled: Emissions, sequences: Sequences, states: Any) -> ChainFit:
        self.states_ = sorted(filter(is_present, distinct(states)[0]))
        if not 0 < (size := len(self.states_)) <= MAX_STATES:
            raise FitError(f"There are {size:,} different states: give from 1 to {MAX_STATES:,}.")
        template = _uniform_chain(pooled, size, sequences)
        labelled = self._with_states(sequences, states, allow_unknown=True)
        return fit_supervised(template, labelled, self.smoothing)

    def _fit_unsupervised(
        self, pooled: Emissions, sequences: Sequences, progress: Progress
    ) -> ChainFit:
        """Fit by Baum-Welch. Unless `states` is given, add states for as long as BIC improves."""
        sizes = [self.states] if self.states else range(2, _MAX_STATES_TRIED + 1)
        steps, tried = len(sequences.steps), list[tuple[float, ChainFit]]()
        for number, size in enumerate(sizes):
            part = stage(progress, number / len(sizes), (number + 1) / len(sizes))
            result = self._best_restart(_uniform_chain(pooled, size, sequences), sequences, part)
            bic = 2 * steps * result.curve[-1] + result.chain.free_parameters * np.log(steps)
            if tried and bic >= tried[-1][0]:
                break
            tried.append((bic, result))
        best = tried[-1][1]
        if isinstance(emissions := best.chain.emissions, GaussianEmissions):
            # Ordered by their means, regimes keep their numbers from one training to the next.
            return best._replace(chain=best.chain.take(np.argsort(emissions.means[:, 0])))
        return best

    def _best_restart(self, template: Chain, sequences: Sequences, progress: Progress) -> ChainFit:
        def attempt(restart: int) -> ChainFit:
            start = random_start(template, sequences, restart, self.seed)
            return self._baum_welch(start, sequences, silent if restart else progress)

        return min(parallel_map(attempt, range(self.restarts)), key=lambda result: result.curve[-1])

    def _baum_welch(self, start: Chain, sequences: Sequences, progress: Progress) -> ChainFit:
        return baum_welch(
            start, sequences, self.smoothing, self.iterations, self.tolerance, progress
        )

    def _with_states(
        self, sequences: Sequences, states: Any, allow_unknown: bool = False
    ) -> Sequences:
        codes = {state: code for code, state in enumerate(self.states_)}
        values, positions = distinct(states)
        if len(positions) != len(sequences.steps):
            raise FitError(
                f"There are {len(sequences.steps)} observations but {len(positions)} states."
            )
        for value in values:
            if value not in codes and not allow_unknown:
                raise FitError(f"There is no state {value!r}{suggestion(value, codes)}")
        known = np.array([codes.get(value, -1) for value in values], np.int32)
        return sequences._replace(states=known[positions])


def over_chunks(sequences: Sequences, infer: Callable[[Sequences], Array]) -> Array:
    """Apply `infer` to chunks of the sequences in parallel, and join the results."""
    return np.concatenate(parallel_map(infer, sequences.chunks()))


def _uniform_chain(pooled: Emissions, size: int, sequences: Sequences) -> Chain:
    """Return a chain of `size` identical states, after checking that a fit has the memory."""
    cells = size * (np.diff(sequences.bounds).max() + 4 * pooled.free_parameters)
    memory.require(24 * cells * thread_count(), f"A chain of {size} states", "use fewer `states`")
    chain = Chain(initial=np.ones(1) / size, transitions=np.ones((1, 1)) / size, emissions=pooled)
    return chain.take(np.zeros(size, int))


def _sequences(emissions: Emissions, observations: Any, lengths: Any) -> Sequences:
    steps = emissions.encode(observations)
    bounds = np.zeros(2 if lengths is None else len(lengths) + 1, np.int64)
    bounds[1:] = len(steps) if lengths is None else lengths
    if bounds.min() < 0 or bounds.sum() != len(steps):
        raise FitError(f"`lengths` must add up to the {len(steps)} observations.")
    return Sequences(steps, bounds.cumsum())


def _holds_floats(observations: Any) -> bool:
    if isinstance(observations, np.ndarray) and observations.dtype != object:
        return observations.dtype.kind == "f" or observations.size > len(observations)
    return any(
        isinstance(value, float | list | tuple) and is_present(value) for value in observations
    )
