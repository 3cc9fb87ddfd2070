"""Every algorithm and task with its defaults, through HTTP: /train, /predict and a batch job.

There is no peer here. It shows what each costs a user, and how that grows with the rows.
"""

import io
from contextlib import contextmanager
from functools import partial

import numpy as np
import orjson
import polars as pl
from PIL import Image

from algorithms import catalogue
from benchmarks import data, servers
from benchmarks.comparison import LATENCIES, Comparison
from benchmarks.run import timed
from service.cli.warmup import usual_request
from tests.servers import unique

ROWS = 20_000
_NUMBERS = data.names(10)
# The requests of these tasks are not rows of the training table.
_ASKED_BY_EXAMPLE = ("sequence", "inference", "link_prediction", "forecast")


def table(rows):
    """The columns that `usual_request` names, and ten more numbers with gaps."""
    X, y, _, _ = data.gaps(rows, len(_NUMBERS))
    rng, people, items = np.random.default_rng(0), max(20, rows // 50), max(30, rows // 100)
    a, b, noise = rng.standard_normal((3, rows))
    user, item = rng.integers(people, size=rows), (items * rng.random(rows) ** 2).astype(int)
    return data.frame(X).with_columns(
        a=a,
        b=b,
        kind=rng.choice(list("pqrst"), rows),
        amount=a + 2 * b + a * b + y + noise,
        label=np.where(a + 4 * y + noise > 2, "yes", "no"),
        user=np.char.add("u", user.astype(str)),
        friend=np.char.add("u", ((user + item) % people).astype(str)),
        item=np.char.add("i", item.astype(str)),
        shop=np.arange(rows) // 100,
        step=np.arange(rows) % 100,
        rating=np.clip((3 + np.sin(user) * np.cos(item) + noise / 2).round(), 1, 5),
    )


def pictures(rows):
    X, y, _, _ = data.images(rows, 784)
    files = [io.BytesIO() for _ in X]
    for pixels, file in zip(np.clip(128 + 40 * X, 0, 255).astype("u1"), files, strict=True):
        Image.fromarray(pixels.reshape(28, 28)).save(file, "png")
    return pl.DataFrame({"image": [file.getvalue() for file in files], "label": y})


@contextmanager
def uploaded(run, make, rows):
    frame = make(rows)
    yield frame, servers.upload(run, run.shared(servers.installed, 1), frame)["ref"]


def trained(run, algorithm, task, rows):
    """Train, and return the job's seconds, the model, its frame and its dataset."""
    server, body = run.shared(servers.installed, 1), usual_request(algorithm, task)
    frame, dataset = run.shared(uploaded, pictures if algorithm == "cnn" else table, rows)
    if "a" in body.get("features", ()):
        body["features"] = [*body["features"], *_NUMBERS]
    if "items" in body:
        items = frame.select("item", "kind").unique("item", maintain_order=True)
        body["items"] = servers.upload(run, server, items)["ref"]
    body |= {"dataset": dataset, "name": unique()}
    seconds, job = timed(servers.succeeded, server, "/train", **body)
    return seconds, server.get(f"/models/{job['model']}").json(), frame, dataset


def measure(algorithm, task, run):
    rows = run.rows(ROWS // 10 if algorithm == "cnn" else ROWS)
    trained(run, algorithm, task, 300)  # It loads the kernels.
    seconds, model, frame, dataset = trained(run, algorithm, task, rows)
    server, figures = run.shared(servers.installed, 1), {"s": seconds}
    asked = model["example"]["rows"]
    if task not in _ASKED_BY_EXAMPLE:
        inputs = frame.select(column["name"] for column in model["inputs"]).head(10_000)
        asked = inputs.with_columns(pl.col(pl.Binary).bin.encode("base64")).to_dicts()
    for unit, count in LATENCIES.items():
        body = orjson.dumps({"model": model["ref"], "rows": list(np.resize(asked, count))})
        figures[unit] = 1000 * run.fastest(partial(servers.Load(server, "/predict", []).send, body))
    batch = {"model": model["ref"], "dataset": dataset}
    figures["s as a batch"] = timed(servers.succeeded, server, "/predict/batch", **batch)[0]
    yield Comparison(f"/train {rows:,} rows", "s", figures)


CASES = {
    f"every.{algorithm}.{task}": partial(measure, algorithm, task)
    for algorithm, task in catalogue.entries()
    if task != "multilabel"
}
