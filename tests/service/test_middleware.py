"""Keys, scopes, origins, limits and errors: what stands in front of every route."""

import json
import re
import threading
from collections import namedtuple
from contextlib import closing

import httpx
import pytest

from service.api.app import create_app
from service.api.auth.authenticator import Authenticator
from service.api.auth.permissions import Permission
from service.api.http.checked_route import checked_routes
from service.errors import UnauthorizedError
from service.store.store import Store
from tests.servers import eventually, fitserve
from tests.service.keys import ADMIN_KEY, SHOP, bearer
from tests.service.lines import line, train_line

Route = namedtuple("Route", "method path")
ROUTES = [Route(*route.methods, route.path_format) for route in checked_routes(create_app())]


def visit(server, route, headers):
    path = re.sub(r"{[^}]*}", "absent", route.path)
    return server.request(route.method, path, headers=headers, content="not json")


def test_every_route_but_health_and_the_shells_needs_a_key(keyed):
    documented = create_app().openapi()["paths"]
    assert set(documented) <= {route.path for route in ROUTES}
    for key in ("", "Bearer wrong", ADMIN_KEY):
        answers = {route: visit(keyed, route, {"authorization": key}) for route in ROUTES}
        opened = {route.path for route, answer in answers.items() if answer.status_code != 401}
        assert {"/health/live", "/health/ready", "/docs"} <= opened
        shells = r"/|(/v2)?/health/\w+|/docs(/.*)?|/openapi.json|/static(/.*)?"
        assert [path for path in opened if not re.fullmatch(shells, path)] == []
    refusal = keyed.get("/no/such/path", headers={"authorization": ""})
    assert (refusal.status_code, refusal.headers["www-authenticate"]) == (401, "Bearer")


def test_a_key_can_do_only_what_its_scopes_allow(keyed, key_with):
    def allowed(headers):
        return {
            f"{route.method} {route.path}"
            for route in ROUTES
            if visit(keyed, route, headers).status_code != 403
        }

    predicting, writing = allowed(key_with("predict")), allowed(key_with("write"))
    assert {"POST /predict", "GET /models/{ref}"} <= predicting
    assert not [
        route for route in predicting if re.search("PUT|DELETE|/datasets|/jobs|/train", route)
    ]
    assert {"POST /train", "POST /datasets", "PUT /models/{name}/aliases/{alias}"} <= writing
    assert not {"POST /predict", "DELETE /models/{ref}", "DELETE /datasets/{ref}"} & writing
    assert len(allowed(key_with("admin"))) == len({(route.method, route.path) for route in ROUTES})


def test_a_limited_key_learns_nothing_of_other_models(keyed, key_with):
    train_line(keyed, 2, "mine")
    train_line(keyed, 3, "theirs")
    their_job = keyed.get("/jobs").json()["items"][0]["id"]
    with httpx.Client(base_url=keyed.url, headers=key_with("admin", models=["mine"])) as limited:

        def predict(ref):
            return limited.post("/predict", json={"model": ref, "rows": [{"x": 1}]})

        def train(dataset, name):
            return limited.post("/train", json={"dataset": dataset, "name": name, "target": "y"})

        assert predict("mine:1").status_code == 200
        assert limited.post("/datasets?name=mine-new", content=line(1)).status_code == 201
        refusals = [
            *map(predict, ["theirs", "theirs:1", "mine-too", "absent"]),
            *map(limited.get, ["/models/theirs", "/datasets/theirs/rows", f"/jobs/{their_job}"]),
            limited.get("/metrics"),
            limited.post("/datasets?name=theirs", content=line(1)),
            limited.post("/datasets", files={"file": ("theirs.csv", line(1))}),
            train("theirs", "mine"),
            train("mine", "theirs"),
        ]
        assert [answer.status_code for answer in refusals] == [403] * len(refusals)
        for path in ("/models", "/datasets", "/jobs", "/datasets/mine-zzzzzzzzzzzz"):
            assert "mine" in (text := limited.get(path).text)
            assert "theirs" not in text


def test_a_key_past_its_rate_is_told_when_to_return(keyed, key_with):
    refusal = keyed.get("/models", headers=key_with("predict", rate=0.001))
    assert refusal.status_code == 429
    assert 0 < int(refusal.headers["retry-after"]) <= 1000
    assert keyed.get("/models").status_code == 200


def test_keys_made_and_revoked_by_command_hold_without_a_restart(start_server, installation):
    server = start_server(workers=0)
    assert server.get("/models").status_code == 200
    key = fitserve("keys", "create", "shop", **installation).stdout.strip()
    eventually(lambda: server.get("/models").status_code == 401)
    assert server.get("/models", headers=bearer(key)).status_code == 200
    files = [path for path in server.home.rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]

    assert fitserve("keys", "revoke", "shop", **installation).returncode == 0
    eventually(lambda: server.get("/models", headers=bearer(key)).status_code == 401)
    assert server.get("/models").status_code == 401
    assert fitserve("keys", "list", **installation).stdout.startswith("shop\trevoked\tpredict")


def test_a_key_is_revoked_while_other_changes_are_stuck(store):
    key = store.keys.create("shop", ["predict"], [], None)
    authenticator, headers = Authenticator(store), {b"authorization": f"Bearer {key}".encode()}
    stuck, released = threading.Event(), threading.Event()

    def is_refused():
        try:
            authenticator.authenticate({}, headers, Permission("predict", "none"))
        except UnauthorizedError:
            return True
        return False

    authenticator.start()
    store.changes.subscribe("slow", lambda: (stuck.set(), released.wait()))
    (refreshing := threading.Thread(target=store.changes.refresh)).start()
    try:
        assert stuck.wait(60)
        assert not is_refused()
        with closing(Store(store.settings)) as elsewhere:
            elsewhere.keys.revoke("shop")
        eventually(is_refused, seconds=60)
    finally:
        released.set()
        refreshing.join()
        authenticator.stop()


