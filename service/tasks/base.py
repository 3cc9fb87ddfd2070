"""Defines `Task`, the interface through which training handles every kind of problem."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import polars as pl

from algorithms import catalogue
from algorithms.arrays import Array, Floats, Ints
from algorithms.base import Algorithm, Progress
from algorithms.errors import suggestion
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.data import PreparedData, UsableRows
from service.tasks.event_time import split_by_event_time
from service.tasks.metrics import Metric, Metrics
from service.tasks.model import Model
from service.tasks.request import TASK_FIELDS, Preprocess, SplitRule, TrainRequest
from service.tasks.roles import Role, assign_roles
from service.tasks.splits import Split, split_columns, split_table

Fitted = TypeVar("Fitted", bound=Model)


@dataclass(frozen=True)
class Candidate:
    """One thing to try: an algorithm with its settings."""

    algorithm: str
    params: dict[str, Any] = field(default_factory=dict)
    preprocess: Preprocess = field(default_factory=Preprocess)

    def as_request(self) -> dict[str, Any]:
        """The fields of a `/train` body that ask for this candidate."""
        preprocess = self.preprocess.model_dump(exclude_defaults=True)
        given = {"algorithm": self.algorithm, "params": self.params}
        return given | {"preprocess": preprocess} if preprocess else given


@dataclass(frozen=True)
class TrainingContext:
    """What is known about a training before any of its rows is read."""

    request: TrainRequest
    columns: list[Column] = field(default_factory=list)
    """The dataset's columns. There are none when the request names no dataset."""
    rows: int = 0
    item_columns: list[Column] = field(default_factory=list)
    items: Table | None = None
    """The `items` dataset, which only the job loads."""
    previous_positive: Any = None
    """The positive class of the live version."""


class Predictions(NamedTuple):
    """A model's numeric outputs for some rows, beside their true targets and their weights."""

    y: Array
    outputs: Floats
    weight: Floats


@dataclass
class Report:
    """The summary and the warnings that go on a model's card beside its metrics."""

    summary: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    """The inputs that leak the target: each predicts it almost perfectly by itself."""


