"""Whatever is sent, the answer is no fault of the service's and agrees with the OpenAPI document.

FITSERVE_TEST_FUZZ multiplies the number of generated requests.
"""

import json
import os
import re
from urllib.parse import quote

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from tests.postgres import fresh_database
from tests.servers import Server
from tests.service.every_task import TASKS, rows_for, train_for

pytestmark = pytest.mark.slow

EXAMPLES = 4 * int(os.environ.get("FITSERVE_TEST_FUZZ", 1))
CHECKS = [not_a_server_error, checks.status_code_conformance, checks.content_type_conformance]
AWKWARD_TEXTS = ["", "a\0b", "-1", str(2**31), str(2**63), "9" * 5000, "nan", "²", "../%\n'"]
AWKWARD_VALUES = [
    *("", "a\0b", "\ud800", "é" * 5000, -1, 2**31, 2**63, 10**400, 1e308, float("nan")),
    *(None, True, [], {"a\0": {}}, json.loads("[" * 190 + "]" * 190)),
]
TASK_OF_PATH = {
    "/sample$": "sequence",
    "/match$": "link_prediction",
    "/recommend|/similar|/feedback|/items|/users": "recommendation",
    "": "classification",
}


def sound_bodies(model, dataset):
    """A request that works, for each operation with a JSON body."""
    rows, events = (
        rows_for("classification")[:1],
        [{"user_id": 1, "item_id": "soul-2", "rating": 4}],
    )
    advice = {"model": model, "n": 2, "exclude": ["soul-1"], "candidates": ["soul-2"]}
    matrix = {"name": "all", "datatype": "BYTES", "shape": [1, 3], "data": ["basic", 2, 9.5]}
    inference = {"id": "a", "inputs": [matrix], "outputs": [{"name": "predictions"}]}
    training = {"dataset": dataset, "name": "other", "target": "churned", "positive": "yes"}
    training |= {"algorithm": "logistic_regression", "params": {"l2": 1}, "ignore": ["fee"]}
    return {
        "/train": training | {"seed": 1, "threshold": 0.5},
        "/evaluate": {"model": model, "dataset": dataset},
        "/diagnose": {"model": model},
        "/models/{name}/aliases/{alias}": {"version": 1},
        "/predict": {"model": model, "rows": rows, "seed": 1},
        "/predict/batch": {"model": model, "dataset": dataset, "keep": ["id"], "name": "out"},
        "/models/{ref}/sample": {"n": 1, "length": 2, "seed": 1},
        "/models/{ref}/match": {"patterns": [["?part", "fits", "car0"]], "limit": 2},
        "/models/{ref}/query-labels": {"dataset": dataset, "n": 1},
        "/recommend": advice | {"user": 1, "history": ["soul-3"]},
        "/similar": advice | {"item": "soul-1"},
        "/recommend/batch": advice,
        "/feedback": {"model": model, "rows": events},
        "/models/{name}/items": {"rows": [{"item_id": "new"}]},
        "/v2/models/{ref}/infer": inference | {"parameters": {"binary_data_output": False}},
        "/v2/models/{name}/versions/{version}/infer": inference,
        "/models/{ref}/invocations": {
            "dataframe_split": {"columns": ["plan", "months", "fee"], "data": [["basic", 2, 9.5]]}
        },
    }


