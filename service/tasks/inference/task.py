"""Trains a Markov network, which models the joint distribution of a table's columns."""

from typing import ClassVar

import numpy as np

from algorithms.base import Progress, silent
from algorithms.graphical.markov_network import MarkovNetwork
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC
from service.tasks.base import Candidate, Task, TrainingContext
from service.tasks.columns import input_columns, related_rows, repeats_are_natural
from service.tasks.data import PreparedData
from service.tasks.inference.model import InferenceModel, encode_table
from service.tasks.inference.variables import MAX_VALUES, Variable
from service.tasks.metrics import ACCURACY, LOG_LIKELIHOOD, Metrics
from service.tasks.request import SplitRule
from service.tasks.splits import Split, split_table
from service.wording import about

# Metrics use a sample of this many rows, since each row costs two passes of inference.
_MEASURED_ROWS = 2000


class Inference(Task[InferenceModel]):
    name: ClassVar[str] = "inference"
    metrics = (LOG_LIKELIHOOD, ACCURACY)
    splits_by_event_time = True
    accepts: ClassVar[frozenset[str]] = frozenset({"features", "ignore"})
    dataset_optional: ClassVar[bool] = True

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        is_given = self.request.params.get("factors") is not None
        if is_given == (self.request.dataset is not None):
            raise InvalidError("Give either a `dataset` to learn from, or `params.factors`.")
        self.columns, self.warnings = input_columns(self, (), ("text", "datetime", "time", "image"))
        if not self.columns and not is_given:
            raise InvalidError("No column is left to learn from: name the inputs in `features`.")
        for column in self.columns:
            if column.distinct > MAX_VALUES and (column.identifier or column.type not in NUMERIC):
                warning = f"Only the {MAX_VALUES} commonest values of {column.name!r} are modelled."
                self.warnings.append(about([column.name], warning))

    @property
    def natural_repeats(self) -> bool:
        return repeats_are_natural(self.columns, self.context.rows)

    def build(self, candidate: Candidate) -> MarkovNetwork:
        network: MarkovNetwork = super().build(candidate)
        network.scopes([column.name for column in self.columns])
        return network

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        related = related_rows(data.table, self.columns)
        return split_table(data.table, rule, self.request.seed, related=related)

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> InferenceModel:
        network = self.build(candidate)
        if self.columns:
            return self._learn(network, train, progress)
        network.fit()
        variables = list(map(Variable.given, network.variables_, network.sizes_))
        return InferenceModel(variables=variables, network=network)

    def refit(
        self, data: PreparedData, model: InferenceModel, table: Table, progress: Progress
    ) -> InferenceModel:
        return self._learn(model.network.clone_for_refit(), table, progress)

    def measure(self, data: PreparedData, model: InferenceModel, table: Table) -> Metrics:
        rows = np.random.default_rng(0).permutation(len(table))[:_MEASURED_ROWS]
        return model.measure(table.take(rows))

    def baseline(
        self, data: PreparedData, model: InferenceModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline takes the columns to be independent of one another."""
        return self.measure(data, self._learn(model.network.clone(cliques=[]), train, silent), test)

    def _learn(self, network: MarkovNetwork, table: Table, progress: Progress) -> InferenceModel:
        variables = [Variable.fit(Input.of(column), table) for column in self.columns]
        names = [column.name for column in self.columns]
        sizes = [len(variable.values) for variable in variables]
        network.fit(encode_table(variables, table), names, sizes, progress=progress)
        return InferenceModel(variables=variables, network=network)
