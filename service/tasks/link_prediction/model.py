"""Serves a knowledge graph, translating the names of entities and relations to indices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from algorithms.arrays import Array, Ints
from algorithms.knowledge import patterns
from algorithms.knowledge.graph import KnowledgeGraph
from algorithms.stored import Stored
from service.errors import InvalidError, NotFoundError, TooLargeError
from service.tables.cells import Cells, Input
from service.tables.rows.table import Table
from service.tasks.answer_size import answer_bytes
from service.tasks.capabilities import FactStore, SimilaritySearch
from service.tasks.identifiers import Id, Identifiers
from service.tasks.metrics import Metrics
from service.tasks.model import PLAIN, Model, Options, PredictionSteps, finish
from service.tasks.outputs import Outputs
from service.wording import listed

ROLES = ("head", "relation", "tail")
_MAX_RANKED = 2_000_000


class TripleNames(Stored, tag="triple_names"):
    """Holds the head, relation and tail columns, and maps their values to indices."""

    inputs: list[Input]
    entities: Identifiers
    relations: Identifiers

    @classmethod
    def of(cls, inputs: list[Input], table: Table) -> Self:
        heads, relations, tails = map(table.cells().series, inputs)
        entities = Identifiers.of(inputs[0], pl.concat([heads, tails]))
        return cls(inputs=inputs, entities=entities, relations=Identifiers.of(inputs[1], relations))

    @property
    def by_position(self) -> tuple[Identifiers, Identifiers, Identifiers]:
        return self.entities, self.relations, self.entities

    def encode(self, table: Table) -> Ints:
        """The table's triples, with -1 for an empty or unknown value."""
        cells, columns = table.cells(), []
        for input, ids in zip(self.inputs, self.by_position, strict=True):
            numbers = ids.numbers(cells.series(input))
            columns.append(np.where(numbers < len(ids), numbers, -1))
        return np.column_stack(columns).astype(np.int64)


