"""Trains a hidden Markov model on a table in which each row is one step of a sequence."""

import re
from collections import Counter
from dataclasses import replace
from typing import ClassVar

import polars as pl

from algorithms.base import Progress
from algorithms.graphical.hmm import HiddenMarkovModel
from service.errors import InvalidError
from service.tables.cells import Input
from service.tables.rows.table import Table
from service.tables.rules import NUMERIC, ColumnType, Rule
from service.tables.schema import Column
from service.tasks.base import Candidate, Task, TrainingContext
from service.tasks.columns import filled_rows, input_columns
from service.tasks.data import PreparedData, UsableRows
from service.tasks.metrics import ACCURACY, LOG_LIKELIHOOD, Metric, Metrics
from service.tasks.request import SplitRule
from service.tasks.roles import Role
from service.tasks.sequence.model import SequenceModel, accuracy
from service.tasks.sequence.steps import StepReader
from service.tasks.splits import Split, split_table
from service.wording import about

# With fewer sequences than this, the end of each is held out in place of whole sequences.
_ENOUGH_SEQUENCES = 10
_MAX_INTEGER_SYMBOLS = 20
_NAMED_LIKE_A_CODE = re.compile(
    r"(?i:(^|[\W_])(id|code|symbol|token|word|page|event))$|[a-z](Id|ID|Code)$"
)