class Subject:
    """A server with models, and no worker: the jobs that it accepts cost nothing."""

    def __init__(self, server, models):
        self.server, self.models = server, models
        # The events of a job that has not ended would never stop.
        self.job = server.get("/jobs?status=succeeded").json()["items"][0]["id"]
        schema = schemathesis.openapi.from_dict(server.get("/openapi.json").json())
        self.operations = [result.ok() for result in schema.get_all_operations()]
        self.faults = []

    def name_for(self, operation):
        """Of the model that suits the operation, and of its dataset."""
        tasks = (task for path, task in TASK_OF_PATH.items() if re.search(path, operation.path))
        return self.models[next(tasks)]

    def real_path(self, operation):
        name = self.name_for(operation)
        if operation.method == "delete" and operation.path.endswith("{ref}"):
            name += ":2"  # Spares the first version, which the other operations need.
        real = {"ref": name, "name": name, "id": self.job, "version": 1, "alias": "a", "user": 3}
        real |= {"model": name}
        return {key: real[key] for key in re.findall(r"{(\w+)}", operation.path)}

    def send(self, operation, path=None, query=None, headers=None, body=None):
        """The answer's status. Its faults are noted."""
        values = self.real_path(operation) | (path or {})
        url = operation.path.format(**{key: quote(str(values[key]), "") for key in values})
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        query = {key: value for key, value in (query or {}).items() if key != "wait"}
        if operation.label == "POST /datasets":
            content, query = content if body else "a,b\n1,x\n2,y\n", {"name": "uploaded"} | query
        response = self.server.request(
            operation.method, url, params=query, headers=headers, content=content
        )
        # A stream's schema is that of the whole, but schemathesis holds each event to it.
        is_stream = "event-stream" in response.headers.get("content-type", "")
        chosen = CHECKS if is_stream else [*CHECKS, checks.response_schema_conformance]
        try:
            operation.Case(path_parameters=values).validate_response(response, checks=chosen)
        except FailureGroup as failures:
            for failure in failures.exceptions:
                sent = f"{url[:100]} {query!r:.150} {headers!r:.80} {content!r:.400}"
                self.faults.append(f"{operation.method} {sent}: {failure.message:.300}")
        return response.status_code


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with fresh_database() as url:
        settings = {"home": tmp_path_factory.mktemp("fuzz") / "home", "database_url": url}
        trainer = Server(settings)
        try:
            models = {task: train_for(trainer, task)["name"] for task in TASKS}
        finally:
            trainer.stop()
        server = Server(settings | {"max_queued_jobs": 10**6, "log_level": "info"}, workers=0)
        yield server, models
        server.stop()


@pytest.fixture
def subject(prepared):
    return Subject(*prepared)


def spoiled(value):
    """Copies of a JSON value, each with one part replaced by an awkward one."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: other} for other in spoiled(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in spoiled(inner))
    yield from AWKWARD_VALUES


def test_generated_requests_get_documented_answers(subject):
    settings = hypothesis.settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    def send(case):
        body = case.body if isinstance(case.body, dict | list | bytes) else None
        if isinstance(body, dict):
            name = subject.name_for(case.operation)
            body = body | dict.fromkeys(body.keys() & {"model", "dataset"}, name)
        subject.send(case.operation, query=case.query, body=body)

    for operation in subject.operations:
        settings(hypothesis.given(operation.as_strategy())(lambda case: send(case)))()
    assert not subject.faults, "\n".join(subject.faults)


def test_awkward_parameters_get_documented_answers(subject):
    for operation in subject.operations:
        name = subject.name_for(operation)
        body = sound_bodies(name, name).get(operation.path) if operation.body else None
        for text in AWKWARD_TEXTS:
            # With a slash, or empty, it would be the path of another operation.
            for key in subject.real_path(operation) if text else ():
                subject.send(operation, path={key: text.replace("/", "")}, body=body)
            if text and "{ref}" in operation.path:
                subject.send(operation, path={"ref": f"{name}:{text.replace('/', '')}"}, body=body)
            for parameter in operation.query:
                subject.send(operation, query={parameter.name: text}, body=body)
            for parameter in operation.headers if text.isprintable() else ():
                subject.send(operation, headers={parameter.name: text.encode()}, body=body)
    assert not subject.faults, "\n".join(subject.faults)


def test_awkward_values_in_a_sound_body_get_documented_answers(subject):
    refused = {}
    for operation in subject.operations:
        name = subject.name_for(operation)
        if operation.body and (body := sound_bodies(name, name).get(operation.path)):
            if (status := subject.send(operation, body=body)) >= 300:
                refused[operation.label] = status
            for other in spoiled(body):
                subject.send(operation, body=other)
    assert refused == {}
    assert not subject.faults, "\n".join(subject.faults)


def test_awkward_cells_get_documented_answers_from_every_task(subject):
    [predict] = (each for each in subject.operations if each.label == "POST /predict")
    for task, model in subject.models.items():
        for row in spoiled(rows_for(task)[0]):
            subject.send(predict, body={"model": model, "rows": [row]})
    assert not subject.faults, "\n".join(subject.faults)
