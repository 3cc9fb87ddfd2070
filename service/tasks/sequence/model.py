"""Serves a hidden Markov model on sequences from requests and from tables."""

import math
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import suggestion
from algorithms.graphical.chain import Sequences
from algorithms.graphical.hmm import HiddenMarkovModel, over_chunks
from algorithms.graphical.symbols import SymbolEmissions
from service.errors import InvalidError, TooLargeError
from service.tables.cells import Cells, Input, RowCells
from service.tables.rows.table import Table
from service.tables.rules import Rule, spelling
from service.tasks.answer_size import ARRAY_NUMBER_BYTES, answer_bytes
from service.tasks.capabilities import MAX_SAMPLED_VALUES, Sampler
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options
from service.tasks.outputs import SHARED, Declared, Output, Outputs
from service.tasks.sequence.steps import StepReader, read_lists
from service.wording import listed

_OBSERVATIONS = Input(name="observations", type="text", rule=Rule(type="text"))
_MAX_STEP_STATES = 50_000_000
_ROW_BYTES = 500


class SequenceModel(Model, Sampler, tag="sequence_model"):
    """A row is `{"observations": [...]}`, and may give `states`: a path to be scored."""

    task: ClassVar[str] = "sequence"
    outputs: ClassVar[Declared] = {
        **Model.outputs,
        "log_likelihoods": Output("log_likelihood"),
        "path_log_probabilities": Output("path_log_probability"),
        "posteriors": Output("posterior", labels="states"),
        "states": SHARED,
        "next_observations": Output("next_observation"),
    }
    options: ClassVar[frozenset[str]] = frozenset({"posteriors", "next"})

    reader: StepReader
    hmm: HiddenMarkovModel

    @property
    def inputs(self) -> list[Input]:
        return [_OBSERVATIONS]

    @property
    def training_inputs(self) -> list[Input]:
        return self.reader.inputs

    @property
    def params(self) -> dict[str, Any]:
        return self.hmm.get_params()

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        observations, lengths, _ = self.reader.from_request(cells)
        return self._answer(cells, observations, lengths, options)

    def memory(self, cells: Cells, options: Options) -> float:
        """An answer grows with the steps, and decoding a path with the longest row's."""
        # A list that comes as JSON text has at least two characters a step.
        rows = [row for row in cells.raw("observations") if isinstance(row, list | str)]
        lengths = [len(row) // 2 if isinstance(row, str) else len(row) for row in rows]
        states = self.hmm.states_
        per_step = answer_bytes(states[0]) + 16 * len(self.reader.observed)
        per_step += options.posteriors * (8 + ARRAY_NUMBER_BYTES) * len(states)
        decoding = 4 * len(states) * max(lengths, default=0)
        return _ROW_BYTES * len(rows) + per_step * sum(lengths) + decoding

    def needs_whole(self, table: Table) -> bool:
        """A dataset has a row a step, as in training, unless its `observations` are arrays."""
        cells = table.sample(1).whole().cells()
        return not (cells.has("observations") and str(cells.raw("observations")[0])[:1] == "[")

    def predict_table(self, table: Table, options: Options) -> tuple[Outputs, list[str]]:
        """A step gets its own state and posteriors, and its sequence's other outputs."""
        if not self.needs_whole(table):
            return super().predict_table(table, options)
        order, lengths = self.reader.arrange(table)
        observations, asked = self.reader.observations(table.take(order).cells()), RowCells([])
        outputs = self._answer(asked, observations, lengths.tolist(), options)
        places = np.argsort(order)
        owners = np.repeat(np.arange(len(lengths)), lengths)[places]
        steps = places - (np.cumsum(lengths) - lengths)[owners]
        blanks = {"predictions": None, "posteriors": np.full(len(self.hmm.states_), np.nan)}
        for name in outputs.keys() - self.shared_outputs:
            outputs[name] = [outputs[name][owner] for owner in owners.tolist()]
            if name in blanks:
                pairs = zip(outputs[name], steps.tolist(), strict=True)
                outputs[name] = [blanks[name] if path is None else path[at] for path, at in pairs]
        if options.posteriors:
            outputs["posteriors"] = np.array(outputs["posteriors"])
        return outputs, asked.warnings

    def _answer(self, cells: Cells, observations: Any, lengths: Any, options: Options) -> Outputs:
        hmm, chain = self.hmm, self.hmm.chain_
        held = len(observations) if options.posteriors else max(lengths, default=0)
        if held > (limit := _MAX_STEP_STATES // len(hmm.states_)):
            raise TooLargeError(f"This model takes {limit:,} steps at a time: send fewer.")
        self._warn_of_unseen(cells, observations)
        sequences = hmm.encode(observations, lengths)
        path = over_chunks(sequences, chain.decode)
        likelihoods = over_chunks(sequences, chain.log_likelihoods)
        scored = sequences._replace(states=self._asked_paths(cells, sequences, path))
        outputs: Outputs = {
            "predictions": sequences.split([hmm.states_[state] for state in path.tolist()]),
            "log_likelihoods": likelihoods,
            "path_log_probabilities": over_chunks(scored, chain.joint),
        }
        if options.posteriors:
            posteriors = over_chunks(sequences, chain.posteriors)
            outputs |= {"states": hmm.states_, "posteriors": sequences.split(posteriors)}
        if options.next:
            next_states = over_chunks(sequences, chain.next_states)
            outputs["next_observations"] = chain.emissions.forecast(next_states)
        _blank_impossible(cells, outputs, likelihoods)
        return outputs

    def sample(self, count: int, length: int, seed: int | None) -> Outputs:
        """New sequences, and the states that emitted them."""
        if count * length > (limit := MAX_SAMPLED_VALUES // len(self.reader.observed)):
            raise TooLargeError(f"`n` times `length` may be at most {limit:,}.")
        observations, states = self.hmm.sample(count, length, seed)
        starts = range(0, count * length, length)
        return {
            "samples": [observations[start : start + length] for start in starts],
            "states": states.reshape(count, length).tolist(),
        }

    def measure(self, table: Table) -> Metrics:
        observations, lengths, states = self.reader.from_table(table)
        mean = self.hmm.score(observations, lengths) / len(table)
        metrics: Metrics = {"log_likelihood": mean if math.isfinite(mean) else None}
        if states is not None:
            metrics["accuracy"] = accuracy(self.hmm.predict(observations, lengths).tolist(), states)
        return metrics

    def trained_on(self, table: Table) -> Array:
        """Single steps recur by chance, so only a whole sequence counts as seen."""
        if not (self.reader.sequence and self.fingerprints):
            return super().trained_on(table)
        seen = self.fingerprints.equal_rows(table, self.reader.inputs)
        numbers = self.reader.sequence_numbers(table)
        whole: Array = (np.bincount(numbers, ~seen) == 0)[numbers]
        return whole

    def summary(self) -> dict[str, Any]:
        return {"observed": [input.name for input in self.reader.observed]} | self.hmm.summary()

    def example(self) -> dict[str, Any]:
        """Return a sequence with a typical observation of each of the first three states."""
        chain = self.hmm.chain_
        return {"observations": chain.emissions.forecast(np.eye(len(chain.initial))[:3])}

    def warm(self) -> None:
        super().warm()
        self.predict(RowCells([self.example()]), Options(posteriors=True))
        self.sample(1, 1, seed=0)

    def _asked_paths(self, cells: Cells, sequences: Sequences, likeliest: Ints) -> Ints:
        """Each row's `states`, or its likeliest path where that is null."""
        if not cells.has("states"):
            return likeliest
        codes = {spelling(state): code for code, state in enumerate(self.hmm.states_)}

        def read(state: Any) -> int:
            if (code := codes.get(spelling(state))) is None:
                hint = suggestion(state, self.hmm.states_).rstrip(".?")
                raise ValueError(f"there is no state {state!r:.60}{hint}")
            return code

        decoded = sequences.split([self.hmm.states_[state] for state in likeliest.tolist()])
        pairs = zip(cells.raw("states"), decoded, strict=True)
        paths = [best if given is None else given for given, best in pairs]
        states, lengths = read_lists(paths, "states", read)
        for row in np.flatnonzero(np.diff(sequences.bounds) != lengths)[:1]:
            raise InvalidError(f"In row {row}, 'states' needs one entry for each observation.")
        return np.array(states, np.int32)

    def _warn_of_unseen(self, cells: Cells, observations: list[Any]) -> None:
        if isinstance(emissions := self.hmm.chain_.emissions, SymbolEmissions):
            symbols = dict.fromkeys(observations)
            if unseen := [one for one in symbols if one is not None and not emissions.knows(one)]:
                cells.warn(f"The model has never seen the observations {listed(unseen)}.")


def accuracy(predicted: list[Any], states: list[Any]) -> float | None:
    """The share of the known `states` that were predicted."""
    hits = [one == state for one, state in zip(predicted, states, strict=True) if state is not None]
    return sum(hits) / len(hits) if hits else None


def _blank_impossible(cells: Cells, outputs: Outputs, likelihoods: Floats) -> None:
    if impossible := np.flatnonzero(likelihoods == -np.inf).tolist():
        cells.warn(f"The model cannot produce these rows, so they get null: {listed(impossible)}.")
        for name in outputs.keys() & {"predictions", "posteriors", "next_observations"}:
            for row in impossible:
                outputs[name][row] = None
