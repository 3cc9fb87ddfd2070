"""Canaries, shadows, the history of aliases, and pruning."""

import pytest

from service.serving.resolution import goes_to_canary
from service.store.aliases import Canary
from tests.servers import eventually, unique
from tests.service import shop
from tests.service.lines import endless_training, line, slope_of, train_line

ROW = [{"x": 1}]


@pytest.fixture
def name(server):
    """A model whose version n has the slope n, and whose first version is live."""
    train_line(server, 1, name := unique())
    for slope in (2, 3):
        train_line(server, slope, name, promote=False)
    return name


def point(server, name, alias="live", status=200, **body):
    return server.checked(server.put(f"/models/{name}/aliases/{alias}", json=body), status)


def history(server, name, **query):
    return server.checked(server.get(f"/models/{name}/history", params=query), 200)


def test_a_canarys_keys_are_its_share_and_stay_with_it_as_the_share_grows():
    def chosen(version, share):
        return {key for key in range(20_000) if goes_to_canary("m", Canary(version, share), key)}

    tenth = chosen(2, 0.1)
    assert len(tenth) == pytest.approx(2000, abs=170)  # Four standard deviations.
    assert tenth < chosen(2, 0.5) < chosen(2, 1) == set(range(20_000))
    assert len(tenth & chosen(3, 0.1)) == pytest.approx(200, abs=60)
    for key in range(100):
        assert (
            len({goes_to_canary("m", Canary(2, 0.5), k) for k in (key, str(key), key * 1.0)}) == 1
        )


def test_a_canary_answers_some_whole_requests_and_jobs_use_the_main_version(server, name):
    point(server, name, version=1, canary={"version": 2, "share": 0.5})
    answers = [server.predict(name, ROW * 2) for _ in range(40)]
    slopes = {(answer["model"], *(round(y) for y in answer["predictions"])) for answer in answers}
    assert slopes == {(f"{name}:1", 1, 1), (f"{name}:2", 2, 2)}
    for version in "12":
        asked = sum(answer["model"] == f"{name}:{version}" for answer in answers)
        assert server.metric("fitserve_requests_total", model=name, version=version) == asked
        assert server.metric("fitserve_rows_total", model=name, version=version) == 2 * asked

    point(server, name, version=1, canary={"version": 2, "share": 1})
    assert (slope_of(server, name), slope_of(server, f"{name}:1")) == (2, 1)
    tensor = {"name": "x", "shape": [1], "datatype": "FP64", "data": [1]}
    inferred = server.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()
    assert inferred["model_version"] == "2"
    assert server.job("/predict/batch", model=name, dataset=name)["result"]["model"] == f"{name}:1"
    point(server, name, version=1)
    assert slope_of(server, name) == 1


def test_a_requests_first_id_decides_its_version(server, name):
    point(server, name, version=1, canary={"version": 2, "share": 0.5})
    alone = [server.predict(name, ROW, ids=[id])["model"] for id in range(30)]
    assert set(alone) == {f"{name}:1", f"{name}:2"}
    assert alone == [server.predict(name, ROW * 2, ids=[id, "x"])["model"] for id in range(30)]


def test_a_shadow_is_asked_too_and_its_failures_reach_no_caller(server, name):
    wider = {"x": list(range(40)), "z": [n % 7 for n in range(40)]}
    wider["y"] = [x + z for x, z in zip(wider["x"], wider["z"], strict=True)]
    server.train_on(wider, name=name, algorithm="linear_regression", target="y", promote=False)
    point(server, name, version=1, shadow=4)

    def shadowed(outcome):
        return server.metric("fitserve_shadow_requests_total", model=name, outcome=outcome)

    assert slope_of(server, name) == 1  # The shadow lacks its input z.
    assert server.predict(name, [{"x": 1, "z": 1}] * 3000, explain=True)["model"] == f"{name}:1"
    assert server.post("/predict", json={"model": name, "rows": [{}]}).status_code == 422
    eventually(lambda: (shadowed("failed"), shadowed("answered")) == (1, 1))
    assert server.metric("fitserve_rows_total", model=name, version="4") == 0

    huge = [{"x": 1, "z": 1, "note": "n" * 9 * 2**20}]
    assert server.predict(name, huge)["model"] == f"{name}:1"
    eventually(lambda: shadowed("dropped") == 1)


def test_a_user_keeps_one_version_of_a_recommender_and_a_canary_has_the_feedback(server):
    name = shop.open_shop(server)["name"]
    for _ in range(2):
        server.job(f"/models/{name}/retrain", promote=False)
    point(server, name, version=1, canary={"version": 2, "share": 0.5}, shadow=3)
    versions = {user: shop.ask(server, name, user=user)["model"] for user in range(30)}
    assert set(versions.values()) == {f"{name}:1", f"{name}:2"}
    assert versions == {user: shop.ask(server, name, user=str(user))["model"] for user in range(30)}

    user = next(user for user, ref in versions.items() if ref == f"{name}:2")
    best = shop.items_of(shop.ask(server, name, user=user))[0]
    rows = [{"user_id": user, "item_id": best, "rating": 5}]
    server.checked(server.post("/feedback", json={"model": name, "rows": rows}), 200)
    assert best not in shop.items_of(shop.ask(server, name, user=user))
    labels = {"model": name, "version": "3", "outcome": "answered"}
    eventually(lambda: server.metric("fitserve_shadow_requests_total", **labels) == 62)


