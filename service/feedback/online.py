"""Online learning: applies logged rows to a model in order, and measures it on them first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import polars as pl

from service.feedback.rows import RowReader
from service.store.feedback import Entry
from service.tables.cells import FrameCells
from service.tasks.metrics import Metrics
from service.tasks.model import Model

# Each batch is measured before it is learned, so smaller ones give a fairer metric.
_BATCH_ROWS = 128
# The metrics that can be averaged over batches, each with the power in which it is a mean.
_POWERS = {"accuracy": 1, "log_loss": 1, "mae": 1, "rmse": 2, "flagged_share": 1, "reward": 1}


@dataclass
class OnlineLearner:
    """A model that learns in place, with its running test-then-train metrics."""

    model: Model
    rows: int = 0
    metrics: Metrics = field(default_factory=dict)

    def learn(self, entries: Iterable[Entry]) -> None:
        """Learn from those of these logged rows that the model can read."""
        for cells in self._batches(iter(entries)):
            self._add_to_means(self.model.partial_fit_rows(cells), cells.count)

    def _batches(self, entries: Iterator[Entry]) -> Iterator[FrameCells]:
        reader = RowReader(self.model.training_inputs, self.model.optional_inputs)
        while rows := [entry.payload for entry in islice(entries, _BATCH_ROWS)]:
            if (frame := pl.DataFrame(reader.read_fitting(rows), strict=False)).height:
                yield FrameCells(frame)

    def _add_to_means(self, batch: Metrics, added: int) -> None:
        for name, power in _POWERS.items():
            if (value := batch.get(name)) is not None:
                before = float(self.metrics.get(name, value) or 0)
                total = before**power * self.rows + value**power * added
                self.metrics[name] = float((total / (self.rows + added)) ** (1 / power))
        self.rows += added
