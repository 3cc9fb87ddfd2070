"""Turns target columns into the `y` of an estimator."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from algorithms.arrays import Array, Floats
from algorithms.errors import suggestion
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Cells, FrameCells, Input, RowCells
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tables.vocabulary import Vocabulary
from service.tasks.weights import RowWeights
from service.tasks.yes_or_no import YES, answers
from service.wording import about, listed

Sum = TypeVar("Sum")

MAX_CLASSES = 1000
UNLABELLED = -1
# With fewer rows than this, a target may have one sign by chance.
_MIN_ROWS_TO_BOUND = 50


class Target(Stored, tag="target"):
    """The target of a task that has none, and the base class of the others."""

    inputs: list[Input]
    classes: list[Any] | None = None
    weights: RowWeights | None = None

    @property
    def columns(self) -> list[Input]:
        """The target's own columns, and that of the weights if there is one."""
        return [*self.inputs, self.weights.input] if self.weights else self.inputs

    @property
    def positive_label(self) -> Any:
        """The class that precision, recall and thresholds speak of, if there is one."""
        return None

    def encode(self, cells: FrameCells) -> Array:
        return np.zeros(cells.count)

    def weigh(self, cells: Cells) -> Floats:
        """How much each row counts."""
        return self.weights.read(cells) if self.weights else np.ones(cells.count)

    def effective_rows(self, table: Table) -> int:
        """How many rows of equal weight would give as much evidence as these (Kish, 1965)."""
        if not (self.weights and len(table)):
            return len(table)
        total, squares = self.weighted_total(table, lambda _, w: (w.sum(), w @ w))
        return int(total**2 / squares + 0.5)

    def check(self, cells: Cells) -> None:
        """Refuse feedback that no training could take."""

    def warnings(self, table: Table) -> list[str]:
        """Name the labels of `table` that the model does not know, or refuse if it knows none."""
        return []

    def known(self, table: Table) -> Array:
        """For each row, whether it has a value to learn from or be measured by, and any weight."""

        def filled(part: Table) -> Array:
            present = [part.cells().series(one).is_not_null().to_numpy() for one in self.inputs]
            return np.asarray(np.all([*present, self.weigh(part.cells()) > 0], axis=0))

        if not self.inputs:
            return np.ones(len(table), bool)
        return table.reading(self.columns).gather(filled)

    def codes(self, table: Table) -> Array:
        """Each row's class code, as a 16-bit number to save memory."""
        narrow = table.reading(self.inputs)
        return narrow.gather(lambda part: self.encode(part.cells()).astype(np.int16))

    def total(self, table: Table, statistic: Callable[[Array], Sum]) -> Sum:
        """The sum of `statistic` over the `y` of the table's parts."""
        return table.reading(self.inputs).total(lambda part: statistic(self.encode(part.cells())))

    def weighted_total(self, table: Table, statistic: Callable[[Array, Floats], Sum]) -> Sum:
        """The sum of `statistic` over the `y` and the weights of the table's parts."""
        return table.reading(self.columns).total(
            lambda part: statistic(self.encode(cells := part.cells()), self.weigh(cells))
        )


class NumberTarget(Target, tag="number_target"):
    """A numeric target. If its training values all had one sign, predictions keep that sign."""

    lowest: float = -math.inf
    highest: float = math.inf

    @classmethod
    def of(cls, column: Column, rows: int) -> Self:
        target = cls(inputs=[Input.of(column)])
        if column.type != "boolean" and rows >= _MIN_ROWS_TO_BOUND:
            target.lowest = 0.0 if float(column.min or 0) >= 0 else -math.inf
            target.highest = 0.0 if float(column.max or 0) <= 0 else math.inf
        return target

    def admitting(self, y: Array) -> Self:
        """Return a copy that drops `lowest` or `highest` if a value in `y` lies beyond it."""
        lowest = -math.inf if (y < self.lowest).any() else self.lowest
        highest = math.inf if (y > self.highest).any() else self.highest
        return replace(self, lowest=lowest, highest=highest)

    def encode(self, cells: FrameCells) -> Array:
        return np.array(cells.numbers(self.inputs[0]))


