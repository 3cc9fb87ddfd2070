"""Trains every algorithm once on a small table, which compiles and caches its kernels."""

import base64
import io
import json
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from algorithms import catalogue
from algorithms.base import silent
from algorithms.errors import FitError
from service.errors import InvalidError, ServiceError
from service.limits import Limits
from service.tables.cells import RowCells
from service.tables.ingest import ingest
from service.tables.rows.opening import open_table
from service.tables.rows.table import Table
from service.tables.schema import ReadOptions
from service.tasks import model_file, registry
from service.tasks.base import TrainingContext
from service.tasks.capabilities import Sampler
from service.tasks.model import Model, Options
from service.tasks.request import TrainRequest
from service.training import loop

_OPTIONS = {"explain", "reconstruct", "posteriors", "next"}
_COLUMNS = {"features": ["a", "b", "kind"]}
_REQUESTS: dict[str, dict[str, Any]] = {
    "regression": _COLUMNS | {"target": "amount"},
    "classification": _COLUMNS | {"target": "label"},
    "clustering": _COLUMNS,
    "projection": _COLUMNS,
    "anomaly": _COLUMNS,
    "recommendation": {},
    "sequence": {"columns": {"sequence": "user", "observation": "kind"}},
    "inference": {"features": ["kind", "label"]},
    "link_prediction": {"columns": {"head": "user", "relation": "kind", "tail": "item"}},
    "policy": {"columns": {"action": "kind", "reward": "rating"}},
    "forecast": {"target": "amount", "columns": {"time": "step", "series": "shop"}, "horizon": 6},
}
_SPECIAL: dict[str, dict[str, Any]] = {
    "cnn": {"features": ["image"]},
    "lda": {"target": "label"},
    "content_based": {"items": "items"},
    "contextual_bandit": {"features": ["a", "b"]},
    "q_learning": {
        "columns": {"action": "kind", "reward": "rating", "state": "user", "next_state": "friend"}
    },
}
# With fewer rows, `auto` would leave out its networks.
_ROWS = 800
_FEATURES = {"features": ["a", "b", "kind", "item"]}
_WRITTEN = {"features": ["a", "day", "note"]}
# These come first, in the order in which a new user is likely to need them.
_LIKELIEST: list[tuple[str, str, dict[str, Any]]] = [
    ("auto", "classification", _FEATURES),
    ("auto", "regression", _FEATURES),
    ("auto", "classification", _FEATURES | {"target": "grade"}),
    ("logistic_regression", "classification", _WRITTEN),
    ("decision_tree", "classification", _WRITTEN | {"preprocess": {"select": {"k": 2}}}),
    ("svm", "classification", {"params": {"kernel": "gaussian"}}),
    ("rbf_network", "regression", {}),
    ("averaging", "classification", {"params": {"smoothing": 0.001}}),
    ("gradient_boosting", "regression", {"params": {"loss": "huber"}, "monotone": {"a": 1}}),
    ("gradient_boosting", "regression", {"params": {"loss": "poisson"}, "target": "rating"}),
    ("auto", "recommendation", {}),
    ("auto", "forecast", {}),
    ("auto", "anomaly", {}),
    ("auto", "clustering", {}),
]


def warm_up() -> Iterator[tuple[str, str | None]]:
    """Yield the name of each algorithm and task once it has run, with its error if it had one."""
    table = _table(_rows(), ReadOptions(types="image:image,note:text"))
    genres = [{"item": f"i{number}", "genre": "xyz"[number % 3]} for number in range(30)]
    items = _table(genres, ReadOptions())
    others = [(algorithm, task) for algorithm, task in catalogue.entries() if task in _REQUESTS]
    for algorithm, task, changes in _LIKELIEST + [(*other, {}) for other in others]:
        name, body = f"{algorithm}-{task}", usual_request(algorithm, task) | changes
        request = TrainRequest.model_validate(body | {"dataset": "table", "name": name})
        try:
            _predict(_train(request, table, items))
        except (ServiceError, FitError) as error:
            yield name, str(error)
        else:
            yield name, None


def usual_request(algorithm: str, task: str) -> dict[str, Any]:
    """Return a `/train` body without its `dataset`, which must have the columns of `_rows`."""
    return {"algorithm": algorithm, "task": task} | _REQUESTS[task] | _SPECIAL.get(algorithm, {})


def _train(request: TrainRequest, table: Table, items: Table) -> Model:
    """Train as a job does, and return the model as the API would load it."""
    given = (items.columns, items) if request.items else ([], None)
    task = registry.plan(TrainingContext(request, table.columns, len(table), *given))
    model = loop.train(task, table, silent).model
    with TemporaryDirectory() as folder:
        model_file.save(model, path := Path(folder, "model"))
        return model_file.load(path)


def _predict(model: Model) -> None:
    """Predict with each option, since some have kernels of their own."""
    model.warm()
    for option in model.options & _OPTIONS:
        with suppress(InvalidError):  # An option of the task may not suit this algorithm.
            model.predict(RowCells([model.example()]), Options.model_validate({option: True}))
    if isinstance(model, Sampler):
        model.sample(1, 1, seed=0)


def _table(rows: list[dict[str, Any]], options: ReadOptions) -> Table:
    with TemporaryDirectory() as folder:
        (upload := Path(folder, "upload")).write_text(json.dumps(rows))
        return open_table(ingest(upload, Path(folder, "table"), options, Limits())).whole()


def _rows() -> list[dict[str, Any]]:
    rng, rows = random.Random(0), []
    for number in range(_ROWS):
        a, b, picture = rng.gauss(), rng.gauss(), io.BytesIO()
        Image.frombytes("L", (8, 8), rng.randbytes(64)).save(picture, "png")
        row = {
            "a": a,
            "b": b if rng.random() < 0.9 else None,
            "kind": rng.choice("pqr"),
            "amount": a + 2 * b + rng.gauss(),
            "label": "yes" if a + b + rng.gauss() > 0 else "no",
            "grade": "abcdef"[min(int(2 * abs(a)), 5)],
            "user": f"u{rng.randrange(20)}",
            "friend": f"u{rng.randrange(20)}",
            "item": f"i{rng.randrange(30)}",
            "day": f"2024-01-{rng.randint(10, 31)}",
            "note": " ".join(rng.choices(["good", "bad", "late", "new", "very", "not"], k=8)),
            "shop": number // 100,
            "step": number % 100,
            "rating": rng.randint(1, 5),
            "image": base64.b64encode(picture.getvalue()).decode(),
        }
        rows.append(row)
    return rows