def test_a_keyless_service_stays_on_loopback(installation):
    refused = fitserve("serve", "--host", "0.0.0.0", "--port", 0, **installation)
    assert refused.returncode == 1
    assert "FITSERVE_API_KEY" in refused.stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000"}, 404),
        ({"host": "[::1]:8000"}, 404),
        ({"host": "[::1]"}, 404),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 404),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
        ({"host": "shop.example"}, 403),
        ({"host": "localhost.shop.example:8000"}, 403),
        ({"origin": SHOP}, 403),
        ({"origin": "null"}, 403),
        ({"x-forwarded-for": "203.0.113.7"}, 403),
        ({"forwarded": "for=203.0.113.7"}, 403),
    ],
)
def test_a_keyless_service_refuses_other_hosts_and_origins(server, headers, status):
    fast = server.post("/predict", json={"model": "absent", "rows": [{}]}, headers=headers)
    assert fast.status_code == server.get("/models/absent", headers=headers).status_code == status
    assert "access-control-allow-origin" not in fast.headers


def test_only_listed_origins_pass_a_preflight(keyed):
    def allowed(origin):
        headers = {"origin": origin, "access-control-request-method": "POST", "authorization": ""}
        return keyed.options("/predict", headers=headers).headers.get("access-control-allow-origin")

    assert (allowed(SHOP), allowed("https://other.example")) == (SHOP, None)


@pytest.mark.parametrize("path", ["/predict", "/train", "/datasets?name=large"])
@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_its_limit_is_refused(keyed, path, declared):
    pieces = [b" " * 100_000] * 12
    answer = keyed.post(path, content=b"".join(pieces) if declared else iter(pieces))
    assert answer.status_code == 413
    assert "limit of" in answer.json()["detail"]
    assert not list(keyed.home.glob("scratch/*/upload"))


def test_the_limits_on_tables_can_be_set(keyed):
    answer = keyed.post("/datasets?name=wide", content="a,b,c,d,e,f\n1,2,3,4,5,6\n")
    assert answer.status_code == 413
    assert "limit of 5" in answer.json()["detail"]


@pytest.mark.parametrize(
    ("request_line", "body", "status", "words"),
    [
        ("POST /train", '{"dataset": "d", "tagret": "y"}', 422, "did you mean 'target'"),
        ("POST /train", '{"split": {"tset": 0.2}}', 422, "`split.tset` is unknown; did you mean"),
        ("POST /train", '{"task": "regresion"}', 422, "did you mean 'regression'"),
        ("POST /train", '{"seed": NaN}', 422, "`seed` should be a finite number"),
        ("POST /train", '{"threshold": {"recall": 2}}', 422, "`threshold.recall` should be less"),
        ("POST /train", '{"dataset": "\\ud800"}', 400, "not valid JSON"),
        ("POST /train", '{"dataset": "a\\u0000", "target": "y"}', 404, "names nothing"),
        ("POST /train", "[]", 422, "should be an object"),
        ("POST /train", "", 422, "is required"),
        ("POST /train", "[" * 5000, 422, "nested"),
        ("POST /predict", "[" * 5000, 422, "nested"),
        ("POST /predict", '{"model": ', 400, "not valid JSON"),
        ("POST /predict", '{"model": "m", "row": []}', 422, "did you mean 'rows'"),
        ("POST /train?wiat=5", "{}", 422, "did you mean 'wait'"),
        ("POST /train?wait=nan", "{}", 422, "`wait`"),
        ("GET /jobs?cursor=abc", "", 422, "`cursor`"),
        ("GET /jobs/%00", "", 404, "no job"),
        ("GET /models/m:99999999999999999999", "", 404, "names nothing"),
        ("GET /predict", "", 405, "takes the method POST"),
        ("POST /dataset", "", 404, "did you mean '/datasets'"),
        ("POST /train", "dataset=churn", 400, "double quotes"),
        ("POST /train", '{"split": 0.2}', 422, "with fields such as 'validation'"),
        ("POST /predict", '{"model": "m", "rows": {"x": 1}}', 422, "`rows` should be a list"),
        ("GET /nothing", "", 404, "/docs"),
    ],
)
def test_a_mistake_gets_problem_details_that_name_it(server, request_line, body, status, words):
    answer = server.request(*request_line.split(), content=body)
    assert answer.headers["content-type"] == "application/problem+json"
    problem = answer.json()
    assert answer.status_code == problem["status"] == status
    assert words in problem["detail"]
    assert problem["request_id"] == answer.headers["x-request-id"]


def test_errors_under_v2_have_that_protocols_shape(server):
    answer = server.get("/v2/nothing/here")
    assert (answer.status_code, list(answer.json())) == (404, ["error"])


def test_the_log_is_json_with_request_ids_and_without_keys_or_cells(keyed):
    model = train_line(keyed, 2)
    body = {"model": model["name"], "rows": [{"x": "a-private-cell"}]}
    assert keyed.post("/predict", json=body, headers={"x-request-id": "mine-1"}).status_code == 422
    keyed.get("/models", headers=bearer("a-mistyped-key") | {"x-request-id": "mine-2"})
    eventually(lambda: "mine-2" in keyed.log)
    lines = {line.get("request_id"): line for line in map(json.loads, keyed.log.splitlines()[1:])}
    assert (lines["mine-1"]["route"], lines["mine-1"]["status"]) == ("/predict", 422)
    for secret in (ADMIN_KEY, "a-mistyped-key", "a-private-cell"):
        assert secret not in keyed.log