class Task(Generic[Fitted]):
    """A request to train, checked against the dataset's columns.

    Building a task refuses all that can be refused without reading rows, and nothing changes it
    afterwards. What depends on the rows is in the `PreparedData` that `prepare` returns, so the
    other methods may be called in any order and from any thread.
    """

    name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]
    """The metrics that a search may rank by. The first is the default."""
    other_metrics: ClassVar[tuple[str, ...]] = ()
    """The metrics that are measured only if the request's `metric` names them."""
    roles: ClassVar[dict[str, Role]] = {}
    accepts: ClassVar[frozenset[str]] = frozenset()
    """Which of the request's `TASK_FIELDS` it uses. Any other that is set is refused."""
    dataset_optional: ClassVar[bool] = False
    """Whether `params` can give the whole model. Then `fit` gets a table with no rows."""
    task_params: ClassVar[dict[str, dict[str, Any]]] = {}
    """The JSON Schema of each of the `params` that the task reads itself. They go with `auto`."""
    several_targets: ClassVar[bool] = False
    """Whether `target` may be a list of columns."""
    streams: ClassVar[bool] = False
    """Whether it can work on a table that is not in memory."""
    splits_by_event_time: ClassVar[bool] = False
    """Whether a request with no `split` holds out the latest rows of a table with an event time."""
    tuning_trials: ClassVar[int] = 6
    """How many other settings of the best algorithm `auto` tries if there is no `search`."""
    held_out_share: ClassVar[float] = 0.2
    """The default share of the validation rows, and of the test rows."""

    def __init__(self, context: TrainingContext) -> None:
        self.context = context
        self.request = request = context.request
        self.warnings: list[str] = []
        """The warnings that follow from the request and the columns, before any row is read."""
        if request.dataset is None and not self.dataset_optional:
            raise InvalidError("Name the `dataset` to train on.")
        for name in sorted(TASK_FIELDS - self.accepts):
            if getattr(request, name) != TrainRequest.model_fields[name].default:
                raise InvalidError(f"`{name}` does not apply to the task {self.name}: remove it.")
        if isinstance(request.target, list) and not self.several_targets:
            raise InvalidError(f"`target` must be one column for {self.name}, not a list.")
        asked = SplitRule() if request.split == "auto" else request.split
        self.rule, self.split_column = split_columns(asked, context.columns)
        """The split with exact column names, and the column that assigns rows to sets, if any."""
        self.assigned = assign_roles(self.roles, request, context.columns)
        """The column of each role that has one."""

    # What follows from the request and the columns.

    @property
    def target(self) -> str | list[str] | None:
        """The column or columns to predict. All versions of a name share a task and a target."""
        return None

    @property
    def metric(self) -> Metric:
        """The main metric. In a supervised task it is the loss that models are fitted for."""
        return self.metrics[0]

    @property
    def goal(self) -> Metric:
        """The metric that chooses and judges models: the request's, or else the main one."""
        return self.find_metric(self.request.metric or self.metric.name, "metric")

    def find_metric(self, name: str, source: str) -> Metric:
        """Return the metric that the request's field `source` names."""
        known = {metric.name: metric for metric in (*self.metrics, self.metric)}
        if name not in known:
            hint = suggestion(name, [*known, *(self.other_metrics if source == "metric" else ())])
            raise InvalidError(f"`{source}` {name!r} is not a metric of {self.name}{hint}")
        return known[name]

    @property
    def natural_repeats(self) -> bool:
        """Whether equal rows arise by chance, and so are not copies of one another."""
        return False

    @property
    def columns_read(self) -> list[str] | None:
        """The names of the only columns whose cells it needs, or None if it may need any."""
        return None

    def for_table(self, table: Table) -> Self:
        """The same request's task for a table with more rows, whose columns may have changed."""
        return type(self)(replace(self.context, columns=table.columns, rows=len(table)))

    def algorithm_class(self, algorithm: str) -> type[Algorithm]:
        """The class whose parameters a candidate of this algorithm gives."""
        return catalogue.lookup(algorithm, self.name)

    def build(self, candidate: Candidate) -> Any:
        """The candidate's unfitted algorithm, or a `ParameterError`."""
        params = {"seed": self.request.seed, **candidate.params}
        for name in self.task_params:
            given = self.request.params.get(name)
            if params.pop(name, given) != given:
                raise InvalidError(f"`{name}` cannot be searched: it defines what is measured.")
        return self.algorithm_class(candidate.algorithm).build(params)

    def learns_online(self, algorithm: Any) -> bool:
        """Whether a model of this algorithm can take in `/feedback` as it serves."""
        return False

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        """What `auto` tries, simplest first."""
        return [Candidate(name) for name, task in catalogue.entries() if task == self.name]

    def require_room(self, candidate: Candidate, table: Table) -> None:
        """Refuse, before any row is read, what cannot be fitted on `table` in the job's memory."""

    # Preparing the rows.

    def new_feedback(self, logged: pl.DataFrame, table: Table) -> tuple[pl.DataFrame, list[str]]:
        """Keep the `logged` rows that may follow those of `table`, and warn of the others."""
        return logged, []

    def repeats_add_up(self, table: Table) -> bool:
        """Whether a row of feedback that was sent twice counts twice, as a purchase does."""
        return False

    def prepare(self, table: Table) -> PreparedData:
        """Keep the rows that can be learned from, and split them."""
        table, warnings, target = self._usable(table if self.streams else table.whole())
        data = PreparedData(table, target, None, Split.none(len(table)), warnings)
        if self.request.split != "auto" or self.split_column or not self.splits_by_event_time:
            return self.resplit(data, self.rule)
        rule, reason = split_by_event_time(table, self._strata(data), self.target)
        return self.resplit(replace(data, warnings=[*warnings, reason]), rule)

    def resplit(self, data: PreparedData, rule: SplitRule | None) -> PreparedData:
        """The same rows, split by another rule."""
        return replace(data, rule=rule, split=self._split(data, rule))

    def scorable(self, data: PreparedData) -> Array | bool:
        """Return a mask of the rows that can count in a metric, or True if all can."""
        return True

    def _usable(self, table: Table) -> UsableRows:
        return UsableRows(table, [])

    def _strata(self, data: PreparedData) -> Ints | None:
        """Return each row's stratum for a stratified split, or None for a plain random one."""
        return None

    def _split(self, data: PreparedData, rule: SplitRule | None) -> Split:
        return split_table(data.table, rule, self.request.seed, held_out=self.held_out_share)

    # Fitting and measuring.

    def fit(
        self,
        data: PreparedData,
        candidate: Candidate,
        train: Table,
        validation: Table | None,
        progress: Progress,
    ) -> Fitted:
        """Fit on `train`. `validation` may choose a stopping round, a threshold or a blend."""
        raise NotImplementedError

    def refit(self, data: PreparedData, model: Fitted, table: Table, progress: Progress) -> Fitted:
        """Fit again on `table`, keeping everything that `model` chose."""
        raise NotImplementedError

    def calibrate(self, data: PreparedData, measured: Fitted, served: Fitted) -> None:
        """Add to the served model whatever is estimated from held-out rows, such as intervals."""

    def measure(self, data: PreparedData, model: Fitted, table: Table) -> Metrics:
        """The metrics on some of the data's rows. It should be quick however many they are."""
        return model.measure(table)

    def baseline(self, data: PreparedData, model: Fitted, train: Table, test: Table) -> Metrics:
        """Fit a trivial model, such as the mean, on `train`, and return its metrics on `test`."""
        raise NotImplementedError

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """Say whether `metrics` are better than `baseline`, both measured on `rows` rows."""
        ours, trivial = self.goal.loss(metrics), self.goal.loss(baseline)
        return ours is None or trivial is None or ours < trivial

    def report(self, data: PreparedData, model: Fitted) -> Report:
        """Describe the model that was fitted on the data's training rows."""
        return Report()

    # Comparing two versions.

    def comparison_metrics(self, model: Fitted) -> Sequence[Metric]:
        """The metrics by which a new version must not be worse than the live one."""
        return [self.goal]

    def objection(self, data: PreparedData, model: Fitted, live: Fitted) -> str | None:
        """Say why a new version would surprise the live one's callers, in a way of this task's."""
        return None

    @classmethod
    def objection_to_import(cls, model: Fitted, live: Fitted) -> str | None:
        """Do what `objection` does for a model that came with no rows."""
        return None

    def contradicts(self, metrics: Metrics, reference: Metrics) -> bool:
        """Whether a model is so wrong on some rows that damage is likelier than drift.

        `reference` holds what a poor but sane model scores, such as the trivial baseline.
        """
        return False
