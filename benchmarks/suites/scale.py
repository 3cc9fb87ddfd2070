"""Jobs that take minutes: images, a knowledge graph, more rows than memory holds."""

import numpy as np
import pyarrow.parquet as pq

from benchmarks import data, scores, servers, tables
from benchmarks.comparison import Comparison, within
from benchmarks.run import timed
from benchmarks.suites.jobs import send_file
from benchmarks.suites.quality import answers, trained

_LIMIT_MB = 1500
_ROW_GROUP = 500_000


def fashion(run):
    train, test = data.fashion("train"), data.fashion("t10k")
    body = {"algorithm": "cnn", "target": "y"}
    if run.smoke:
        train, test, body["params"] = train[:300], test[:100], {"iterations": 1}
    server, model, seconds = trained(run, train, **body)
    problem = data.Problem(None, None, None, test["y"].to_numpy())
    quality = scores.accuracy(problem, answers(server, model, test.drop("y")))
    yield within("cnn, on the test images", "accuracy", quality, 0.916)
    yield within("its job", "s", seconds, 600)


def knowledge_graph(run):
    server, model, seconds = trained(
        run,
        tables.read(run, "kg_nations" if run.smoke else "kg_fb15k237"),
        algorithm="knowledge_graph",
    )
    mrr = server.get(f"/models/{model}").json()["metrics"]["test"]["mrr"]
    yield within("filtered, on the standard test facts", "MRR", {"MRR": mrr}, 0.31)
    yield within("its job", "s", seconds, 1200)


def tall_dataset(run, server, rows):
    """Upload a table of ten columns and a class, without holding all of it in memory."""
    rng, path = np.random.default_rng(0), run.folder() / "rows.parquet"

    def group(count):
        X = rng.standard_normal((count, 10)).round(3)
        return data.frame(X, (X.sum(axis=1) + rng.logistic(size=count) > 0).astype(int)).to_arrow()

    with pq.ParquetWriter(path, group(2).schema) as writer:
        for start in range(0, rows, _ROW_GROUP):
            writer.write_table(group(min(_ROW_GROUP, rows - start)))
    dataset = send_file(server, path)
    path.unlink()
    return dataset


def past_memory(run):
    most = 10_000 if run.smoke else run.rows(50_000_000)
    measured = {"/train, logistic": [], "/predict/batch": []}
    with servers.installed(run, workers=1, job_memory_mb=_LIMIT_MB) as server:
        # The first size warms the worker. The second is past memory too, so it also streams.
        for rows in (1000, most // 4, most):
            dataset = tall_dataset(run, server, rows)
            train = {"algorithm": "logistic_regression", "target": "y"}
            requests = ("/train", train), ("/predict/batch", {"model": dataset["name"]})
            for figures, (route, body) in zip(measured.values(), requests, strict=True):
                with servers.peak_memory(*server.job_processes()) as memory:
                    seconds, _ = timed(
                        servers.succeeded, server, route, dataset=dataset["ref"], **body
                    )
                figures.append({"s": seconds} | memory)
    for work, (_, quarter, whole) in measured.items():
        in_step = quarter | {"s": 4 * quarter["s"]}
        work = f"{work}, {most:,} × 10"
        yield Comparison(work, "s", whole, "four times a quarter of the rows", in_step, 0.8)
        yield within(f"{work}: the job's memory", "MB", {"MB": whole["MB"]}, _LIMIT_MB)


CASES = {
    "long.fashion_mnist": fashion,
    "long.fb15k237": knowledge_graph,
    "long.past_memory": past_memory,
}