def test_a_canary_that_learns_online_learns(server):
    name = train_line(server, 1)["name"]
    train_line(server, 1, name, online=True, promote=False)
    point(server, name, version=1, canary={"version": 2, "share": 1})
    server.checked(server.post("/feedback", json={"model": name, "rows": [{"x": 1, "y": 9}]}), 200)
    eventually(lambda: server.predict(name, ROW).get("feedback") == 1)


def test_a_target_that_cannot_work_is_refused_and_changes_nothing(server, name):
    for body, status in [
        ({"canary": {"version": 1, "share": 0.1}}, 422),
        ({"canary": {"version": 2, "share": 0.1}, "shadow": 2}, 422),
        ({"canary": {"version": 2, "share": 10}}, 422),
        ({"canary": {"version": 9, "share": 0.1}}, 404),
        ({"shadow": 9}, 404),
        ({"reason": "\0"}, 422),
    ]:
        point(server, name, status=status, version=1, **body)
    assert len(history(server, name)["items"]) == 1
    assert server.get(f"/models/{unique()}/history").status_code == 404


def test_history_tells_each_change_and_a_training_leaves_a_trial_running(server, name):
    trial = {"version": 1, "canary": {"version": 2, "share": 0.1}, "shadow": 3}
    for _ in range(2):
        point(server, name, **trial, reason="Try it")
    for version in (2, 3):
        assert server.delete(f"/models/{name}:{version}").status_code == 409
    job = server.job(f"/models/{name}/retrain", promote=True)
    (live,) = server.get(f"/models/{name}/aliases").json()["items"]
    assert live == trial | {"alias": "live", "version": 4}
    point(server, name, "staging", version=2)
    server.delete(f"/models/{name}/aliases/staging")

    page = history(server, name, limit=2)
    removed, made = page["items"]
    promoted, tried, first = history(server, name, cursor=page["next"])["items"]
    assert (removed["before"], removed["after"], made["before"]) == (made["after"], None, None)
    assert (promoted["job"], promoted["reason"]) == (job["id"], job["result"]["promotion"])
    assert (promoted["before"], promoted["after"]) == (trial, trial | {"version": 4})
    assert (tried["before"], tried["reason"], tried["job"]) == (first["after"], "Try it", None)

    assert server.delete(f"/models/{name}?all=true").status_code == 204
    train_line(server, 1, name)
    assert len(history(server, name)["items"]) == 1


def test_pruning_spares_the_newest_and_what_aliases_need(server, name):
    for slope in (4, 5):
        train_line(server, slope, name, promote=False)
    point(server, name, version=1, shadow=3)
    expected = {"deleted": [f"{name}:2", f"{name}:4"], "needed": [f"{name}:1", f"{name}:3"]}
    for kind in ("models", "datasets"):
        path = f"/{kind}/{name}/versions"
        assert {server.delete(path + query).status_code for query in ("", "?keep=0")} == {422}
        assert server.delete(f"{path}?keep=1").json() == expected
        assert [one["version"] for one in server.get(path).json()["items"]] == [5, 3, 1]
        assert server.delete(f"/{kind}/{unique()}/versions?keep=1").status_code == 404
    assert slope_of(server, name) == 1


def test_pruning_spares_what_a_job_reads_and_the_rows_that_later_versions_share(server):
    body = endless_training(server)
    job, name = server.post("/train", json=body).json(), body["dataset"]
    try:
        for _ in range(2):
            server.upload(line(2), name, append=True)
        pruned = server.delete(f"/datasets/{name}/versions?keep=1").json()
    finally:
        server.post(f"/jobs/{job['id']}/cancel")
    assert pruned == {"deleted": [f"{name}:2"], "needed": [f"{name}:1"]}
    assert server.delete(f"/datasets/{name}/versions?keep=1").json()["deleted"] == [f"{name}:1"]
    assert server.get(f"/datasets/{name}/download").text.count("\n") == 1 + 20_080


def test_keys_reach_only_their_own_models_and_are_named_in_the_history(keyed, key_with):
    name = train_line(keyed, 1)["name"]
    writer, stranger = key_with("write", models=[name]), key_with("admin", models=["other"])
    for method, path, body, statuses in [
        ("PUT", f"/models/{name}/aliases/staging", {"version": 1}, (200, 403)),
        ("GET", f"/models/{name}/aliases", None, (200, 403)),
        ("GET", f"/models/{name}/history", None, (200, 403)),
        ("PUT", f"/models/{name}/schedule", {"cron": "0 3 1 1 *"}, (200, 403)),
        ("GET", f"/models/{name}/schedule", None, (200, 403)),
        ("DELETE", f"/models/{name}/schedule", None, (204, 403)),
        ("DELETE", f"/models/{name}/versions?keep=1", None, (403, 403)),
        ("DELETE", f"/datasets/{name}/versions?keep=1", None, (403, 403)),
    ]:
        answers = (
            keyed.request(method, path, json=body, headers=key) for key in (writer, stranger)
        )
        assert tuple(answer.status_code for answer in answers) == statuses, path
    point(keyed, name, "other", version=1)
    by_admin, by_writer, _ = (change["key"] for change in history(keyed, name)["items"])
    assert (by_admin, by_writer[:2]) == ("FITSERVE_API_KEY", "t-")
