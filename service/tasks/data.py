"""The rows of one training, ready to fit and to measure."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from service.tables.rows.table import Table
from service.tasks.request import SplitRule
from service.tasks.splits import TEST, TRAIN, VALIDATION, Split
from service.tasks.targets import Target


class UsableRows(NamedTuple):
    """The rows that a task can learn from, before they are split."""

    table: Table
    warnings: list[str]
    """Sentences that say which rows were left out, and why."""
    target: Target = Target(inputs=[])


@dataclass(frozen=True)
class PreparedData:
    """What `Task.prepare` finds out from the rows. Every fit of the training shares it."""

    table: Table
    target: Target
    """How the target becomes `y`, in the tasks that learn from one table of features."""
    rule: SplitRule | None
    """The rule that split the rows, with `auto` resolved. It is None if no row is held out."""
    split: Split
    warnings: list[str]

    @classmethod
    def empty(cls, table: Table) -> Self:
        """Return data with no rows, for a model that is fully specified by `params`."""
        return cls(table, Target(inputs=[]), None, Split.none(0), [])

    @cached_property
    def train(self) -> Table:
        return self.table.where(self.split.sides == TRAIN)

    @cached_property
    def validation(self) -> Table:
        return self.table.where(self.split.sides == VALIDATION)

    @cached_property
    def test(self) -> Table:
        return self.table.where(self.split.sides == TEST)

    @property
    def held_out(self) -> Table:
        """The rows that the model's reported figures come from. There may be none."""
        return self.test or self.validation

    @property
    def held_out_side(self) -> int:
        return TEST if self.split.count(TEST) else VALIDATION
