"""Serves a Markov network whose variables are the columns of a table."""

from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from algorithms.arrays import Ints
from algorithms.graphical.markov_network import MarkovNetwork
from algorithms.parallel import chunks
from service.errors import TooLargeError
from service.tables.cells import Cells, Input
from service.tables.rows.table import Table
from service.tasks.answer_size import answer_bytes
from service.tasks.capabilities import MAX_SAMPLED_VALUES, Sampler
from service.tasks.inference.variables import Variable
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options, PredictionSteps, finish
from service.tasks.outputs import SHARED, Declared, Output, Outputs
from service.wording import listed

# This limit on a request's work amounts to some tens of seconds on one core.
_MAX_REQUEST_WORK = 150_000_000


class InferenceModel(Model, Sampler, tag="inference_model"):
    """Infers the null cells of each row, taking its other cells as evidence."""

    task: ClassVar[str] = "inference"
    outputs: ClassVar[Declared] = {
        **Model.outputs,
        "marginals": Output("marginal"),
        "log_probabilities": Output("log_probability"),
        "values": SHARED,
        "approximate": SHARED,
    }

    variables: list[Variable]
    network: MarkovNetwork

    @property
    def inputs(self) -> list[Input]:
        return [variable.input for variable in self.variables]

    @property
    def training_inputs(self) -> list[Input]:
        return self.inputs

    @property
    def params(self) -> dict[str, Any]:
        return self.network.get_params()

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        return finish(self.predict_in_steps(cells, options, max(cells.count, 1)))

    def memory(self, cells: Cells, options: Options) -> float:
        """Beside the usual answer, a row has a probability for every value of every variable."""
        usual = super().memory(cells, options)
        nulls = [cells.raw(column.name).count(None) for column in self.inputs]
        asked = np.dot(nulls, self.network.sizes_) * answer_bytes(0.0)
        return float(usual + 16 * cells.count * np.sum(self.network.sizes_) + asked)

    def predict_in_steps(self, cells: Cells, options: Options, rows: int) -> PredictionSteps:
        columns = [cells.values(input) for input in self.inputs]
        pairs = list(zip(self.variables, columns, strict=True))
        codes = np.array([variable.encode(cells, column) for variable, column in pairs], np.int32).T
        steps, converged = [], True
        for step in chunks(len(codes), rows):
            posterior = self.network.infer(codes[step])
            likeliest = self.network.predict(codes[step])
            steps.append((posterior.marginals, posterior.log_probabilities, likeliest))
            converged &= posterior.converged
            yield 0
        probabilities, log_probabilities, completed = map(np.concatenate, zip(*steps, strict=True))
        possible = (log_probabilities > -np.inf).tolist()
        marginals: list[dict[str, Any]] = [{} for _ in possible]
        asked = {}
        for at, (variable, column) in enumerate(pairs):
            name, distribution = variable.input.name, probabilities[:, self._spans[at]]
            for row in (row for row, value in enumerate(column) if value is None):
                asked[name] = variable.values
                column[row] = variable.values[completed[row, at]] if possible[row] else None
                marginals[row][name] = distribution[row].tolist() if possible[row] else None
        if impossible := [row for row, can_happen in enumerate(possible) if not can_happen]:
            cells.warn(f"These rows cannot happen, so their nulls stay: {listed(impossible)}.")
        if not converged:
            cells.warn("Belief propagation did not settle, so the answer may be far off.")
        return {
            "predictions": self._as_rows(columns),
            "marginals": marginals,
            "log_probabilities": log_probabilities,
            "values": asked,
            "approximate": not self.network.exact,
        }

    def max_rows(self, options: Options) -> float:
        return max(1, _MAX_REQUEST_WORK // self.network.row_work)

    def sample(self, count: int, length: int, seed: int | None) -> Outputs:
        """Draw `count` new rows from the network. `length` is ignored."""
        if count > (limit := MAX_SAMPLED_VALUES // len(self.variables)):
            raise TooLargeError(f"`n` may be at most {limit:,} for this model.")
        samples = self._decode(self.network.sample(count, seed))
        return {"samples": samples, "approximate": not self.network.exact}

    def measure(self, table: Table) -> Metrics:
        """Return the mean log-likelihood, and the accuracy on one hidden cell of each row."""
        codes = encode_table(self.variables, table)
        mean = self.network.infer(codes).log_probabilities.mean()
        rows = np.flatnonzero((codes >= 0).any(axis=1))
        priorities = np.random.default_rng(0).random(codes.shape) + (codes >= 0)
        hidden = rows, priorities[rows].argmax(axis=1)
        truth, codes[hidden] = codes[hidden], -1
        hits = self.network.predict(codes)[hidden] == truth
        return {
            "log_likelihood": float(mean) if np.isfinite(mean) else None,
            "accuracy": float(hits.mean()) if len(hits) else None,
        }

    def summary(self) -> dict[str, Any]:
        edges = {one.input.name: one.edges for one in self.variables if one.edges is not None}
        return self.network.summary() | {
            "values": {one.input.name: one.values for one in self.variables},
            "range_ends": {name: ends.tolist() for name, ends in edges.items()},
        }

    def example(self) -> dict[str, Any]:
        """Return the likeliest row, with its last field null so that there is one to infer."""
        likeliest = self.network.predict([[-1] * len(self.variables)])
        return self._decode(likeliest)[0] | {self.variables[-1].input.name: None}

    def _decode(self, codes: Ints) -> list[dict[str, Any]]:
        pairs = zip(self.variables, codes.T.tolist(), strict=True)
        return self._as_rows([[one.values[code] for code in column] for one, column in pairs])

    def _as_rows(self, columns: list[list[Any]]) -> list[dict[str, Any]]:
        names = self.network.variables_
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    @cached_property
    def _spans(self) -> list[slice]:
        """Where each variable's values are in a row of marginals."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *self.network.sizes_]).tolist())]


def encode_table(variables: list[Variable], table: Table) -> Ints:
    cells, codes = table.cells(), np.empty((len(table), len(variables)), np.int32)
    for at, variable in enumerate(variables):
        values, positions = cells.distinct(variable.input)
        codes[:, at] = np.take(variable.encode(cells, values), positions)
    return codes
