"""Swagger UI's examples work from the top of the page to the bottom, and do what they say."""

import json
import sqlite3
from contextlib import closing

import pytest

from service import glossary
from service.tasks.registry import TASK_NAMES
from tests.postgres import fresh_database
from tests.servers import PATIENCE, Server, eventually
from tests.service.lines import endless_training, line

pytestmark = pytest.mark.slow


class Tour:
    """Executes every route as Swagger UI offers it, and keeps the answers."""

    def __init__(self, server):
        self.server, self.responses = server, {}
        document = server.get("/openapi.json").json()
        self.operations = {
            f"{method.upper()} {path}": operation
            for tag in document["tags"]
            for path, methods in document["paths"].items()
            for method, operation in methods.items()
            if tag["name"] in operation["tags"]
        }
        for route in self.operations:
            for name in self.bodies(route) or [None]:
                self.responses[route, name] = self.execute(route, name)

    def bodies(self, route):
        content = self.operations[route].get("requestBody", {}).get("content", {})
        if "application/json" not in content:
            return {}
        assert next(iter(content)) == "application/json", f"{route} shows another body first"
        return {name: one["value"] for name, one in content["application/json"]["examples"].items()}

    def execute(self, route, name=None):
        (method, path), parameters = route.split(), self.operations[route].get("parameters", ())
        offered = {one["name"]: one["example"] for one in parameters if "example" in one}
        query = {key: value for key, value in offered.items() if f"{{{key}}}" not in path}
        if "wait" in query:
            query["wait"] = PATIENCE
        response = self.server.request(
            method,
            path.format(**offered, **self._pasted(route)),
            params=query,
            json=self.bodies(route).get(name),
            files=self._chosen_file(route),
        )
        assert response.is_success, (route, name, response.text)
        return response

    def answer(self, route, name=None):
        return self.responses[route, name].json()

    def again(self, route, name=None):
        return self.execute(route, name).json()

    def _pasted(self, route):
        """A job's id is the one value that a user must copy from an earlier answer."""
        if route == "POST /jobs/{id}/cancel":
            job = self.server.post("/train", json=endless_training(self.server))
            return {"id": job.json()["id"]}
        return {"id": self.answer("GET /jobs")["items"][0]["id"]} if "{id}" in route else {}

    def _chosen_file(self, route):
        if route == "POST /models/import":
            return {"file": self.responses["GET /models/{ref}/export", None].content}
        return {"file": ("mine.csv", line(2))} if route == "POST /datasets" else None


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    with closing(sqlite3.connect(folder / "warehouse.db")) as warehouse:
        warehouse.executescript("CREATE TABLE customers AS SELECT 1 AS id, 'basic' AS plan")
    sources = json.dumps({"warehouse": f"sqlite:///{folder}/warehouse.db"})
    with fresh_database() as url:
        server = Server({"home": folder / "home", "database_url": url, "sources": sources})
        try:
            yield Tour(server)
        finally:
            server.stop()


@pytest.fixture(scope="module")
def models(tour):
    """The live model under the name that each example of `/train` gave."""
    refs = {name: tour.answer("POST /train", name)["model"] for name in tour.bodies("POST /train")}
    listed = {model["name"]: model for model in tour.answer("GET /models")["items"]}
    return {name: listed[ref.partition(":")[0]] for name, ref in refs.items()}


def items(answer):
    return [one["item"] for one in answer["recommendations"]]


def test_no_job_fails_and_no_list_is_empty(tour):
    for (route, name), response in tour.responses.items():
        is_json = response.headers.get("content-type") == "application/json"
        answer = response.json() if is_json and response.content else {}
        if "attempt" in answer:
            expected = "cancelled" if route.endswith("cancel") else "succeeded"
            assert answer["status"] == expected, (route, name, answer["error"])
        for field in ("items", "rows", "predictions", "recommendations", "matches", "samples"):
            assert answer.get(field) != [], (route, name, field)
        # The erased user sent no feedback, so the effect shows only in their recommendations.
        assert answer.get("deleted", True) or route.endswith("{user}"), route
        assert answer.get("accepted", True), (route, name)


def test_every_task_has_a_model_that_beats_its_baseline_and_can_be_asked(tour, models):
    assert [models[task]["task"] for task in TASK_NAMES] == list(TASK_NAMES)
    asked = {name for route, name in tour.responses if route in ("POST /predict", "POST /forecast")}
    assert asked >= set(TASK_NAMES)
    warnings = [warning for model in models.values() for warning in model["warnings"]]
    assert [warning for warning in warnings if "baseline" in warning] == []


