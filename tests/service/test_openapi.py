"""The OpenAPI document describes everything, and what it offers works."""

import json
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from service.tasks.registry import TASK_NAMES, task_class
from tests.servers import ROOT, unavailable, unique

GENERATED_CLIENT = """
import sys
from generated import Client
from generated.api.datasets import upload_dataset
from generated.api.predictions import predict
from generated.api.training import train
from generated.models import LogisticRegressionParams, PredictRequest, TrainRequest
from generated.models import TrainRequestAlgorithm, UploadDatasetFilesBody
from generated.types import File

url, path, name = sys.argv[1:]
client = Client(url, raise_on_unexpected_status=True, timeout=None)
file = File(open(path, "rb"), file_name=f"{name}.csv")
dataset = upload_dataset.sync(client=client, body=UploadDatasetFilesBody(file=file))
body = TrainRequest(
    dataset=dataset.ref,
    target="churned",
    algorithm=TrainRequestAlgorithm.LOGISTIC_REGRESSION,
    params=LogisticRegressionParams(l2=0.5),
)
job = train.sync(client=client, body=body, wait=300)
rows = [{"plan": "basic", "months": 3, "fee": 29.9}]
print(*predict.sync(client=client, body=PredictRequest(model=job.model, rows=rows)).predictions)
"""


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json").json()


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method, path, operation


def undescribed(node, where):
    """The fields and parameters, at any depth, that have no description."""
    if isinstance(node, list):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        named = node.get("properties", {}) | {
            one["name"]: one for one in node.get("parameters", ())
        }
        yield from (f"{where}.{name}" for name, one in named.items() if not one.get("description"))
        for key, inner in node.items():
            if key == "properties":
                inner = list(inner.values())
            if key not in ("examples", "default"):
                yield from undescribed(inner, f"{where}/{key}")


def test_every_route_field_and_parameter_is_described(document):
    assert [path for _, path, one in operations(document) if not one.get("description")] == []
    assert list(undescribed(document["paths"], "")) == []
    assert list(undescribed(document["components"]["schemas"], "")) == []


def test_routes_are_grouped_in_the_order_of_use(document):
    tags = [tag["name"] for tag in document["tags"]]
    assert tags[:5] == ["Datasets", "Training", "Jobs", "Models", "Predictions"]
    assert {tag for _, _, one in operations(document) for tag in one["tags"]} == set(tags)


def test_every_algorithms_parameters_are_reachable_from_train(server, document):
    schemas = document["components"]["schemas"]
    choices = schemas["TrainRequest"]["properties"]["params"]["anyOf"]
    offered = [schemas[choice["$ref"].split("/")[-1]] for choice in choices]
    assert {schema["title"]: set(schema["properties"]) for schema in offered} == {
        f"{algorithm['name']} params": set(algorithm["params"]["properties"])
        for algorithm in server.get("/algorithms").json()["items"]
    }
    assert "$defs" not in json.dumps(document)


def test_no_parameter_is_offered_as_null(document):
    parameters = [one for _, _, each in operations(document) for one in each.get("parameters", ())]
    assert [one["name"] for one in parameters if "null" in json.dumps(one["schema"])] == []


def test_samples_are_loaded_once(server):
    first, second = (server.checked(server.post("/samples"), 200)["items"] for _ in range(2))
    assert first == second
    assert {dataset["version"] for dataset in first} == {1}


def test_metrics_and_summaries_are_explained_wherever_an_answer_holds_them(document):
    schemas = document["components"]["schemas"]
    for owner, field, name in [
        ("CardMetrics", "test", "Metrics"),
        ("RowsCompared", "new", "Metrics"),
        ("MonitorReport", "performance", "Metrics"),
        ("Learning", "metrics", "Metrics"),
        ("Model", "summary", "Summary"),
    ]:
        assert f'"#/components/schemas/{name}"' in json.dumps(schemas[owner]["properties"][field])
    explained = schemas["Metrics"]["properties"]
    for metric in {metric for task in TASK_NAMES for metric in task_class(task).metrics}:
        assert metric.name in explained
    assert explained["log_loss"]["description"].endswith("Lower is better.")
    assert explained["roc_auc"]["description"].endswith("Higher is better.")


def test_the_errors_that_routes_give_are_listed_by_their_own_status(keyed, key_with, document):
    mistakes = [{"authorization": "Bearer wrong"}, key_with("feedback"), {}]
    seen = set()
    for method, path, operation in operations(document):
        address = re.sub(r"{[^}]*}", "absent", path)
        for headers, body in product(mistakes, ["{", "{}"] if "requestBody" in operation else [""]):
            if path != "/samples" or headers:
                answer = keyed.request(method, address, headers=headers, content=body)
                seen.add(answer.status_code)
                assert str(answer.status_code) in operation["responses"], (method, path)
    assert seen >= {400, 401, 403, 404, 422}


@pytest.mark.slow
def test_a_generated_client_uploads_trains_and_predicts(server, tmp_path):
    if not (generator := shutil.which("openapi-python-client")):
        unavailable("openapi-python-client is not on the path")
    (spec := tmp_path / "openapi.json").write_bytes(server.get("/openapi.json").content)
    (config := tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = ["--path", spec, "--config", config, "--meta", "none", "--output-path", "generated"]
    done = subprocess.run(
        [generator, "generate", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not re.search("Unable to|will not be generated", done.stderr), done.stderr
    # What it writes needs the libraries of the generator's own environment.
    python = shutil.which("python", path=Path(generator).resolve().parent) or sys.executable
    arguments = [server.url, ROOT / "examples/churn.csv", name := unique()]
    command = [python, "-c", GENERATED_CLIENT, *arguments]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "yes\n"
    assert server.get(f"/models/{name}").json()["params"]["l2"] == 0.5
