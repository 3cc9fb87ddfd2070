"""A fitted model as the service sees it: one function from input columns to output columns."""

import math
import time
from collections.abc import Generator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from algorithms.arrays import Array
from algorithms.stored import Stored
from service.errors import InvalidError
from service.tables.cells import Block, Cells, FrameCells, Input, RowCells
from service.tables.rows.table import Table
from service.tasks.answer_size import answer_bytes
from service.tasks.fingerprints import Fingerprints, RowKeys, training_rows
from service.tasks.metrics import Metrics
from service.tasks.outputs import Declared, Output, Outputs
from service.tasks.request import Body


class Options(Body):
    """What a caller may ask for beside the predictions."""

    explain: bool = False
    """Add `contributions`: how much each input column moved each answer from `base`."""
    interval: float | None = Field(None, gt=0, lt=1)
    """For regression, add `lower` and `upper`, between which this share of true values falls."""
    top: int | None = Field(None, ge=1, le=1000)
    """For classes, give `top`, this many likeliest ones, in place of all the `probabilities`."""
    reconstruct: bool = False
    """For projections, add `reconstructions`: the rows that the vectors stand for."""
    posteriors: bool = False
    """For sequences, add each step's state probabilities."""
    next: bool = False
    """For sequences, add `next_observations`: what is likeliest to follow."""
    n: int = Field(10, ge=1)
    """For link prediction, how many entities to rank."""
    seed: int | None = Field(None, ge=0, lt=2**32)
    """Makes a policy's exploration repeatable."""


PLAIN = Options()
_OPTIONS = frozenset(Options.model_fields)
PredictionSteps = Generator[int, None, Outputs]
"""A prediction that yields 0 between its steps, where it may be paused or abandoned."""
_QUICK_SECONDS = 0.002
_WARM_ROWS = 64


