"""The model card: what the database records of a version, beside its file."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

Figures = dict[str, Any]


class _Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True)


class CardMetrics(_Record):
    """Metric names and values on each set of rows; null where there was no such set."""

    train: Figures | None = None
    """The metrics on the rows that the measured model was fitted on."""
    validation: Figures | None = None
    """The metrics on the rows that were used to choose the model."""
    test: Figures | None = None
    """The metrics on rows that influenced no choice, which show what to expect on new rows."""
    baseline: Figures | None = None
    """The metrics of a trivial model, such as the mean, on the held-out rows."""

    @property
    def held_out(self) -> Figures | None:
        """The test metrics, or else the validation metrics, or None if no rows were held out."""
        return self.test or self.validation


class RowsCompared(_Record):
    """The figures of two versions on one set of rows."""

    rows: int
    """How many rows were measured."""
    live: Figures
    """The metrics of the version that was live."""
    new: Figures
    """The metrics of the new version, fitted without these rows."""
    worse: list[str]
    """The metrics by which the new version is worse, beyond noise."""
    better: list[str]
    """The metrics by which the new version is better, beyond noise."""


class Comparison(_Record):
    """How a new version did beside the one that was live."""

    live: str
    """The version that was live."""
    new_rows: RowsCompared | None = None
    """On held-out rows of the new dataset that the live version was not trained on."""
    live_held_out_rows: RowsCompared | None = None
    """On the rows that the live version was measured on, if its dataset still exists."""
    history_kept: float | None = None
    """Under a split by time, the share of those rows that the new dataset still holds unchanged,
    among those of the period that it covers."""


class ModelCard(_Record):
    """Everything about a version that can be known without loading its file."""

    format: Literal[2] = 2
    algorithm: str = ""
    params: dict[str, Any] = {}
    dataset: str | None = None
    """The dataset version that holds all the rows that it was trained on, feedback included."""
    columns: dict[str, str] = {}
    """The column of each role."""
    inputs: list[dict[str, str]] = []
    example: dict[str, Any] = {}
    metrics: CardMetrics = CardMetrics()
    summary: dict[str, Any] = {}
    """A description of what was learned, for people to read. No decision depends on it."""
    warnings: list[str] = []
    warning_columns: list[list[str]] = []
    request: dict[str, Any] = {}
    """The `/train` body that fits the same model again, with every choice stated."""
    submitted: dict[str, Any] = {}
    """The `/train` body as the user sent it."""
    feedback: int = 0
    """The last entry of the name's feedback log that the training took in."""
    rows: int = 0
    """How many rows the served model was fitted on."""
    classes: list[Any] | None = None
    positive: Any = None
    leaks: list[str] = []
    """The inputs that give the target away by themselves."""
    promoted: bool | None = None
    promotion: str | None = None
    comparison: Comparison | None = None

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self:
        """Read a card from the database. One from 0.1.0 has no `format`, and is upgraded."""
        if "format" in stored:
            return cls.model_validate(stored)
        summary = stored["summary"]
        added = {
            "rows": summary.get("rows", {}).get("served", 0),
            "classes": summary.get("classes"),
            "positive": summary.get("positive"),
            "submitted": stored["request"],
            # In 0.1.0, a request with no `split` was split at random.
            "request": {"split": {}} | stored["request"],
        }
        return cls.model_validate(stored | added)
