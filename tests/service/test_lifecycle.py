"""Jobs, versions and aliases over HTTP, and what the probes and metrics say of them."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest

from tests.servers import eventually, fitserve, unique
from tests.service.lines import endless_training, line, slope_of, train_line


def point(server, name, alias, version):
    return server.put(f"/models/{name}/aliases/{alias}", json={"version": version})


def test_a_job_can_be_retried_followed_and_waited_for(server):
    body = {
        "dataset": server.upload(line(2))["name"],
        "algorithm": "linear_regression",
        "target": "y",
    }
    key = {"idempotency-key": unique()}
    accepted = server.post("/train", json=body, headers=key)
    assert accepted.status_code == 202
    events = server.get(f"{accepted.headers['location']}/events")
    assert events.headers["content-type"].startswith("text/event-stream")
    last = json.loads(re.findall("^data: (.*)", events.text, re.MULTILINE)[-1])
    assert (last["status"], last["progress"]) == ("succeeded", 1)
    assert slope_of(server, last["model"]) == 2

    server.upload(line(3), body["dataset"])
    retried = server.post("/train?wait=60", json=body, headers=key)
    assert (retried.status_code, retried.json()) == (200, last)
    assert server.post("/train", json=body | {"seed": 1}, headers=key).status_code == 422
    assert last in server.get("/jobs?status=succeeded").json()["items"]
    assert server.post(f"/jobs/{last['id']}/cancel").status_code == 409


def test_aliases_promote_roll_back_and_protect_their_versions(server):
    name = train_line(server, 2)["name"]
    second = train_line(server, 3, name)
    assert (slope_of(server, name), slope_of(server, f"{name}:1")) == (3, 2)
    assert server.post("/predict", json=second["example"]).json()["model"] == second["ref"]

    assert point(server, name, "live", 1).json()["aliases"] == ["live"]
    assert point(server, name, "staging", 2).status_code == 200
    assert (slope_of(server, name), slope_of(server, f"{name}@staging")) == (2, 3)
    assert point(server, name, "live", 9).status_code == 404
    versions = server.get(f"/models/{name}/versions").json()["items"]
    assert [model["aliases"] for model in versions] == [["staging"], ["live"]]

    assert server.delete(f"/models/{name}:2").status_code == 409
    assert server.delete(f"/models/{name}/aliases/live").status_code == 422
    assert server.delete(f"/models/{name}/aliases/staging").status_code == 204
    assert server.delete(f"/models/{name}:2").status_code == 204
    for ref in (f"{name}:2", f"{name}@staging", f"{name}:0"):
        assert server.post("/predict", json={"model": ref, "rows": [{"x": 1}]}).status_code == 404
    assert server.delete(f"/models/{name}?all=true").status_code == 204
    assert server.post("/predict", json={"model": name, "rows": [{"x": 1}]}).status_code == 404
    assert train_line(server, 4, name)["version"] == 3


@pytest.mark.slow
def test_across_processes_an_alias_flips_under_load_and_the_counters_add_up(start_server):
    # The cache holds one model at a time, so every flip also loads one and drops the other.
    server = start_server(processes=2, model_cache_mb=1e-6)
    for slope in (2, 3):
        train_line(server, slope, "m")
    done, answers = threading.Event(), []

    def ask():
        # A new connection each time reaches both processes.
        with httpx.Client(
            base_url=server.url, headers={"connection": "close"}, timeout=60
        ) as client:
            while not done.is_set():
                answer = client.post("/predict", json={"model": "m", "rows": [{"x": 1}] * 2})
                assert answer.status_code == 200, answer.text
                answers.append((answer.json()["model"], round(answer.json()["predictions"][0], 2)))

    def is_answering(version):
        return answers and answers[-1][0] == f"m:{version}"

    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(ask) for _ in range(3)]
        try:
            for flip in range(100):
                assert point(server, "m", "live", flip % 2 + 1).status_code == 200
                # The flips could otherwise be over before a process hears of one.
                if flip % 25 == 0:
                    eventually(partial(is_answering, flip % 2 + 1), 30)
        finally:
            done.set()
        for future in asking:
            future.result()
    assert set(answers) == {("m:1", 2), ("m:2", 3)}
    eventually(lambda: server.metric("fitserve_requests_total", model="m") == len(answers), 30)
    assert server.metric("fitserve_rows_total", model="m") == 2 * len(answers)
    assert server.metric("fitserve_request_seconds_count", route="/predict") == len(answers)
    assert server.metric("fitserve_job_seconds_count", kind="train", status="succeeded") == 2


def test_without_workers_jobs_wait_in_a_bounded_queue(start_server):
    server = start_server(workers=0, max_queued_jobs=1)
    assert server.get("/health/ready").json() == {"status": "ok", "workers": 0}
    body = {"dataset": server.upload(line(2))["name"], "algorithm": "random_forest", "target": "y"}
    waiting = server.post("/train?wait=0.05", json=body)
    assert (waiting.status_code, waiting.json()["status"]) == (202, "queued")
    assert server.metric("fitserve_jobs_queued") == 1
    refused = server.post("/train", json=body)
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
    assert server.delete(f"/datasets/{body['dataset']}:1").status_code == 409
    assert server.post(f"{waiting.headers['location']}/cancel").json()["status"] == "cancelled"
    assert server.delete(f"/datasets/{body['dataset']}:1").status_code == 204


@pytest.mark.slow
def test_sigterm_fails_readiness_ends_waits_and_keeps_the_job(start_server, store):
    server = start_server(drain_seconds=3)
    name = train_line(server, 2)["name"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.post, "/train?wait=600", json=endless_training(server))
        eventually(lambda: server.get("/jobs?status=running").json()["items"])
        server.process.terminate()
        answer = waiting.result()
    assert answer.status_code == 202
    assert server.get("/health/ready").status_code == 503
    assert slope_of(server, name) == 2
    assert server.process.wait(60) == 0
    assert store.jobs.get(answer.json()["id"]).status == "queued"


def test_swagger_needs_nothing_from_the_internet(server):
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", server.get("/docs").text)
    assert len(addresses) >= 3
    for address in addresses:
        assert address.startswith("/")
        assert server.get(address).status_code == 200


def test_the_document_describes_answers_and_errors(server):
    document = server.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    for name in ("Job", "Dataset", "Model", "Problem"):
        assert all("description" in field for field in schemas[name]["properties"].values())
    assert set(re.findall(r"#/components/schemas/([^\"]+)", json.dumps(document))) <= set(schemas)
    predict = document["paths"]["/predict"]["post"]
    assert "application/json" in predict["requestBody"]["content"]
    refusal = predict["responses"]["422"]["$ref"].split("/")[-1]
    assert list(document["components"]["responses"][refusal]["content"]) == [
        "application/problem+json"
    ]


def test_a_bad_setting_is_named_without_its_value(installation):
    refused = fitserve("worker", **installation | {"database_url": "mysql://me:hunter2@localhost"})
    assert refused.returncode == 1
    assert "FITSERVE_DATABASE_URL" in refused.stderr
    assert "hunter2" not in refused.stderr