class Model(Stored, tag="model"):
    """Everything a prediction needs. A loaded one is read-only and shared between threads."""

    task: ClassVar[str]
    outputs: ClassVar[Declared] = {"predictions": Output("prediction")}
    """Every output that it may give, by its name in an answer."""
    options: ClassVar[frozenset[str]] = frozenset()
    """The `Options` that it understands."""

    fingerprints: Fingerprints | None = None
    row_keys: RowKeys | None = None
    feedback_end: int = 0
    """The last entry of its name's feedback log that it has learned from."""

    @property
    def inputs(self) -> list[Input]:
        """The columns of a row to predict."""
        raise NotImplementedError

    @property
    def training_inputs(self) -> list[Input]:
        """The columns of a row to learn from or be measured on."""
        raise NotImplementedError

    @property
    def optional_inputs(self) -> list[Input]:
        """The columns that such a row may also have, such as its weight."""
        return []

    @property
    def params(self) -> dict[str, Any]:
        """The algorithm's parameters, defaults included."""
        raise NotImplementedError

    @property
    def learns_online(self) -> bool:
        """Whether `partial_fit_rows` works."""
        return False

    @cached_property
    def shared_outputs(self) -> frozenset[str]:
        """The outputs that describe the whole answer. All others have one entry a row."""
        return frozenset(name for name, output in self.outputs.items() if not output.column)

    def predict(self, cells: Cells, options: Options = PLAIN) -> Outputs:
        """Answer each row. A row's answer never depends on its neighbours."""
        raise NotImplementedError

    def predict_in_steps(self, cells: Cells, options: Options, rows: int) -> PredictionSteps:
        """Do what `predict` does, pausing after every `rows` rows where that is possible."""
        yield 0
        return self.predict(cells, options)

    def memory(self, cells: Cells, options: Options) -> float:
        """Estimate the bytes that computing and sending the answer for these cells take."""
        flags = {name: getattr(options, name) for name in sorted(self.options)}
        # An interval's level does not change its size, and must not make the cache grow.
        key = tuple(isinstance(value, float) or value for value in flags.values())
        if key not in self._row_bytes:
            outputs = self.predict(RowCells([self.example()]), Options(**flags))
            per_row = outputs.keys() - self.shared_outputs
            self._row_bytes[key] = sum(answer_bytes(outputs[name][0]) for name in per_row)
        return cells.count * self._row_bytes[key]

    def predict_table(self, table: Table, options: Options) -> tuple[Outputs, list[str]]:
        """Answer each row of a dataset, and give the warnings."""
        cells = table.cells()
        return self.predict(cells, options), cells.warnings

    def needs_whole(self, table: Table) -> bool:
        """Say whether `predict_table` needs the whole dataset at once, and not in parts."""
        return False

    @property
    def block(self) -> Block | None:
        """The block that reads all its inputs in one step, if there is one."""
        return None

    def reads_at_once(self, cells: Cells) -> bool:
        """Say whether the estimate of `seconds` holds for these cells, however long their text."""
        return self.block is not None and cells.block(self.block) is not None

    def max_rows(self, options: Options) -> float:
        """Return the most rows that one request may hold, if a row is unusually much work."""
        return math.inf

    def require_options(self, options: Options) -> None:
        """Refuse an option that would otherwise be ignored."""
        for name in sorted(options.model_fields_set - self.options - {"seed"}):
            if name in _OPTIONS and getattr(options, name) != getattr(PLAIN, name):
                raise InvalidError(f"`{name}` does not apply to a {self.task} model: remove it.")

    def measure(self, table: Table) -> Metrics:
        """The task's metrics on rows that hold `training_inputs`."""
        raise NotImplementedError

    def measure_within(self, rows: Table, whole: Table) -> Metrics:
        """Measure some of a table's rows. The others may give context, as earlier steps do."""
        return self.measure(rows)

    def labelled_rows(self, table: Table) -> Array:
        """The mask of the rows that have what `measure` needs."""
        return np.ones(len(table), bool)

    def label_warnings(self, table: Table) -> list[str]:
        """Name the labels in these rows that the model does not know, or refuse the rows."""
        return []

    def summary(self) -> dict[str, Any]:
        """What was learned, as JSON values in the user's names and units."""
        raise NotImplementedError

    def example(self) -> dict[str, Any]:
        """A row for `predict`, made of typical values."""
        raise NotImplementedError

    def check_feedback(self, cells: Cells) -> None:
        """Refuse rows that their columns' rules can read, but that no training could take."""

    def partial_fit_rows(self, cells: FrameCells) -> Metrics:
        """Measure on these rows of `training_inputs`, then learn from them, in order."""
        raise InvalidError("This model cannot learn online: train a new version.")

    def remember(self, table: Table, natural_repeats: bool) -> None:
        """Store fingerprints of the training rows, by which `trained_on` recognises them."""
        self.fingerprints = Fingerprints.of(table, self.training_inputs, natural_repeats)
        if not self.fingerprints.identify_rows():
            self.row_keys = RowKeys.of(table, self.training_inputs)

    def trained_on(self, table: Table) -> Array:
        """For each row, whether it is shown to be one that the model was fitted on."""
        if not self.fingerprints:  # They stay behind when a model is exported.
            return np.zeros(len(table), bool)
        return training_rows(table, self.training_inputs, self.fingerprints, self.row_keys)

    def warm(self) -> None:
        """Load every kernel that a request may need, so that no caller waits for one."""
        self.seconds(_WARM_ROWS)

    def seconds(self, count: int) -> float:
        """Estimate how long that many rows take, to decide whether they need a thread."""
        first, further = self._row_seconds
        return first + further * (count - 1)

    def seconds_with(self, options: Options, count: int) -> float:
        """Do what `seconds` does for rows with options. It is infinite if there is no estimate."""
        return math.inf

    def rows_within(self, seconds: float) -> int:
        """Estimate how many rows can be answered in that time."""
        return int(seconds / self._row_seconds[1])

    @cached_property
    def explanation_seconds(self) -> float:
        """About how long explaining one row takes. The first use measures it."""
        return self._timed(1, Options(explain=True))

    @cached_property
    def _row_bytes(self) -> dict[tuple[object, ...], int]:
        """The size of one row's answer, for each combination of options that has been asked for."""
        return {}

    @cached_property
    def _row_seconds(self) -> tuple[float, float]:
        """The time of a request's first row, which bears the fixed costs, and of each other."""
        first = self._timed(1)
        if first >= _QUICK_SECONDS:
            return first, first
        return first, max(self._timed(_WARM_ROWS) - first, first / 100) / (_WARM_ROWS - 1)

    def _timed(self, count: int, options: Options = PLAIN) -> float:
        rows = RowCells([self.example()] * count)
        fastest = math.inf
        for _ in range(3):
            started = time.perf_counter()
            self.predict(rows, options)
            fastest = min(fastest, time.perf_counter() - started)
        return fastest


def finish(steps: PredictionSteps) -> Outputs:
    """Run a prediction's steps to their end, without pausing."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        outputs: Outputs = end.value
        return outputs
