"""What the training loop asks of a task. It never names an algorithm."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from algorithms import catalogue
from algorithms.arrays import Array, Floats
from algorithms.base import Progress
from service.errors import InvalidError
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.model import Metrics, Model
from service.tasks.request import Preprocess, TrainRequest
from service.tasks.roles import Role, assign_roles
from service.tasks.splits import Split, split_columns, split_table

Fitted = TypeVar("Fitted", bound=Model)


_LOSSES = frozenset({"log_loss", "hamming_loss", "rmse", "mae", "inertia"})


def as_loss(metrics: Metrics, name: str) -> float | None:
    """The named metric, negated unless lower is better."""
    value: float | None = metrics.get(name)
    return value if value is None or name in _LOSSES else -value


@dataclass(frozen=True)
class Candidate:
    """One thing to try: an algorithm with its settings."""

    algorithm: str
    params: dict[str, Any] = field(default_factory=dict)
    preprocess: Preprocess = field(default_factory=Preprocess)

    def as_request(self) -> dict[str, Any]:
        """The fields of a `/train` body that ask for it."""
        preprocess = self.preprocess.model_dump(exclude_defaults=True)
        given = {"algorithm": self.algorithm, "params": self.params}
        return given | {"preprocess": preprocess} if preprocess else given


@dataclass(frozen=True)
class TrainingContext:
    """What is known about a training before any row is read."""

    request: TrainRequest
    columns: list[Column] = field(default_factory=list)
    """Empty when the request names no dataset."""
    rows: int = 0
    item_columns: list[Column] = field(default_factory=list)
    items: Table | None = None
    """The `items` dataset; it is loaded only in the job."""
    previous_positive: Any = None


class Task(Generic[Fitted]):
    """One request to train. Building it refuses all that can be refused without reading rows.

    The job then calls `usable` and `split` once, `fit` and `measure` for each candidate and fold
    (perhaps on several threads), then `baseline`, `describe` and `refit` for the winner.
    """

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    """The metrics that a search may rank by; the first is `metric`'s default."""
    roles: ClassVar[dict[str, Role]] = {}
    accepts: ClassVar[frozenset[str]] = frozenset()
    """The request's task-specific fields that it uses; any other that is set is refused."""
    dataset_optional: ClassVar[bool] = False
    """Whether `params` can give the whole model. Then `fit` gets a table with no rows."""
    several_targets: ClassVar[bool] = False
    """Whether `target` may be a list of columns."""
    streams: ClassVar[bool] = False
    """Whether it can work on a table that is not in memory."""
    tuning_trials: ClassVar[int] = 6
    """How many other settings of its leader `auto` tries, unless the request has a `search`."""
    held_out: ClassVar[float] = 0.2
    """The default share of the validation rows, and of the test rows."""

    def __init__(self, setting: TrainingContext) -> None:
        self.setting = setting
        self.request = request = setting.request
        self.warnings: list[str] = []
        if request.dataset is None and not self.dataset_optional:
            raise InvalidError("Name the `dataset` to train on.")
        for name in sorted(_TASK_FIELDS - self.accepts):
            if getattr(request, name) != TrainRequest.model_fields[name].default:
                raise InvalidError(f"`{name}` does not apply to the task {self.name}: remove it.")
        if isinstance(request.target, list) and not self.several_targets:
            raise InvalidError(f"`target` must be one column for {self.name}, not a list.")
        self.rule, self.split_column = split_columns(request.split, setting.columns)
        """The split rule with exact column names, and the column that it uses up, if any."""
        self.assigned = assign_roles(self.roles, request, setting.columns)
        """The column of each role that has one."""

    @property
    def target(self) -> str | list[str] | None:
        """What is predicted. A model's name keeps its task and target."""
        return None

    @property
    def metric(self) -> str:
        """What candidates are ranked by, and what must beat the baseline."""
        return self.metrics[0]

    @property
    def natural_repeats(self) -> bool:
        """Whether equal rows arise by chance, and so are not copies."""
        return False

    def algorithm_class(self, algorithm: str) -> Any:
        """The class whose parameters a candidate of this algorithm gives."""
        return catalogue.lookup(algorithm, self.name)

    def build(self, candidate: Candidate) -> Any:
        """The candidate's unfitted algorithm, or a `ParameterError`."""
        params = {"seed": self.request.seed, **candidate.params}
        return self.algorithm_class(candidate.algorithm).build(params)

    def learns_online(self, algorithm: Any) -> bool:
        """Whether a model of this algorithm takes in `/feedback` as it serves."""
        return True

    def shortlist(self, table: Table) -> list[Candidate]:
        """What `auto` tries on these training rows, simplest first."""
        return [Candidate(name) for name, task in catalogue.entries() if task == self.name]

    def blend(self, candidates: list[Candidate]) -> Candidate | None:
        """A candidate that averages these, where that is possible."""
        return None

    def references(self) -> list[Candidate]:
        """What a diagnosis compares a model with. A task with none cannot be diagnosed."""
        return []

    def require_room(self, candidate: Candidate, table: Table) -> None:
        """Refuse, before any row is read, what cannot be fitted on `table` in the job's memory."""

    def usable(self, table: Table) -> Table:
        """The rows that can be learned from; add to `warnings` how many could not."""
        return table

    def split(self, table: Table) -> Split:
        """Which rows fit, which choose and which measure."""
        return split_table(table, self.rule, self.request.seed, held_out=self.held_out)

    def fit(
        self, candidate: Candidate, train: Table, validation: Table | None, progress: Progress
    ) -> Fitted:
        """Fit on `train`; `validation` may choose a stopping round, a threshold or a blend."""
        raise NotImplementedError

    def refit(self, model: Fitted, table: Table, progress: Progress) -> Fitted:
        """Fit again on more rows, keeping what `model` chose."""
        raise NotImplementedError

    def scorable(self, table: Table) -> Array | bool:
        """Which of the usable rows can count in a metric."""
        return True

    def measure(self, model: Fitted, table: Table) -> Metrics:
        """Metrics on one part of the split. `train` parts of any size should be quick."""
        return model.measure(table)

    def row_losses(self, model: Fitted, table: Table) -> Floats | None:
        """Each row's part in the default metric, which tells a real difference from noise."""
        return None

    def baseline(self, model: Fitted, train: Table, test: Table) -> Metrics:
        """The metrics on `test` of the trivial model of `train`."""
        raise NotImplementedError

    def beats(self, metrics: Metrics, baseline: Metrics, rows: int) -> bool:
        """False if these many held-out rows show the model to be no better than its baseline."""
        ours, trivial = as_loss(metrics, self.metric), as_loss(baseline, self.metric)
        return ours is None or trivial is None or ours < trivial

    def review(self, model: Fitted, train: Table) -> dict[str, Any]:
        """Additions to the summary, and to `warnings`, that need the training rows."""
        return {}

    def describe(self, model: Fitted, held_out: Table) -> dict[str, Any]:
        """Additions to the summary that need unseen rows, such as a confusion matrix."""
        return {}


_TASK_FIELDS = frozenset(
    {"target", "positive", "features", "ignore", "items", "chain", "preprocess", "threshold"}
)
