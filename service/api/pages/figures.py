"""The figures that suit a model. Each is drawn if the model's summary has its key."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar

from service.api.pages.charts import Chart, Series
from service.api.pages.forecasts import forecast_charts
from service.api.pages.rendering import spelled

Summary = dict[str, Any]

_MAX_BARS = 12
_MAX_PARTS = 6
_MAX_TICKS = 12


@dataclass(frozen=True)
class Bars:
    kind: ClassVar[str] = "bars"

    title: str
    note: str
    values: dict[str, float | None]

    def largest(self) -> list[tuple[str, float, float]]:
        """Return the largest entries as name, value and share of the largest value."""
        known = [(name, value or 0.0) for name, value in self.values.items()]
        ranked = sorted(known, key=lambda pair: -abs(pair[1]))[:_MAX_BARS]
        return [(name, value, value and abs(value / ranked[0][1])) for name, value in ranked]


@dataclass(frozen=True)
class Matrix:
    kind: ClassVar[str] = "matrix"

    title: str
    note: str
    rows: list[Any]
    columns: list[Any]
    cells: list[list[Any]]
    shaded: bool = True
    """Whether to colour each cell by its share of its row."""

    @property
    def wide(self) -> bool:
        """Whether its columns need more room than one card has."""
        return len(self.columns) > 5 or sum(len(spelled(one)) for one in self.columns) > 30


@dataclass(frozen=True)
class Tree:
    kind: ClassVar[str] = "tree"

    title: str
    note: str
    root: dict[str, Any]


Figure = Chart | Bars | Matrix | Tree


def towards_positive(summary: Summary) -> Summary:
    """Turn a linear model's coefficients round, if they favour another class than the metrics."""
    positive = summary.get("positive")
    if positive is None or summary.get("in_favour_of", positive) == positive:
        return summary
    return summary | {
        "in_favour_of": positive,
        "intercept": summary["intercept"] and -summary["intercept"],
        "coefficients": {name: value and -value for name, value in summary["coefficients"].items()},
    }


def model_figures(summary: Summary) -> Iterator[Figure]:
    summary = towards_positive(summary)
    for key, draw in _DRAWINGS.items():
        if summary.get(key):
            yield from draw(summary[key], summary)
    shared = {"positive": summary.get("positive")}
    parts = [(one["algorithm"], one["summary"] | shared) for one in summary.get("members", [])]
    theirs = [
        replace(figure, title=f"{figure.title}: {name}")
        for name, part in [*parts, *summary.get("labels", {}).items()][:_MAX_PARTS]
        for figure in model_figures(part)
    ]
    yield from sorted(theirs, key=lambda figure: figure.title)


def diagnosis_figures(diagnosis: Summary) -> Iterator[Figure]:
    metric = diagnosis["metric"]

    def both(x: list[int], points: list[Summary]) -> list[Series]:
        return [
            Series("validation", x, [point["validation"] for point in points]),
            Series("training", x, [point["train"] for point in points], "second"),
        ]

    points = diagnosis["learning_curve"]
    note = "A gap that narrows with more rows is variance; two high, flat lines are bias."
    rows = [point["rows"] for point in points]
    yield Chart("Learning curve", note, "training rows", metric, both(rows, points))
    if points := diagnosis["validation_curve"]:
        ticks = {at: spelled(point["value"]) or "null" for at, point in enumerate(points)}
        note = "From the simplest setting to the most flexible."
        series = both(list(ticks), points)
        yield Chart("Validation curve", note, points[0]["parameter"], metric, series, ticks)


def _confusion(cells: list[list[int]], summary: Summary) -> Iterator[Figure]:
    note = "Held-out rows: the true class down, the predicted class across."
    yield Matrix("Confusion matrix", note, summary["classes"], summary["classes"], cells)


def _roc(curve: Summary, summary: Summary) -> Iterator[Figure]:
    model = Series("model", curve["false_positive_rate"], curve["true_positive_rate"])
    series = [model, Series("chance", [0, 1], [0, 1], "guide")]
    note = f"Finding “{spelled(summary['positive'])}” in the held-out rows, at every threshold."
    yield Chart("ROC curve", note, "false positive rate", "true positive rate", series)


def _precision_recall(curve: Summary, _: Summary) -> Iterator[Figure]:
    recall, precision = curve["recall"], curve["precision"]
    series = [Series("model", [0, *recall], [precision[0], *precision])]
    note = "The more that it finds, the more false alarms come along."
    yield Chart("Precision and recall", note, "recall", "precision", series, y_range=(0, 1))