class ClassTarget(Target, tag="class_target"):
    """Encodes a label as its index in the sorted `classes`, or -1 if it is unknown or missing."""

    classes: list[Any]
    positive: int | None = None

    @classmethod
    def of(cls, table: Table, column: Column, wanted: Any, previous: Any) -> Self:
        """The column's classes. The positive one is `wanted`, `previous`, a yes or the rarer."""
        labels = table.scan().select(pl.selectors.by_name(column.name).alias("class")).drop_nulls()
        counts = labels.group_by("class").len("count").sort("class").collect(engine="streaming")
        classes, target = counts["class"].to_list(), Input.of(column)
        words = [str(label).casefold() for label in classes]
        positive = cls.find_positive(column, wanted, classes)
        if positive is None:
            positive = _position(previous, classes)
        if positive is None and len(classes) == 2:
            yes = next((at for at, word in enumerate(words) if word in YES), None)
            rarer = int(counts["count"][1] <= counts["count"][0])
            positive = rarer if yes is None else yes
        if positive is None and len(classes) == 1 and words[0] in YES:
            positive = 0
        return cls(inputs=[target], classes=classes, positive=positive)

    @property
    def positive_label(self) -> Any:
        return None if self.positive is None else self.classes[self.positive]

    @staticmethod
    def find_positive(column: Column, wanted: Any, classes: list[Any]) -> int | None:
        """The position of the class that the request calls `positive`, if it names one."""
        if wanted is not None and _position(wanted, classes) is None:
            hint = suggestion(wanted, classes)
            raise InvalidError(f"`positive` is {wanted!r}, not a value of {column.name!r}{hint}")
        return _position(wanted, classes)

    def encode(self, cells: FrameCells) -> Array:
        labels = Vocabulary(self.classes).respell_all(cells.series(self.inputs[0]))
        known = pl.Series(self.classes, dtype=labels.dtype)
        codes = labels.replace_strict(
            known, range(len(known)), default=UNLABELLED, return_dtype=pl.Int32
        )
        return codes.to_numpy(writable=True)

    def warnings(self, table: Table) -> list[str]:
        labels = _labels(table, self.inputs[0], self.classes)
        if not (unknown := [label for label in labels if label not in self.classes]):
            return []
        fact = about(
            [self.inputs[0].name],
            f"{self.inputs[0].name!r} holds labels that the model does not know: "
            f"{listed(unknown)}. Its classes are {listed(self.classes)}.",
        )
        if unknown == labels:
            raise InvalidError(fact)
        return [f"{fact} Rows with another label count as wrong."]

    def counts(self, table: Table) -> Array:
        """How many rows each class has."""
        size = len(self.classes)
        return self.total(table, lambda y: np.bincount(y[y != UNLABELLED], minlength=size))

    def totals(self, table: Table) -> Floats:
        """The total weight of each class."""
        size = len(self.classes) + 1
        return self.weighted_total(table, lambda y, weight: np.bincount(y + 1, weight, size))[1:]


class AnomalyTarget(Target, tag="anomaly_target"):
    """Encodes the label `anomalous` as 1, and any other label or a missing one as 0."""

    anomalous: Any = None

    @property
    def positive_label(self) -> Any:
        return self.anomalous

    def encode(self, cells: FrameCells) -> Array:
        if self.anomalous is None:
            return np.zeros(cells.count, np.int32)
        labels = Vocabulary([self.anomalous]).respell_all(cells.series(self.inputs[0]))
        return np.array(labels.eq_missing(self.anomalous).to_numpy(), np.int32)

    def warnings(self, table: Table) -> list[str]:
        if self.anomalous is None:
            return []
        if self.anomalous in (labels := _labels(table, self.inputs[0], [self.anomalous])):
            return []
        held = f"only {listed(labels)}" if labels else "no labels"
        return [
            about(
                [self.inputs[0].name],
                f"No row is labelled {self.anomalous!r}: {self.inputs[0].name!r} holds {held}.",
            )
        ]

    def known(self, table: Table) -> Array:
        return np.ones(len(table), bool)


class LabelsTarget(Target, tag="labels_target"):
    """One 0/1 column for each label."""

    classes: list[Any]

    def check(self, cells: Cells) -> None:
        for input in self.inputs:
            answers(cells, input)

    def warnings(self, table: Table) -> list[str]:
        for input in self.inputs:
            labels = _labels(table, input, [])
            answers(RowCells([{input.name: label} for label in labels]), input)
        return []

    def encode(self, cells: FrameCells) -> Array:
        words = [cells.series(column).cast(pl.String).str.to_lowercase() for column in self.inputs]
        return np.column_stack([word.is_in(YES).fill_null(False) for word in words]).astype(
            np.int32
        )


def has_few_classes(column: Column, rows: int) -> bool:
    """Whether the column's values recur, and are few enough to be learned as classes."""
    return column.distinct <= min(max(20, rows // 2), MAX_CLASSES)


def require_classes(column: Column, rows: int) -> None:
    """Refuse a target that holds measurements, ids, dates or more classes than can be learned."""
    if column.type in ("datetime", "time", "image") or not has_few_classes(column, rows):
        advice = "use regression" if column.type in ("number", "integer") else "choose another"
        raise InvalidError(
            f"The target {column.name!r} holds {column.distinct:,} different values of type "
            f"{column.type}, not up to {MAX_CLASSES:,} recurring classes: {advice}."
        )


def _labels(table: Table, input: Input, known: list[Any]) -> list[Any]:
    """The different labels in a column, spelled as in `known` where they mean the same."""
    spelled = Vocabulary(known).respell_all
    parts = table.reading([input]).map(lambda part: spelled(part.cells().series(input)).unique())
    return pl.concat(parts).drop_nulls().unique().sort().to_list()


def _position(label: Any, classes: list[Any]) -> int | None:
    """Where `label` is among `classes`, which a caller may spell as text or in another case."""
    if label is None:
        return None
    for same in (
        lambda known: known == label,
        lambda known: str(known).casefold() == str(label).strip().casefold(),
    ):
        if found := [at for at, known in enumerate(classes) if same(known)]:
            return found[0]
    return None