class LinkModel(Model, FactStore, SimilaritySearch, tag="link_model"):
    """Scores a whole triple, or ranks the entities that could be its missing head or tail."""

    task: ClassVar[str] = "link_prediction"
    options: ClassVar[frozenset[str]] = frozenset({"n"})

    names: TripleNames
    graph: KnowledgeGraph

    @property
    def inputs(self) -> list[Input]:
        return self.names.inputs

    @property
    def training_inputs(self) -> list[Input]:
        return self.inputs

    @property
    def params(self) -> dict[str, Any]:
        return self.graph.get_params()

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        return finish(self.predict_in_steps(cells, options, max(cells.count, 1)))

    def memory(self, cells: Cells, options: Options) -> float:
        """Count `n` ranked entities for each incomplete triple, and one score for each row."""
        queries = int(self._read(cells)[1].any(axis=1).sum())
        entry = answer_bytes({"entity": self.example()[self.inputs[0].name], "score": 0.0})
        ranking = min(options.n, len(self.names.entities)) * entry
        return cells.count * answer_bytes(0.0) + queries * ranking

    def predict_in_steps(self, cells: Cells, options: Options, rows: int) -> PredictionSteps:
        triples, asked = self._read(cells)
        answerable, is_query = ((triples >= 0) | asked).all(axis=1), asked[:, 0] | asked[:, 2]
        predictions: list[Any] = [[] if query else None for query in is_query.tolist()]
        if len(facts := np.flatnonzero(answerable & ~is_query)):
            for row, score in zip(facts, self.graph.predict(triples[facts]).tolist(), strict=True):
                predictions[row] = score
        queries = np.flatnonzero(answerable & is_query)
        limit = max(_MAX_RANKED // max(len(queries), 1), PLAIN.n)
        if min(options.n, len(self.names.entities)) > limit:
            raise TooLargeError(f"For {len(queries):,} rows, `n` may be at most {limit:,}.")
        for start in range(0, len(queries), rows):
            step = queries[start : start + rows]
            ranking = self.graph.complete(triples[step], options.n)
            for row, entities, scores, known in zip(step, *ranking, strict=True):
                ranked = self.names.entities.ids(entities), scores.tolist(), known.tolist()
                predictions[row] = [
                    {"entity": entity, "score": score, "known": is_known}
                    for entity, score, is_known in zip(*ranked, strict=True)
                ]
            yield 0
        return {"predictions": predictions}

    def similar(self, item: Any, n: int) -> list[tuple[Id, float]]:
        """Return the `n` entities that are most like `item`, with their cosine similarities."""
        entities = self.names.entities
        if (number := _number(entities, item)) < 0:
            raise NotFoundError(f"The model has no entity {item!r:.60}.")
        best, cosines = self.graph.similar(number, n)
        return list(zip(entities.ids(best), cosines.tolist(), strict=True))

    def match(self, asked: Sequence[Sequence[Any]], limit: int) -> Outputs:
        """The values of the `?variables` that make each pattern a stored fact."""
        kinds: dict[str, Identifiers] = {}
        unknown = []

        def term(cell: Any, ids: Identifiers) -> patterns.Term:
            if isinstance(cell, str) and cell.startswith("?"):
                cell = cell[1:]
                if not cell.startswith("?"):
                    kinds[cell] = ids
                    return str(cell)
            if (number := _number(ids, cell)) < 0:
                unknown.append(cell)
            return number

        entities, relations = self.names.entities, self.names.relations
        coded = [(term(h, entities), term(r, relations), term(t, entities)) for h, r, t in asked]
        if unknown:
            return {"matches": [], "total": 0, "warnings": [f"No fact names {listed(unknown)}."]}
        bindings, total = patterns.match(self.graph.facts_, coded)
        columns = {name: ids.ids(bindings[name][:limit]) for name, ids in kinds.items() if total}
        rows = range(min(total, limit))
        matches = [{name: values[row] for name, values in columns.items()} for row in rows]
        return {"matches": matches, "total": total}

    def measure(self, table: Table) -> Metrics:
        return self.graph.evaluate(self.names.encode(table))

    def remember(self, table: Table, natural_repeats: bool) -> None:
        """Store no fingerprints, since the graph already holds the facts that it learned."""

    def trained_on(self, table: Table) -> Array:
        triples = self.names.encode(table)
        known: Array = self.graph.facts_.holds(*triples.T) & (triples >= 0).all(axis=1)
        return known

    def summary(self) -> dict[str, Any]:
        return self.graph.summary()

    def example(self) -> dict[str, Any]:
        """Return a query for the tail, with the commonest entity and the commonest relation."""
        head, relation, _ = (ids.ids(np.zeros(1, int))[0] for ids in self.names.by_position)
        return dict(zip((input.name for input in self.inputs), (head, relation, None), strict=True))

    def warm(self) -> None:
        super().warm()
        self.graph.similar(0, 1)

    def _read(self, cells: Cells) -> tuple[Ints, Array]:
        """The rows' codes, and which cells are null. A column may also go by its role's name."""
        columns, numbers = [], []
        for role, input, ids in zip(ROLES, self.inputs, self.names.by_position, strict=True):
            if not cells.has(input.name) and cells.has(role):
                input = replace(input, name=role)
            values = cells.read(input, ids.read)
            if unseen := {one: None for one in values if one is not None and ids.number(one) < 0}:
                cells.warn(f"No fact names {listed(unseen)}, so those rows get an empty answer.")
            columns.append([value is None for value in values])
            numbers.append(list(map(ids.number, values)))
        asked = np.array(columns).T
        for row in np.flatnonzero(asked[:, 1] | (asked[:, 0] & asked[:, 2]))[:1]:
            head, relation, tail = (repr(input.name) for input in self.inputs)
            raise InvalidError(f"Row {row} needs a {relation}, and a {head} or a {tail}.")
        return np.array(numbers).T, asked


def _number(ids: Identifiers, cell: Any) -> int:
    try:
        return ids.number(ids.read(cell))
    except ValueError as error:
        raise InvalidError(f"{error}.") from None