def test_every_metric_and_summary_field_that_they_give_is_explained(tour, models):
    cards = [*models.values(), *tour.answer("GET /models/{name}/versions")["items"]]
    figures = [one or {} for card in cards for one in card["metrics"].values()]
    figures.append(tour.answer("GET /models/{name}/monitor")["performance"])
    assert {name for one in figures for name in one} - glossary.METRICS.keys() == set()
    assert {name for card in cards for name in card["summary"]} - glossary.SUMMARY.keys() == set()


def test_evaluation_and_the_choice_of_labels_have_new_rows_to_work_on(tour):
    result = tour.answer("POST /evaluate", "several")["result"]
    assert result["rows"] == tour.answer("POST /evaluate", "one")["result"]["rows"] == 200
    assert [one["metrics"]["roc_auc"] > 0.8 for one in result["models"]] == [True, True]
    assert tour.answer("POST /diagnose", "churn")["result"]["remedies"]
    assert len(tour.answer("POST /models/{ref}/query-labels", "churn")["rows"]) == 5


def test_feedback_changes_what_is_recommended(tour):
    def souls(answer):
        return sum(item.startswith("soul") for item in items(answer))

    route = "POST /recommend"
    assert souls(tour.again(route, "newcomer")) > souls(tour.answer(route, "newcomer"))
    for name, album in [("user", "jazz-2"), ("visitor", "rock-3")]:
        assert album in items(tour.answer(route, name))
        assert album not in items(tour.again(route, name))
    erased = tour.server.post("/recommend", json={"model": "sample-shop", "user": 2}).json()
    assert erased["source"] == tour.answer(route, "newcomer")["source"] != "personal"


def test_an_offer_raises_a_forecast_and_newer_sales_move_its_start(tour):
    def harbour(answer):
        return {
            one["time"]: one["value"] for one in answer["forecasts"] if one["series"] == "harbour"
        }

    plain, offer, later = (
        harbour(tour.answer("POST /forecast", name)) for name in ("forecast", "offer", "history")
    )
    assert (len(plain), min(plain), min(later)) == (28, "2026-01-01", "2026-01-02")
    assert offer["2026-01-02"] > 1.05 * plain["2026-01-02"]
    assert min(harbour(tour.again("POST /forecast", "forecast"))) == "2026-01-02"


def test_the_page_after_the_cart_is_the_payment(tour):
    assert tour.answer("POST /predict", "sequence")["next_observations"] == ["pay"]


def test_the_online_model_learns_its_row(tour):
    assert eventually(lambda: tour.again("GET /models/{ref}/learning")["rows"]) == 1


def test_the_monitor_joins_the_outcome_to_the_prediction_until_it_is_erased(tour):
    performance = tour.answer("GET /models/{name}/monitor")["performance"]
    assert (performance["rows"], performance["accuracy"]) == (1, 1)
    (logged,) = tour.answer("GET /models/{name}/predictions")["items"]
    assert logged["outcome"] == {"churned": "yes"}
    assert tour.again("GET /models/{name}/predictions")["items"] == []


def test_the_protocols_and_the_imported_copy_answer_as_predict_does(tour):
    expected = tour.answer("POST /predict", "classification")
    for name in ("records", "split"):
        answer = tour.answer("POST /models/{ref}/invocations", name)
        assert answer["predictions"] == expected["predictions"] == ["yes"]
    for path in ("{ref}", "{name}/versions/{version}"):
        outputs = tour.answer(f"POST /v2/models/{path}/infer", "columns")["outputs"]
        assert {one["name"]: one["data"] for one in outputs}["predictions"] == ["yes"]
    copied = tour.server.predict(
        "sample-copy", tour.bodies("POST /predict")["classification"]["rows"]
    )
    assert copied["probabilities"] == expected["probabilities"]


def test_the_alias_takes_a_canary_and_a_shadow_and_is_removed(tour):
    changes = tour.answer("GET /models/{name}/history")["items"]
    removed, shadowed, tried, _ = (one["after"] for one in changes if one["alias"] == "staging")
    assert (removed, shadowed["shadow"], tried["canary"]["version"]) == (None, 2, 2)


def test_the_schedule_is_set_and_removed(tour):
    assert tour.answer("GET /models/{name}/schedule")["cron"] == "0 3 * * *"
    assert tour.server.get("/models/sample-churn/schedule").status_code == 404


def test_the_cleanup_spares_the_samples_and_the_users_own_table(tour):
    left = {dataset["name"] for dataset in tour.again("GET /datasets")["items"]}
    assert left >= {"mine", *(one["name"] for one in tour.answer("POST /samples")["items"])}
    assert "sample-shop-recommendations" not in left
    assert tour.server.get("/models/sample-churn:2").status_code == 404
    assert tour.again("POST /predict", "classification")["predictions"] == ["yes"]
