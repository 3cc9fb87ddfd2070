"""One row of a real table, beside the route that an engineer would write for that one model."""

import json
from functools import partial

import numpy as np
import orjson
import polars as pl

from benchmarks import servers, tables
from benchmarks.comparison import against

_YEAR_SECONDS = 365 * 86_400


def coded(run, name):
    """Split a public table, and save its training rows with a code for each category."""
    parts, folder = tables.train_test_split(run, name), run.folder()
    inputs, y = parts.train.drop("y"), parts.train["y"]
    codes = {
        column.name: {level: at for at, level in enumerate(column.drop_nulls().unique().sort())}
        for column in inputs.select(pl.col(pl.String))
    }
    inputs = inputs.with_columns(pl.col(name).replace_strict(codes[name]) for name in codes)
    np.save(folder / "X", inputs.cast(float).to_numpy())
    np.save(folder / "y", (y == y.max() if name in tables.CLASSES else y).to_numpy())
    (folder / "codes.json").write_text(json.dumps(dict.fromkeys(inputs.columns) | codes))
    return parts, folder


def dated(run, name):
    """Split a table of texts, with a random moment for each, and save its training rows."""
    rng, folder = np.random.default_rng(0), run.folder()

    def with_moments(part):
        moments = np.datetime64("2024", "s") + rng.integers(_YEAR_SECONDS, size=len(part))
        return part.with_columns(sent=pl.Series(moments.astype(str)))

    parts = tables.Parts(*map(with_moments, tables.train_test_split(run, name)))
    np.save(folder / "X", np.array(parts.train.select("sent", "text").rows()))
    np.save(folder / "y", (parts.train["y"] == "spam").to_numpy())
    return parts, folder


def trained(run, prepare, table, algorithm):
    """Train once for all the cases that ask the same model, and return its name."""
    server, name = run.shared(servers.on_one_core), f"{table}-{algorithm}"
    if server.get(f"/models/{name}").status_code == 404:
        dataset = servers.upload(run, server, prepare(run, table)[0].train)["ref"]
        body = {"dataset": dataset, "name": name, "target": "y", "algorithm": algorithm}
        servers.succeeded(server, "/train", **body)
    return server, name


def throughput(prepare, table, algorithm, peer, goal, run, **options):
    """`peer` is its title, its environment, its app in `benchmarks.peers.apps` and its model."""
    (_, test), folder = prepare(run, table)
    rows, (title, *details) = test.drop("y")[:500].to_dicts(), peer

    def load(client, model):
        bodies = [orjson.dumps({"model": model, "rows": [row], **options}) for row in rows]
        return servers.Load(client, "/predict", bodies), {}

    def ours():
        return load(*trained(run, prepare, table, algorithm))

    def theirs():
        return load(run.shared(servers.peer_server, *details, folder), "model")

    mine, *others = servers.measure_in_turns(run, [ours, theirs] if run.wants(title) else [ours])
    work = ", ".join([f"{algorithm}, 1 row of {table}", *options])
    return against(work, "req/s", mine, [(title, other, goal) for other in others])


_PLAIN = "FastAPI + LightGBM", "lightgbm", "lightgbm", "lightgbm"
_EXPLAINED = "FastAPI + LightGBM, pred_contrib", "lightgbm", "contributions", "lightgbm"
_CONFORMAL = "FastAPI + two LightGBM models", "lightgbm", "conformal", "conformal"
_WORDS = "FastAPI + a dictionary of weights", "onnx", "words", "words"
_BOOSTING = "gradient_boosting"

CASES = {
    "serve.row.boosting": partial(throughput, coded, "adult", _BOOSTING, _PLAIN, 3.5),
    "serve.row.default": partial(throughput, coded, "adult", "auto", _PLAIN, 1.5),
    "serve.row.explain": partial(
        throughput, coded, "adult", _BOOSTING, _EXPLAINED, 2, explain=True
    ),
    "serve.row.interval": partial(
        throughput, coded, "diamonds", _BOOSTING, _CONFORMAL, 2, interval=0.9
    ),
    "serve.row.dates_and_text": partial(
        throughput, dated, "sms_spam", "logistic_regression", _WORDS, 2
    ),
}