class SequenceTask(Task[SequenceModel]):
    """Learns a hidden Markov model. `features` may name more numbers observed at each step."""

    name: ClassVar[str] = "sequence"
    metrics = (LOG_LIKELIHOOD, ACCURACY)
    roles: ClassVar[dict[str, Role]] = {
        "observation": Role(("obs", "word", "token", "symbol", "event", "page")),
        "sequence": Role(("seq", "sentence", "session"), required=False),
        "state": Role(("tag",), required=False, is_target=True),
        "time": Role(("timestamp", "step", "date", "t"), required=False),
    }
    accepts: ClassVar[frozenset[str]] = frozenset({"target", "features", "ignore"})
    dataset_optional: ClassVar[bool] = True

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.observed: list[Column] = []
        if self.request.dataset is None:
            if "initial" not in self.request.params:
                raise InvalidError(
                    "Name the `dataset` to train on, or give the model in `params`: `initial`, "
                    "`transitions` and `emissions`."
                )
            return
        first = self.assigned["observation"]
        taken = {column.name for column in self.assigned.values()} - {first.name}
        further = input_columns(self, taken)[0] if self.request.features else []
        self.observed = [first, *(column for column in further if column.name != first.name)]
        self._check_types()
        params = self.request.params
        is_open = params.get("distribution", "auto") == "auto" and not params.get("initial")
        if is_open and self._is_ambiguous:
            measured = self._is_measured("auto")
            taken_as, other = ("measurements", "discrete") if measured else ("symbols", "gaussian")
            warning = (
                f"The whole numbers of {first.name!r} were taken as {taken_as}: if they are not, "
                f'set the parameter "distribution": "{other}".'
            )
            self.warnings.append(about([first.name], warning))

    @property
    def target(self) -> str | None:
        return self.assigned["state"].name if "state" in self.assigned else None

    @property
    def metric(self) -> Metric:
        return ACCURACY if self.target else LOG_LIKELIHOOD

    @property
    def natural_repeats(self) -> bool:
        return True

    def _usable(self, table: Table) -> UsableRows:
        placing = [self.assigned[role] for role in ("sequence", "time") if role in self.assigned]
        return filled_rows(table, placing)

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        table, seed, ids = data.table, self.request.seed, self.assigned.get("sequence")
        if rule is None or rule.time or rule.group or (ids and ids.distinct >= _ENOUGH_SEQUENCES):
            return split_table(table, rule, seed, together=[[ids.name]] if ids else [])
        time = self.assigned.get("time")
        place = (pl.nth(table.frame.get_column_index(time.name)) if time else pl.row_index()).rank()
        if ids:
            place = (place / pl.len()).over(pl.nth(table.frame.get_column_index(ids.name)))
        name = self.observed[0].name
        ordered = replace(table, frame=table.frame.with_columns(place.alias(name)))
        return split_table(ordered, rule.model_copy(update={"time": name}), seed)

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> SequenceModel:
        hmm: HiddenMarkovModel = self.build(candidate)
        reader = self._reader(hmm)
        if not self.observed:
            return SequenceModel(reader=reader, hmm=hmm.fit())
        hmm.distribution = "gaussian" if reader.measured else "discrete"
        hmm.fit(*reader.from_table(train), progress=progress)
        return SequenceModel(reader=reader, hmm=hmm)

    def refit(
        self, data: PreparedData, model: SequenceModel, table: Table, progress: Progress
    ) -> SequenceModel:
        hmm = model.hmm.clone_for_refit().fit(*model.reader.from_table(table), progress=progress)
        return SequenceModel(reader=model.reader, hmm=hmm)

    def baseline(
        self, data: PreparedData, model: SequenceModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline takes steps to be independent, and always gives the commonest state."""
        (seen, _, states), (unseen, _, truth) = map(model.reader.from_table, (train, test))
        flat = HiddenMarkovModel(states=1, restarts=1, distribution=model.hmm.distribution)
        metrics: Metrics = {"log_likelihood": flat.fit(seen).score(unseen) / len(test)}
        if states and truth:
            commonest = Counter(state for state in states if state is not None).most_common(1)[0][0]
            metrics["accuracy"] = accuracy([commonest] * len(truth), truth)
        return metrics

    def _check_types(self) -> None:
        recurring = ("integer", "number", "boolean", "category", "text")
        wants_numbers = (
            len(self.observed) > 1 or self.request.params.get("distribution") == "gaussian"
        )
        wanted: list[tuple[Column, tuple[str, ...]]]
        wanted = [(column, NUMERIC if wants_numbers else recurring) for column in self.observed]
        for role, types in (("state", recurring), ("time", (*NUMERIC, "datetime"))):
            wanted += [(self.assigned[role], types)] if role in self.assigned else []
        for column, allowed in wanted:
            if column.type not in allowed:
                raise InvalidError(
                    f"The {column.type} column {column.name!r} cannot play its role, which needs "
                    f"{' or '.join(allowed)}: choose another in `columns`, or `ignore` it."
                )

    def _reader(self, hmm: HiddenMarkovModel) -> StepReader:
        symbols = hmm.emissions and (hmm.symbols or list(range(len(hmm.emissions[0]))))
        if not self.observed:
            kind: ColumnType = "number" if hmm.means else "category"
            width = len(hmm.means[0]) if hmm.means and isinstance(hmm.means[0], list) else 1
            observed = [
                Input(name=f"x{at}", type=kind, rule=Rule(type=kind)) for at in range(width)
            ]
            return StepReader(observed=observed, measured=bool(hmm.means), given_symbols=symbols)
        inputs = {role: Input.of(column) for role, column in self.assigned.items()}
        return StepReader(
            observed=list(map(Input.of, self.observed)),
            measured=bool(hmm.means) if hmm.initial else self._is_measured(hmm.distribution),
            given_symbols=symbols,
            sequence=inputs.get("sequence"),
            time=inputs.get("time"),
            state=inputs.get("state"),
        )

    def _is_measured(self, distribution: str) -> bool:
        column = self.observed[0]
        if len(self.observed) > 1 or distribution != "auto":
            return len(self.observed) > 1 or distribution == "gaussian"
        if self._is_ambiguous:
            return not _NAMED_LIKE_A_CODE.search(column.name)
        return column.type == "number"

    @property
    def _is_ambiguous(self) -> bool:
        """Whether the observations are whole numbers that could be symbols or measurements."""
        column = self.observed[0]
        many_integers = column.type == "integer" and column.distinct > _MAX_INTEGER_SYMBOLS
        return many_integers and len(self.observed) == 1
