"""Fills an installation as its users would, and records what it then answers."""

import csv
import io

from service.samples.tables import as_csv as sample_csv
from tests.release import tables
from tests.release.exchanges import ask
from tests.release.trainings import MIXED, ORDERS, VARIANTS, catalogue_trainings, training
from tests.servers import eventually

KEYS = {
    "admin": ["--scope=admin"],
    "reader": ["--scope=predict", "--rate=500"],
    "churn": ["--scope=predict,feedback,write", "--model=churn"],
    "churn-admin": ["--scope=admin", "--model=churn"],
    "two-models": ["--scope=predict,write", "--model=churn-eu", "--model=shop"],
    "revoked": ["--scope=admin"],
}
QUEUED = training("logistic_regression", "classification", name="queued")[0]
_OPTIONS = [{"explain": True}, {"reconstruct": True}, {"posteriors": True, "next": True}, {"n": 3}]
_SAMPLES = {
    "ratings": "shop",
    "albums": "albums",
    "clicks": "clicks",
    "shipments": "orders",
    "parts": "parts",
    "offers": "offers",
}


class History:
    """`fill` makes the installation, and `record` then appends to `exchanges`."""

    def __init__(self, server, keys):
        self.server, self.keys = server, keys
        self.rows = {}
        self.exchanges = []

    def fill(self):
        self._upload_tables()
        algorithms = self._call("GET", "/algorithms?limit=100")["items"]
        for name, (body, rows) in (catalogue_trainings(algorithms) | VARIANTS).items():
            self._train(name, body, rows)
        self._retrain_with_feedback()
        self._learn_online()
        self._change_a_recommender()
        self.server.job("/predict/batch", model="churn:1", dataset="new-orders", name="scored")
        self.server.job("/diagnose", model="churn:1")

    def _call(self, method, path, body=None, **options):
        response = self.server.request(method, path, json=body, **options)
        return self.server.checked(response, 200, 201, 202)

    def _train(self, name, body, rows):
        model = self.server.train(**body, name=name, promote=True)
        print(model["ref"], flush=True)
        self.rows[name] = rows

    def _upload_tables(self):
        upload = self.server.upload
        for name, sample in _SAMPLES.items():
            upload(sample_csv(sample), name)
        ratings = csv.DictReader(io.StringIO(sample_csv("shop")))
        upload(tables.as_csv([_only(row, ["user_id", "item_id"]) for row in ratings]), "views")
        orders = tables.orders(200, seed=1)
        upload(tables.as_csv(orders), "orders")
        upload(tables.as_csv(tables.orders(40, seed=2)), "orders", append=True)
        upload(tables.as_csv([orders[0] | {"a": 0.5}]), "orders", append=True, key="id")
        upload(tables.as_csv(tables.orders(40, seed=3)), "new-orders")
        kept = ["a", "town", "code", "amount", "label", "grade"]
        upload(tables.as_csv([_only(row, kept) for row in tables.orders(2500, 4)]), "many-orders")
        for seed, name in enumerate(["customers", "churn", "churn-eu", "churn-eu-extra"], 10):
            rows = tables.orders(120, seed)
            upload(tables.as_csv([_only(row, [*MIXED, "label"]) for row in rows]), name)
        upload(tables.as_csv(tables.transitions(300, seed=1)), "machines")
        upload(tables.as_csv(tables.readings(seed=1)), "readings")
        options = {"header_row": 2, "decimal": ",", "day_first": True, "missing": "lager:-999"}
        upload(tables.german_export(seed=1), "german", encoding="cp1252", **options)
        upload(tables.workbook(seed=1), "workbook", sheet="Sales")
        upload(tables.image_zip(seed=1), "bars")

    def _send_feedback(self, name, columns, count, seed):
        rows = [_only(row, columns) for row in tables.orders(count, seed)]
        headers = {"idempotency-key": f"{name}-{seed}"}
        return self._call("POST", "/feedback", {"model": name, "rows": rows}, headers=headers)

    def _wait_for_learning(self, name, logged):
        path = f"/models/{name}/learning"
        eventually(lambda: self.server.get(path).json().get("feedback") == logged["feedback"])

    def _retrain_with_feedback(self):
        """`churn` trains on `customers`, so the retraining copies that into `churn-feedback`."""
        churn = training("decision_tree", "classification", dataset="customers")
        self._train("churn", *churn)
        self._send_feedback("churn", [*MIXED, "label"], 20, seed=20)
        self._call("DELETE", "/models/churn/feedback?first=3&last=4")
        self._train("churn", *churn)
        self._send_feedback("churn", [*MIXED, "label"], 5, seed=21)
        self._call("PUT", "/models/churn/aliases/previous", {"version": 1})
        self._train("churn-eu", *training("decision_tree", "classification", dataset="churn-eu"))
        self._train("rolled-back", *training("linear_regression", "regression"))
        self._train("rolled-back", *training("decision_tree", "regression"))
        self._call("PUT", "/models/rolled-back/aliases/staging", {"version": 2})
        self._call("PUT", "/models/rolled-back/aliases/live", {"version": 1})

    def _learn_online(self):
        learners = {
            "online": ("naive_bayes", ["a", "note"], True),
            "online-linear": ("logistic_regression", MIXED, True),
            "online-text": ("logistic_regression", ["a", "note"], True),
            # The release let this one learn from feedback, although nobody asked it to.
            "learned-unasked": ("logistic_regression", MIXED, False),
        }
        for name, (algorithm, features, online) in learners.items():
            self._train(
                name, *training(algorithm, "classification", features=features, online=online)
            )
            self._wait_for_learning(name, self._send_feedback(name, [*features, "label"], 30, 22))
        visitors = [{"device": "phone"}, {"device": "desktop"}]
        self._train("offers", {"dataset": "offers", "algorithm": "contextual_bandit"}, visitors)
        outcome = {"device": "phone", "action": "gift", "reward": 1, "propensity": 0.5}
        logged = self._call("POST", "/feedback", {"model": "offers", "rows": [outcome] * 5})
        self._wait_for_learning("offers", logged)

    def _change_a_recommender(self):
        """User 2 is erased before the second training, and user 3 after it."""
        shop = training("content_based", "recommendation")
        for erased, new_item in [(2, "jazz-90"), (3, "folk-90")]:
            self._train("shop", *shop)
            events = [
                {"user_id": user, "item_id": f"rock-{erased}", "rating": 5}
                for user in (1, erased, 500)
            ]
            self._call("POST", "/feedback", {"model": "shop", "rows": events})
            items = [
                {"item_id": new_item, "genre": new_item[:4], "year": 2001},
                {"item_id": f"jazz-{erased}", "available": False},
            ]
            self._call("PUT", "/models/shop/items", {"rows": items})
            self._call("DELETE", f"/models/shop/users/{erased}")

    def record(self, queued):
        """Record every answer but that about the `queued` job, which runs anew each time."""
        for name in self.rows:
            for card in self._call("GET", f"/models/{name}/versions")["items"]:
                self._record_model(card["ref"], card)
                for alias in card["aliases"]:
                    self._record_alias(name if alias == "live" else f"{name}@{alias}", card)
        self._record_datasets()
        self._record_jobs(queued)
        self._record_other_routes()
        self._record_keys()
        for name in ("churn", "shop", "online", "learned-unasked", "offers"):
            self._record("feedback", "GET", f"/models/{name}/feedback")
        for name in ("online", "online-linear", "online-text", "offers"):
            self._record("feedback", "GET", f"/models/{name}/learning")

    def _record(self, topic, method, path, body=None, *, status=200, key="admin", optional=False):
        """Record one answer. An `optional` request is left out if the model does not take it."""
        request = {"method": method, "path": path, "body": body, "key": key}
        found, answer = ask(self.server, self.keys, request)
        if not (optional and found == 422):
            assert found == status, (request, answer)
            self.exchanges.append(request | {"topic": topic, "status": status, "answer": answer})

    def _question(self, reference, card):
        names = [column["name"] for column in card["inputs"]]
        rows = [_only(row, names) for row in self.rows[card["name"]]]
        return {"model": reference, "rows": rows, "seed": 1}

    def _record_model(self, reference, card):
        question, path = self._question(reference, card), f"/models/{reference}"
        self._record("cards", "GET", path)
        self._record("predictions", "POST", "/predict", question)
        for options in _OPTIONS:
            self._record("options", "POST", "/predict", question | options, optional=True)
        if card["task"] == "recommendation":
            self._record_rankings("recommendations", reference, card)
        if card["task"] in ("sequence", "inference"):
            self._record("queries", "POST", f"{path}/sample", {"n": 3, "seed": 1})
        if card["task"] == "link_prediction":
            patterns = [["?part", "fits", "?car"], ["?car", "built_on", "platform1"]]
            self._record("queries", "POST", f"{path}/match", {"patterns": patterns, "limit": 5})
            self._record("queries", "POST", "/similar", {"model": reference, "item": "car0"})
        if card["task"] != "policy":  # A policy draws its action, and a protocol has no seed.
            self._record("protocols", "GET", f"/v2{path}")
            records = {"dataframe_records": question["rows"]}
            self._record("protocols", "POST", f"{path}/invocations", records)

    def _record_alias(self, reference, card):
        if card["name"] == "shop":
            self._record_rankings("aliases", reference, card)
        if card["name"] not in VARIANTS and "-" + card["task"] not in card["name"]:
            self._record("aliases", "POST", "/predict", self._question(reference, card))

    def _record_rankings(self, topic, reference, card):
        questions = [
            {"user": 1},
            {"users": [2, 3, 4, 500, 999], "n": 4},
            {"history": [{"item": "jazz-4", "rating": 5}, "folk-2"]},
            {"user": 4, "include_seen": True, "exclude": ["folk-1"]},
            {"user": 1, "candidates": ["jazz-90", "folk-90", "jazz-2", "jazz-3", "soul-9"]},
        ]
        if card["request"].get("items"):
            questions.append({"user": 5, "where": {"genre": ["jazz", "folk"]}})
        for question in questions:
            self._record(topic, "POST", "/recommend", {"model": reference, "n": 5} | question)
        self._record(topic, "POST", "/similar", {"model": reference, "item": "rock-1", "n": 5})

    def _record_datasets(self):
        for newest in self._call("GET", "/datasets?limit=100")["items"]:
            for dataset in self._call("GET", f"/datasets/{newest['name']}/versions")["items"]:
                for route in ("", "/rows?limit=3", "/download?format=csv"):
                    self._record("datasets", "GET", f"/datasets/{dataset['ref']}{route}")

    def _record_jobs(self, queued):
        for job in self._call("GET", "/jobs?limit=12")["items"]:
            if job["kind"] != "learn" and job["id"] != queued:
                self._record("jobs", "GET", f"/jobs/{job['id']}")

    def _record_other_routes(self):
        tensors = [
            {"name": name, "shape": [2], "datatype": datatype, "data": data}
            for name, datatype, data in [
                ("a", "FP64", [0.5, -1]),
                ("colour", "BYTES", ["red", "blue"]),
                ("note", "BYTES", [ORDERS[0]["note"], "thanks"]),
            ]
        ]
        self._record("protocols", "POST", "/v2/models/text/versions/1/infer", {"inputs": tensors})
        labelling = {"dataset": "new-orders", "n": 5}
        self._record("queries", "POST", "/models/softmax:1/query-labels", labelling)
        for name in ("threshold-recall", "dates", "text", "chained", "threshold-f1", "every-step"):
            # The second version of `orders` holds the training rows and 40 others.
            for dataset in ("orders:2", "new-orders"):
                body = {"model": f"{name}:1", "dataset": dataset}
                self._record("evaluations", "POST", "/evaluate?wait=300", body)
            body = {"model": f"{name}:1", "dataset": "new-orders", "name": f"{name}-batch"}
            self._record("batches", "POST", "/predict/batch?wait=300", body | {"keep": ["id"]})
            self._record("batches", "GET", f"/datasets/{name}-batch/rows?limit=10")

    def _record_keys(self):
        for key, path, status in [
            (None, "/models/churn", 401),
            ("revoked", "/models/churn", 401),
            ("reader", "/models/churn", 200),
            ("reader", "/datasets/orders", 403),
            ("churn", "/models/churn", 200),
            ("churn", "/models/churn/feedback", 200),
            ("churn", "/models/churn-eu", 403),
            ("churn", "/datasets/customers", 403),
            ("churn-admin", "/models/shop", 403),
            ("two-models", "/models/shop", 200),
            ("two-models", "/models/churn-eu", 200),
            ("two-models", "/models/churn", 403),
        ]:
            self._record("keys", "GET", path, key=key, status=status)


def _only(row, names):
    return {name: row[name] for name in names if name in row}
