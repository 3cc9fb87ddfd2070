"""The candidates that `auto` tries on a table with a target, simplest first.

The settings are fixed in advance, and differ so that the members' errors do. They were chosen on
the tuning tables of `benchmarks/suites/default_model.py`.
"""

from dataclasses import replace
from typing import Any

from service.tables.schema import Column
from service.tasks.base import Candidate
from service.tasks.request import Preprocess

_MIN_NETWORK_ROWS = 400
_MAX_NETWORK_COLUMNS = 300
# Over all its epochs, a network sees at most about this many rows.
_MAX_NETWORK_ROWS_SEEN = 3_000_000
_MAX_FOREST_ROWS = 10_000
# From this many rows or classes, boosting takes larger steps, so that it ends within its rounds.
_MANY_ROWS = 50_000
_MANY_CLASSES = 6


def online(linear: str, classes: int) -> list[Candidate]:
    """The candidates that can go on learning as they serve."""
    candidates = [Candidate(linear, {"l2": l2}) for l2 in (30.0, 1.0, 0.03)]
    return [*candidates, Candidate("naive_bayes")] if classes else candidates


def portfolio(linear: str, classes: int, rows: int, columns: list[Column]) -> list[Candidate]:
    """List the candidates for a table.

    Args:
        linear: The name of the task's linear algorithm.
        classes: The number of classes, or 0 for a numeric target.
        rows: The number of training rows.
        columns: The input columns.
    """
    types, width = {column.type for column in columns}, len(columns)
    if "image" in types:
        return [Candidate("cnn" if classes else "mlp")]
    if types == {"text"}:
        with_ngrams = Preprocess(ngrams=True)
        return [replace(one, preprocess=with_ngrams) for one in online(linear, classes)]
    if "text" in types:
        return [*online(linear, classes), Candidate("gradient_boosting")]
    candidates = [
        Candidate(linear, {"l2": 1.0}),
        Candidate(linear, {"l2": 0.01}),
        Candidate(linear, {"l2": 10.0}, Preprocess(scale="robust")),
    ]
    if width > rows:
        sparse, heavy = Candidate(linear, {"l1": 1.0}), Candidate(linear, {"l2": 100.0})
        return [*candidates, heavy, sparse, Candidate("random_forest")]
    candidates += _boosters(rows, classes)
    if rows <= _MAX_FOREST_ROWS:
        forest = {"trees": 60, "min_leaf": 3, "column_share": 0.33}
        candidates.append(Candidate("random_forest", forest))
    if rows >= _MIN_NETWORK_ROWS:
        return candidates + _networks(rows, width)
    smooth = Candidate("svm", {"kernel": "gaussian"}) if classes else Candidate("rbf_network")
    return [*candidates, smooth]


def _boosters(rows: int, classes: int) -> list[Candidate]:
    """Return three boosting candidates that differ in how their trees are grown.

    Two use random splits, in small and in large trees. The third uses the best splits, on
    subsamples of the rows and columns.
    """
    common: dict[str, Any] = {"min_leaf": 10, "l2": 1.0, "patience": 30, "learning_rate": 0.07}
    if rows >= _MANY_ROWS or classes >= _MANY_CLASSES:
        common["learning_rate"] = 0.1
    if classes >= _MANY_CLASSES:
        common["shared_trees"] = True
    settings: list[dict[str, Any]] = [
        {"leaves": 6, "random_splits": True, "column_share": 0.6, "l2": 3.0},
        {"leaves": 40, "random_splits": True},
        {"leaves": 40, "row_share": 0.8, "column_share": 0.6},
    ]
    return [Candidate("gradient_boosting", common | params) for params in settings]


def _networks(rows: int, width: int) -> list[Candidate]:
    """Return a strongly regularised network and, unless the table is wide, a more flexible one."""
    epochs = min(max(_MAX_NETWORK_ROWS_SEEN // rows, 4), 60)
    regularised = {"iterations": epochs, "patience": 8, "dropout": 0.2, "l2": 5.0}
    if width > _MAX_NETWORK_COLUMNS:
        return [Candidate("mlp", regularised)]
    detailed = {
        "iterations": min(epochs, 40),
        "patience": 8,
        "dropout": 0.1,
        "l2": 2.0,
        "learning_rate": 0.006,
        "schedule": "one_cycle",
        "grids": [4, 16, 64],
    }
    return [Candidate("tabular_network", params) for params in (regularised, detailed)]
