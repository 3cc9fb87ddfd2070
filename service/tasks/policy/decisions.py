"""Reads a log of decisions from its columns."""

import numpy as np
import polars as pl

from algorithms.arrays import Floats
from algorithms.reinforcement.policy import Log
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Cells, FrameCells, Input
from service.tables.matrix.encoder import Encoder
from service.tables.rows.table import Table
from service.tasks.yes_or_no import answers


class LogReader(Stored, tag="log_reader"):
    """Reads logged decisions, each with a state, an action and a reward, from a table's columns.

    `encoder` encodes the state, or a bandit's context. `following` lists the columns of the next
    state, in the order of the encoder's inputs.
    """

    encoder: Encoder
    action: Input
    reward: Input
    following: list[Input]
    done: Input | None = None
    propensity: Input | None = None

    @property
    def inputs(self) -> list[Input]:
        """The columns that every logged decision must have."""
        ends = [self.done] if self.done else []
        return [*self.encoder.inputs, self.action, self.reward, *self.following, *ends]

    def states(self, cells: Cells) -> Floats:
        states: Floats = (
            self.encoder.encode(cells, warn_of_extremes=True)
            if self.encoder.inputs
            else np.empty((cells.count, 0))
        )
        return states

    def check(self, cells: Cells) -> None:
        """Refuse a `reward` or `done` cell that is neither a number nor yes or no."""
        for input in filter(None, (self.reward, self.done)):
            _numbers(cells, input)

    def rewarded(self, cells: Cells, **others: Floats | None) -> Log:
        """The rows that have an action and a reward."""
        actions, rewards = np.array(cells.values(self.action), object), _numbers(cells, self.reward)
        whole = np.not_equal(actions, np.array(None)) & ~np.isnan(rewards)
        return Log(self.states(cells), actions, rewards, **others).take(np.flatnonzero(whole))

    def from_table(self, table: Table) -> Log:
        cells, others = table.cells(), dict[str, Floats | None]()
        if self.following:
            pairs = zip(self.encoder.inputs, self.following, strict=True)
            frame = pl.DataFrame([cells.series(later).alias(now.name) for now, later in pairs])
            others["next_states"] = self.states(FrameCells(frame))
        if self.done:
            others["done"] = _numbers(cells, self.done) > 0
        if self.propensity and cells.has(self.propensity.name):
            others["propensities"] = cells.numbers(self.propensity)
        if not len((log := self.rewarded(cells, **others)).rewards):
            raise InvalidError("None of the rows has both an action and a reward.")
        return log


def _numbers(cells: Cells, input: Input) -> Floats:
    """Read a column as numbers, with 1 for yes and 0 for no."""
    if input.type != "category":
        return cells.numbers(input)
    return np.array(answers(cells, input), float)