def _residuals(residuals: Summary, _: Summary) -> Iterator[Figure]:
    x = residuals["predicted"]
    bands = [
        Series("median", x, residuals["median"]),
        Series("10%", x, residuals["p10"], "guide"),
        Series("90%", x, residuals["p90"], "guide"),
    ]
    note = "Held-out truth less prediction. A bend is a pattern that the model misses."
    yield Chart("Residuals", note, "prediction", "residual", bands)
    spread = [Series.histogram("rows", residuals["edges"], residuals["counts"])]
    yield Chart("Spread of residuals", "On held-out rows.", "residual", "% of rows", spread)


def _scores(histogram: Summary, summary: Summary) -> Iterator[Figure]:
    edges, anomalous = histogram["edges"], histogram["anomalous"]
    series = []
    if any(normal := histogram["normal"]):
        series.append(Series.histogram("normal" if any(anomalous) else "rows", edges, normal))
    if any(anomalous):
        series.append(Series.histogram("anomalous", edges, anomalous, "second"))
    top = max(height or 0 for one in series for height in one.y)
    series.append(Series("threshold", [summary["threshold"]] * 2, [0, top], "guide"))
    note = "Held-out rows past the threshold are flagged. The last bin takes the far tail."
    yield Chart("Anomaly scores", note, "score", "% of rows", series)


def _importances(importances: dict[str, float | None], _: Summary) -> Iterator[Figure]:
    yield Bars("Importances", "How much the model leans on each column.", importances)


def _coefficients(coefficients: Summary, summary: Summary) -> Iterator[Figure]:
    favoured = spelled(summary.get("in_favour_of"))
    side = favoured and f", in favour of “{favoured}”"
    note = f"For one unit of each column{side}. Sizes compare only where units do."
    if isinstance(summary["intercept"], dict):
        for output, values in list(coefficients.items())[:_MAX_PARTS]:
            yield Bars(f"Coefficients: {output}", note, values)
    else:
        yield Bars("Coefficients", note, coefficients)


def _tree(root: Summary, _: Summary) -> Iterator[Figure]:
    yield Tree("Tree", "Follow the conditions that hold; open a branch to go deeper.", root)


def _centers(centers: list[Summary], summary: Summary) -> Iterator[Figure]:
    cells = [summary["sizes"], *([center[name] for center in centers] for name in centers[0])]
    clusters, note = list(range(len(centers))), "Each cluster's size, and its mean of each column."
    yield Matrix("Centres", note, ["rows", *centers[0]], clusters, cells, shaded=False)


def _elbow(elbow: Summary, summary: Summary) -> Iterator[Figure]:
    counts, inertia = elbow["clusters"], elbow["inertia"]
    chosen = Series("chosen", [summary["clusters"]] * 2, [0, max(inertia)], "guide")
    series = [Series("inertia", counts, inertia), chosen]
    note = "Past the bend, another cluster gains little."
    yield Chart("Elbow", note, "clusters", "inertia", series, _whole_ticks(len(counts)))


def _explained_variance(shares: list[float | None], _: Summary) -> Iterator[Figure]:
    so_far = list(accumulate(share or 0.0 for share in shares))
    series = [Series.counted("so far", so_far), Series.counted("each", shares, "second")]
    note, ticks = "The share of the variance that is kept.", _whole_ticks(len(shares))
    yield Chart("Explained variance", note, "component", "share", series, ticks, (0, 1))


def _transitions(cells: list[list[float]], summary: Summary) -> Iterator[Figure]:
    note = "The chance of going from the state on the left to the state above."
    rounded = [[round(chance, 3) for chance in row] for row in cells]
    yield Matrix("Transition matrix", note, summary["states"], summary["states"], rounded)


def _cost_curve(costs: list[float | None], summary: Summary) -> Iterator[Figure]:
    if len(costs) < 2:
        return
    series = [Series.counted("training", costs)]
    if held_out := summary.get("validation_cost_curve"):
        series.append(Series.counted("validation", held_out, "second"))
    note = f"Stopped: {summary['stopped']}." if summary.get("stopped") else "What the fit lowered."
    yield Chart("Cost curve", note, "recorded step", "cost", series, _whole_ticks(len(costs)))


def _whole_ticks(count: int) -> dict[int, str] | None:
    """Label a short axis with whole numbers, since Pygal would put ticks between them."""
    return {at: str(at) for at in range(1, count + 1)} if count <= _MAX_TICKS else None


_DRAWINGS: dict[str, Callable[[Any, Summary], Iterator[Figure]]] = {
    "preview": forecast_charts,
    "confusion_matrix": _confusion,
    "score_histogram": _scores,
    "roc_curve": _roc,
    "precision_recall_curve": _precision_recall,
    "residuals": _residuals,
    "importances": _importances,
    "coefficients": _coefficients,
    "elbow": _elbow,
    "centers": _centers,
    "explained_variance": _explained_variance,
    "transitions": _transitions,
    "cost_curve": _cost_curve,
    "tree": _tree,
}
