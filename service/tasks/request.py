"""The body of `POST /train`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from algorithms.estimator import Scale
from service.tasks.names import TaskName

Share = Annotated[float, Field(gt=0, le=1)]
Horizon = Annotated[int, Field(ge=1, le=10_000)]


class Body(BaseModel):
    """Part of a request: unknown fields are refused, and docstrings describe the fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Select(Body):
    """Keeps only the most useful columns, judged on the training rows."""

    method: Literal["filter", "forward", "l1"] = "filter"
    """Score each column alone, add columns one by one, or keep those an L1 penalty spares."""
    k: int | None = Field(None, ge=1)
    """How many to keep."""
    score: Literal["mutual_information", "correlation", "chi2"] = "mutual_information"
    """What `filter` ranks by."""


class Preprocess(Body):
    """Changes to the features. They are fitted with the model and stored in it."""

    scale: Scale | None = None
    """`standard` divides by the deviation and `range` by max − min, both about the mean. `robust`
    goes by the median and the quartiles, and clips outliers."""
    polynomial: int = Field(1, ge=1, le=30)
    """Adds every product of the number columns up to this degree."""
    sqrt: bool = False
    """Adds the square root of each number column."""
    pca: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, lt=1)] | None = None
    """Replaces the features by this many principal components, or by this share of variance."""
    select: Select | None = None
    """Feature selection. The served model asks only for the columns it kept."""
    ngrams: bool | None = None
    """Whether a text's word pairs and character n-grams count, beside its words. By default only
    `auto` uses them, where every input is a text."""
    trend: bool | None = None
    """Whether how late a date is counts as a feature, beside its month, weekday and hour. By
    default it does under a split by time only if it helps on later rows, and never in a task that
    has no target to check it against."""


class SplitRule(Body):
    """Which rows are held out to measure the model. `{}` draws them at random."""

    validation: float | None = Field(None, ge=0, lt=1)
    """The share of rows that choices are made on. Default: 0.2; less for events and facts."""
    test: float | None = Field(None, ge=0, lt=1)
    """The share of rows that only measure. Default: as `validation`'s."""
    time: str | None = None
    """Hold out the latest rows by this column."""
    group: str | None = None
    """Keep rows with the same value in this column on one side."""
    column: str | None = None
    """A column that says `train`, `validation` (or `valid`) or `test` for each row."""
    folds: int | None = Field(None, ge=2, le=100)
    """Cross-validate on this many folds of the rows that are not test rows."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(name is not None for name in (self.time, self.group, self.column)) > 1:
            raise ValueError("give only one of `time`, `group` and `column`")
        if sum(self.shares()) >= 1:
            raise ValueError("`validation` and `test` must leave some rows for training")
        return self

    def shares(self, default: float = 0.2) -> tuple[float, float]:
        """The validation and test shares."""
        validation, test = self.validation, self.test
        return default if validation is None else validation, default if test is None else test


class ThresholdGoal(Body):
    """What a threshold should achieve. Give one field."""

    precision: Share | None = None
    """The most recall with at least this precision on the validation rows."""
    recall: Share | None = None
    """The most precision with at least this recall on the validation rows."""
    share: Share | None = None
    """Flag this share of the training rows."""

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give exactly one of `precision`, `recall` and `share`")
        return self


class Search(Body):
    """Tries several settings on the validation rows and keeps the best."""

    params: dict[str, Annotated[list[Any], Field(min_length=1, max_length=1000)]] | None = None
    """Values to try for parameters, or for fields of `preprocess`. Default: the usual ones."""
    metric: str | None = None
    """What to rank by. Default: the request's `metric`, or else the task's main one."""
    seconds: float | None = Field(None, gt=0, le=86_400)
    """No trial starts after this long."""
    trials: int | None = Field(None, ge=1, le=1000)
    """Try this many combinations at random. Default: the whole grid, up to 200."""


class TrainRequest(Body):
    """`dataset` and `target` are enough: everything else has a default."""

    dataset: str | None = None
    """A dataset reference. Left out only where `params` give the whole model."""
    name: str | None = None
    """The model's name, which keeps its task and target. Default: the dataset's."""
    algorithm: str = "auto"
    """One of `GET /algorithms`; `auto` tries several and combines the best."""
    params: dict[str, Any] = {}
    """The parameters of the chosen `algorithm`, which `GET /algorithms` also lists."""
    task: TaskName | None = None
    """Default: the live version's; else told from `algorithm`, `target` and `columns`."""
    target: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The column to predict; several 0/1 columns for multi-label; for anomalies, their labels."""
    positive: StrictBool | int | float | str | None = None
    """The class that precision, recall and thresholds speak of. Default: the live
    version's; else 1, true or yes; else the rarer."""
    features: Annotated[list[str], Field(min_length=1)] | None = None
    """The input columns. Default: all others, less identifiers and the split column. For forecasts,
    the columns that are known in advance, of which there are none by default."""
    ignore: list[str] = []
    """Columns to leave out."""
    columns: dict[str, str] = {}
    """The column for each role, such as `{"user": "uid"}`. Default: those named like the role."""
    items: str | None = None
    """For recommenders, a dataset of item attributes, keyed like the `item` column."""
    horizon: Horizon | None = None
    """For forecasts, how many steps ahead. Default: the live version's; else one season, such as 7
    days or 12 months."""
    chain: bool = False
    """For multi-label: each label's classifier also sees the labels before it."""
    preprocess: Preprocess = Preprocess()
    """Scaling, extra features and feature selection."""
    weight: str | None = None
    """A column that says how much each row counts, in fitting and in metrics. It is no input."""
    monotone: dict[str, Literal[-1, 1]] = {}
    """Inputs with which the prediction, or the positive class's probability, may only rise (1) or
    only fall (-1), such as `{"distance": 1}`."""
    metric: str | None = None
    """What to choose and to judge models by and, where a loss matches it, to fit: one of the task's
    metrics, or for regression also `mape`, `rmsle` or `poisson_deviance`."""
    split: SplitRule | Literal["auto"] | None = "auto"
    """How rows are held out. By default they are the latest if the table has an event time, and
    otherwise random ones. `null` fits once on all rows, with no held-out figures."""
    refit: bool = True
    """After measuring, fit the served model on all rows but a split column's test rows."""
    threshold: float | Literal["f1"] | ThresholdGoal | None = None
    """Where a probability or anomaly score becomes a yes. Default: the live version's; else, and
    for `null`, 0.5, or for anomalies `f1` with labels and otherwise 1% of the rows."""
    search: Search | None = None
    """Parameters to try."""
    online: bool = False
    """Learn from `/feedback` while serving. Only algorithms that can are used."""
    feedback: bool = True
    """Also train on the rows that were sent to `/feedback` under this name."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The same data, request and seed give the same model, unless `search.seconds` runs out."""
    promote: StrictBool | Literal["safe"] = "safe"
    """Whether `live` moves to the new version. `safe` holds back a version that is unmeasured,
    fails to beat its baseline, is clearly worse than the live one, or would surprise callers."""


TASK_FIELDS = frozenset(
    {"target", "positive", "features", "ignore", "items", "chain", "preprocess", "threshold"}
    | {"weight", "monotone", "horizon"}
)
"""The fields of `TrainRequest` that only some tasks use."""
