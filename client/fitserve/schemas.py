"""The shapes of the service's answers, whose fields the OpenAPI document describes.

`tests/service/test_client_types.py` holds each one to that document, or to a job's real result.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict


class Column(TypedDict):
    name: str
    type: Literal["integer", "number", "boolean", "category", "text", "datetime", "time", "image"]
    missing: int
    distinct: int
    min: bool | float | str | None
    max: bool | float | str | None
    mean: float | None
    std: float | None
    commonest: list[dict[str, Any]]
    identifier: bool
    sentinel: int | None
    ambiguous: bool
    rule: dict[str, Any]


class Dataset(TypedDict):
    name: str
    version: int
    ref: str
    rows: int
    columns: list[Column]
    notes: list[str]
    note_columns: list[list[str]]
    options: dict[str, Any]
    bytes: int
    created_at: str


class Source(TypedDict):
    name: str
    kind: Literal["sql", "storage"]


class Job(TypedDict):
    id: str
    kind: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    cost: float | None
    model: str | None
    result: dict[str, Any] | None
    error: str | None
    attempt: int
    created_at: str
    started_at: str | None
    finished_at: str | None


class Model(TypedDict):
    name: str
    version: int
    ref: str
    aliases: list[str]
    task: str
    target: str | list[str] | None
    algorithm: str
    params: dict[str, Any]
    dataset: str | None
    inputs: list[dict[str, Any]]
    example: dict[str, Any]
    metrics: dict[str, dict[str, Any] | None]
    summary: dict[str, Any]
    warnings: list[str]
    warning_columns: list[list[str]]
    request: dict[str, Any]
    submitted: dict[str, Any]
    promoted: bool | None
    promotion: str | None
    comparison: dict[str, Any] | None
    feedback_policy: Literal["keep", "learn_online", "overlay"]
    learns_online: bool
    bytes: int
    created_at: str


def was_held_back(model: Model) -> bool:
    """Whether the service kept a new version from going live, although it was asked to."""
    return model["promoted"] is False and model["request"].get("promote") is not False


class Alias(TypedDict):
    alias: str
    version: int
    canary: dict[str, Any] | None
    shadow: int | None


class AliasChange(TypedDict):
    number: int
    alias: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    key: str | None
    job: str | None
    reason: str | None
    created_at: str


# One field's name is a keyword, which a class cannot declare.
Schedule = TypedDict(
    "Schedule",
    {
        "name": str,
        "cron": str,
        "timezone": str,
        "key": str | None,
        "next_run_at": str,
        "last_run": dict[str, Any] | None,
        "import": dict[str, Any] | None,
    },
)


class Pruned(TypedDict):
    deleted: list[str]
    needed: list[str]


class Prediction(TypedDict, total=False):
    model: Required[str]
    predictions: Required[list[Any]]
    classes: list[Any]
    probabilities: list[list[float | None]]
    top: list[list[dict[str, Any]]]
    lower: list[float | None]
    upper: list[float | None]
    distances: list[float | None]
    scores: list[float | None]
    threshold: float
    reasons: list[dict[str, Any]]
    reconstructions: list[dict[str, Any]]
    log_likelihoods: list[float | None]
    path_log_probabilities: list[float | None]
    posteriors: list[Any]
    states: list[Any]
    next_observations: list[Any]
    marginals: list[dict[str, Any]]
    log_probabilities: list[float | None]
    approximate: bool
    actions: list[Any]
    values: Any
    propensities: list[float]
    contributions: list[dict[str, float | None]]
    words: list[list[dict[str, Any]]]
    base: list[float | None]
    explained: str
    feedback: int
    warnings: list[str]
    warning_columns: list[list[str]]


class ScoredTable(TypedDict):
    model: str
    feedback: NotRequired[int]
    rows: int
    warnings: list[str]
    warning_columns: list[list[str]]


class Measurement(TypedDict):
    model: str
    feedback: NotRequired[int]
    metrics: dict[str, Any] | None


class Evaluation(Measurement):
    """The first model's measurement, with those of all the models in `models`."""

    models: list[Measurement]
    rows: int
    trained_rows: int
    warnings: list[str]
    warning_columns: list[list[str]]


class Diagnosis(TypedDict):
    model: str
    verdict: str
    metric: str
    train: float | None
    validation: float | None
    baseline: float | None
    learning_curve: list[dict[str, Any]]
    validation_curve: list[dict[str, Any]]
    remedies: list[dict[str, Any]]


class Recommendation(TypedDict):
    item: int | str
    score: float


class Recommendations(TypedDict, total=False):
    model: Required[str]
    source: str
    recommendations: list[Recommendation]
    results: list[dict[str, Any]]
    feedback: int


class Forecast(TypedDict):
    series: int | str | None
    time: str | int
    value: float
    lower: float
    upper: float


class Forecasts(TypedDict):
    model: str
    forecasts: list[Forecast]
    interval: float
    feedback: NotRequired[int]
    warnings: list[str]
    warning_columns: list[list[str]]


class Accepted(TypedDict):
    model: str
    accepted: int
    first: int | None
    feedback: int
    applied: str
    note: str
    unknown: list[str | int]
