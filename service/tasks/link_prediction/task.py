"""Learning from a table with a row a fact."""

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
from service.tasks.link_prediction.model import ROLES, LinkModel, TripleNames
from service.tasks.model import Metrics
from service.tasks.roles import Role
from service.tasks.selection import as_categories, filled_rows
from service.tasks.splits import TEST, Split, split_table


class LinkPrediction(Task[LinkModel]):
    name: ClassVar[str] = "link_prediction"
    metrics: ClassVar[tuple[str, ...]] = ("mrr", "hits_at_1", "hits_at_3", "hits_at_10")
    roles: ClassVar[dict[str, Role]] = {
        "head": Role(("subject", "source")),
        "relation": Role(("predicate", "rel", "relationship")),
        "tail": Role(("object", "target")),
    }
    held_out: ClassVar[float] = 0.05

    def __init__(self, setting: TrainingContext) -> None:
        super().__init__(setting)
        self.columns = head, relation, tail = [self.assigned[role] for role in ROLES]
        head, tail = _as_ids(head, tail)
        self.inputs = list(map(Input.of, (head, *_as_ids(relation), tail)))
        self._not_test: Table | None = None

    def learns_online(self, algorithm: KnowledgeGraph) -> bool:
        return False

    def usable(self, table: Table) -> Table:
        return filled_rows(self, table, self.columns)

    def split(self, table: Table) -> Split:
        copies = [[column.name for column in self.columns]]
        split = split_table(
            table, self.rule, self.request.seed, held_out=self.held_out, together=copies
        )
        self._not_test = table.where(split.sides != TEST)
        return split

    def fit(
        self, candidate: Candidate, train: Table, validation: Table | None, progress: Progress
    ) -> LinkModel:
        return self._learn(self.build(candidate), train, validation, progress)

    def refit(self, model: LinkModel, table: Table, progress: Progress) -> LinkModel:
        return self._learn(model.graph.clone_for_refit(), table, None, progress)

    def measure(self, model: LinkModel, table: Table) -> Metrics:
        return model.graph.evaluate(model.names.encode(table), self._known(model, table))

    def baseline(self, model: LinkModel, train: Table, test: Table) -> Metrics:
        """The entities that most often complete each relation."""
        score = popularity(model.graph.facts_)
        return ranking_metrics(score, model.names.encode(test), self._known(model, test))

    def _known(self, model: LinkModel, measured: Table) -> Facts:
        """The true answers that a ranking skips. Test facts count only for themselves."""
        tables = [table for table in (self._not_test, measured) if table]
        return model.graph.facts_.joined(np.concatenate(list(map(model.names.encode, tables))))

    def _learn(
        self, graph: KnowledgeGraph, train: Table, validation: Table | None, progress: Progress
    ) -> LinkModel:
        names = TripleNames.of(self.inputs, train)
        checks = names.encode(validation) if validation else None
        return LinkModel(
            names=names, graph=graph.fit(names.encode(train), checks, progress=progress)
        )


def _as_ids(*columns: Column) -> list[Column]:
    """Columns that share their values: all whole numbers, or else all words."""
    are_whole = all(column.type == "integer" for column in columns)
    return [column if are_whole else as_categories(column) for column in columns]
