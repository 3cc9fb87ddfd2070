"""Trains a knowledge graph on a table in which each row is a (head, relation, tail) fact."""

from typing import ClassVar

import numpy as np

from algorithms.base import Progress
from algorithms.knowledge.facts import Facts
from algorithms.knowledge.graph import KnowledgeGraph
from algorithms.knowledge.ranking import popularity, ranking_metrics
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.base import Candidate, Task, TrainingContext
from service.tasks.columns import as_categories, filled_rows
from service.tasks.data import PreparedData, UsableRows
from service.tasks.link_prediction.model import ROLES, LinkModel, TripleNames
from service.tasks.metrics import Metrics, scores
from service.tasks.request import SplitRule
from service.tasks.roles import Role
from service.tasks.splits import Split, split_table


class LinkPrediction(Task[LinkModel]):
    name: ClassVar[str] = "link_prediction"
    metrics = scores("mrr", "hits_at_1", "hits_at_3", "hits_at_10")
    roles: ClassVar[dict[str, Role]] = {
        "head": Role(("subject", "source")),
        "relation": Role(("predicate", "rel", "relationship")),
        "tail": Role(("object", "target")),
    }
    held_out_share = 0.05

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.columns = head, relation, tail = [self.assigned[role] for role in ROLES]
        head, tail = _as_ids(head, tail)
        self.inputs = list(map(Input.of, (head, *_as_ids(relation), tail)))

    def _usable(self, table: Table) -> UsableRows:
        return filled_rows(table, self.columns)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        copies = [[column.name for column in self.columns]]
        share = self.held_out_share
        return split_table(data.table, rule, self.request.seed, held_out=share, together=copies)

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> LinkModel:
        return self._learn(self.build(candidate), train, validation, progress)

    def refit(
        self, data: PreparedData, model: LinkModel, table: Table, progress: Progress
    ) -> LinkModel:
        return self._learn(model.graph.clone_for_refit(), table, None, progress)

    def measure(self, data: PreparedData, model: LinkModel, table: Table) -> Metrics:
        return model.graph.evaluate(model.names.encode(table), self._known(data, model, table))

    def baseline(self, data: PreparedData, model: LinkModel, train: Table, test: Table) -> Metrics:
        """The baseline ranks entities by how often they complete each relation."""
        score = popularity(model.graph.facts_)
        return ranking_metrics(score, model.names.encode(test), self._known(data, model, test))

    def _known(self, data: PreparedData, model: LinkModel, measured: Table) -> Facts:
        """Return the known facts, which filtered ranking metrics leave out of each ranking.

        Test facts are among them only when the test rows are the ones being `measured`.
        """
        tables = [table for table in (data.train, data.validation, measured) if table]
        return model.graph.facts_.joined(np.concatenate(list(map(model.names.encode, tables))))

    def _learn(
        self, graph: KnowledgeGraph, train: Table, validation: Table | None, progress: Progress
    ) -> LinkModel:
        names = TripleNames.of(self.inputs, train)
        validation_triples = names.encode(validation) if validation else None
        graph.fit(names.encode(train), validation_triples, progress=progress)
        return LinkModel(names=names, graph=graph)


def _as_ids(*columns: Column) -> list[Column]:
    """Give the columns one type of id: integers if all hold integers, and otherwise categories."""
    are_whole = all(column.type == "integer" for column in columns)
    return [column if are_whole else as_categories(column) for column in columns]
