"""Which versions feedback changes, and which logged rows reach a model at all."""

from itertools import pairwise

import polars as pl
import pytest

from service.store.feedback import FeedbackLog
from tests.frames import normal, numbers
from tests.servers import eventually
from tests.service.test_erasure import download
from tests.service.test_feedback import logged, retrain, store_of, tell

ORIGIN = [{"x0": 0.0, "x1": 0.0}]


def classifier(server, **body):
    X = normal(300, 2)
    table = numbers(X, y=["yes" if x > 0.5 else "no" for x in X[:, 0]])
    return server.train_on(table, algorithm="logistic_regression", target="y", **body)


def one_sided(count=300):
    return numbers(normal(count, 2, 1), y=["yes"] * count).to_dicts()


@pytest.fixture
def store(server):
    """The server's own database and files."""
    store = store_of(server)
    yield store
    store.close()


def test_feedback_changes_live_answers_only_if_training_asked_for_that(server):
    offline, online = classifier(server), classifier(server, online=True)
    before = server.predict(offline["name"], ORIGIN)
    assert tell(server, offline["name"], one_sided())["applied"] == "next_training"
    assert tell(server, online["name"], one_sided())["applied"] == "soon"

    # Learn jobs run in order, so one for the first name would have ended by now.
    eventually(lambda: server.predict(online["name"], ORIGIN).get("feedback") == 300)
    assert server.predict(online["name"], ORIGIN)["probabilities"] != before["probabilities"]
    assert server.predict(offline["name"], ORIGIN) == before
    assert (offline["learns_online"], online["learns_online"]) == (False, True)
    assert server.get(f"/models/{offline['name']}/learning").status_code == 422
    assert retrain(server, offline)[0]["feedback_rows"] == 300


def test_a_misspelled_label_is_refused_by_name(server):
    name = classifier(server)["name"]
    rows = [ORIGIN[0] | {"y": label} for label in ("YES", "yse")]
    refusal = server.checked(server.post("/feedback", json={"model": name, "rows": rows}), 422)
    assert "row 1, column 'y', 'yse' is not one of the classes" in refusal["detail"]
    assert logged(server, name)["items"] == []


def test_a_misspelled_label_that_is_already_logged_is_set_aside_by_name(server, store):
    model = classifier(server)
    FeedbackLog(store, model["name"]).add_rows([ORIGIN[0] | {"y": y} for y in ("yse", "yes")])
    result, new, rows = retrain(server, model)
    assert (result["feedback_rows"], rows["y"][-1]) == (1, "yes")
    assert new["summary"]["classes"] == ["no", "yes"]
    assert any("'yse'" in warning for warning in new["warnings"])


def test_logged_rows_count_once_after_an_append_to_the_feedback_dataset(server):
    log = {"action": ["red", "blue"] * 20, "reward": [1, 0] * 20}
    model = server.train_on(log, algorithm="contextual_bandit")
    tell(server, model["name"], [{"action": "red", "reward": 1}] * 5)
    merged = retrain(server, model)[1]["dataset"].partition(":")[0]
    server.upload("action,reward\nblue,1\n", merged, append=True)
    tell(server, model["name"], [{"action": "blue", "reward": 0}] * 2)
    result, _, rows = retrain(server, model, dataset=merged)
    assert (result["feedback_rows"], rows.height) == (2, 40 + 5 + 1 + 2)


def test_each_retraining_stores_only_the_rows_that_are_new_to_it(server, store):
    model, rows = classifier(server), one_sided(30)
    for end in (20, 30, 30):
        tell(server, model["name"], rows[:end])
        result, new, trained = retrain(server, model)
        assert result["feedback_rows"] == end
        assert trained[300:].equals(pl.DataFrame(rows[:end]))
    parts = store.datasets.open(store.datasets.get(new["dataset"])).parts
    assert [part.layout.rows for part in parts] == [300, 20, 10, 0]


def test_a_failing_learn_job_is_tried_again_after_a_pause_and_not_at_every_change(server, store):
    model = classifier(server, online=True)
    name = model["name"]
    server.predict(name, ORIGIN)
    file = store.blobs.path(store.models.get(name).blob)
    content = file.read_bytes()

    def learn_jobs():
        jobs = store.jobs.newest(None, 100, None, [name])
        return [job for job in reversed(jobs) if job.kind == "learn"]

    file.unlink()
    for _ in range(5):
        position = tell(server, name, one_sided(1))["feedback"]
        eventually(lambda: learn_jobs() and learn_jobs()[-1].status == "failed")
    file.write_bytes(content)
    eventually(lambda: server.predict(name, ORIGIN).get("feedback") == position)
    jobs = learn_jobs()
    assert len(jobs) >= 2
    for failed, following in pairwise(jobs):
        assert following.created_at - failed.finished_at >= 5


def test_a_row_of_any_column_types_means_the_same_as_feedback_as_in_a_file(server):
    def row(n):
        return {
            "price": f"{n}.234,5",
            "share": f"{n}%",
            "born": f"{13 + n % 15}/07/1980",
            "opens": f"{n % 24:02}:15",
            "member": ("yes", "no")[n % 2],
            "colour": ("Red", "Blue", None)[n % 3],
            "y": n % 7 + 0.5,
        }

    def upload(rows):
        return server.upload(pl.DataFrame(rows).write_csv(separator=";"))

    rows = [row(n) for n in range(1, 61)]
    body = {"algorithm": "linear_regression", "target": "y", "online": True}
    model = server.train(upload(rows[:50]), **body)
    tell(server, model["name"], rows[50:])
    eventually(lambda: server.predict(model["name"], rows[:1]).get("feedback") == 10, 60)
    assert server.get(f"/models/{model['name']}/learning").json()["rows"] == 10
    assert retrain(server, model)[2].equals(download(server, upload(rows)["ref"]))
