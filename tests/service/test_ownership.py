"""A key that is limited to a model reaches only what that model owns."""

import httpx
import pytest

from tests.servers import PATIENCE, fitserve, unique
from tests.service.shop import open_shop

SECRET = "zq-secret"
FIT = {"target": "y", "algorithm": "logistic_regression"}


def table(word=SECRET, rows=60):
    lines = (
        f"{n % 7 + n / 100},{word}-{n % 3},{'yes' if n % 7 > 3 else 'no'}\n" for n in range(rows)
    )
    return "x,kind,y\n" + "".join(lines)


@pytest.fixture
def churn():
    """A model name of this test's own."""
    return unique("churn").replace("-", "")


@pytest.fixture
def limited(keyed, key_with, churn):
    """A client whose key has every scope, but only for the model `churn`."""
    headers = key_with("admin", models=[churn])
    with httpx.Client(base_url=keyed.url, headers=headers, timeout=PATIENCE + 30) as client:
        yield client


def upload(client, name, word="plain"):
    return client.post("/datasets", params={"name": name}, content=table(word))


def run(client, path, **body):
    return client.post(path, params={"wait": PATIENCE}, json=body)


def reach(client, name):
    """The statuses of reading, overwriting and deleting a dataset."""
    answers = [
        client.get(f"/datasets/{name}/download"),
        client.get(f"/datasets/{name}/page"),
        upload(client, name),
        client.delete(f"/datasets/{name}?all=true"),
    ]
    return [answer.status_code for answer in answers]


def listed(client):
    return {dataset["name"] for dataset in client.get("/datasets").json()["items"]}


def send_feedback(client, model):
    rows = [{"x": 9.5, "kind": "other", "y": "yes"}]
    assert client.post("/feedback", json={"model": model, "rows": rows}).is_success


def test_a_key_works_with_what_it_uploads_and_with_its_models_own_datasets(keyed, limited, churn):
    keyed.upload(table("plain"), churn)
    assert limited.get(f"/datasets/{churn}-new").status_code == 404
    assert upload(limited, f"{churn}-new").status_code == 201
    keyed.train(keyed.upload(table("plain"), f"{churn}-2026"), name=churn, **FIT)
    send_feedback(limited, churn)
    assert run(limited, "/train", dataset=churn, **FIT).json()["status"] == "succeeded"
    batch = run(limited, "/predict/batch", model=churn, dataset=f"{churn}-new").json()
    assert limited.get(f"/datasets/{batch['result']['dataset']}/rows").status_code == 200
    endings = ("", "-new", "-2026", "-feedback", "-new-predictions")
    assert listed(limited) == {churn + ending for ending in endings}
    assert len(limited.get("/jobs").json()["items"]) == 3
    assert limited.get(f"/models/{churn}").json() == keyed.get(f"/models/{churn}").json()
    assert reach(limited, f"{churn}-new") == [200, 200, 201, 204]


def test_a_retraining_with_feedback_does_not_open_its_dataset(keyed, limited, churn):
    customers = keyed.upload(table())["name"]
    for dataset in (customers, f"{churn}-feedback"):  # The second is a copy of the copy.
        if dataset == customers:
            keyed.train(customers, name=churn, **FIT)
        send_feedback(limited, churn)
        keyed.train(dataset, name=churn, **FIT)
        assert reach(limited, f"{churn}-feedback") == [403] * 4
    assert run(limited, "/train", dataset=f"{churn}-feedback", name=churn, **FIT).status_code == 403
    assert keyed.delete(f"/datasets/{customers}?all=true").status_code == 204
    assert listed(limited) == set()


def test_a_key_cannot_touch_the_datasets_of_a_model_with_a_longer_name(keyed, limited, churn):
    other = f"{churn}-eu"
    assert upload(limited, f"{other}-early").status_code == 201
    for name in (other, f"{other}-raw", f"{other}-early"):
        keyed.upload(table(), name)
    assert reach(limited, other) == [403] * 4, "even before the model exists"
    keyed.train(other, **FIT)
    for name in (other, f"{other}-raw", f"{other}-early"):
        assert reach(limited, name) == [403] * 4
    assert upload(limited, f"{other}-new").status_code == 403
    assert upload(limited, churn).status_code == 201
    run(limited, "/train", dataset=churn, **FIT)
    for name in (other, f"{other}-answers"):
        batch = run(limited, "/predict/batch", model=churn, dataset=churn, name=name)
        assert batch.status_code == 403
    assert listed(limited) == {churn}


def test_a_training_does_not_add_its_feedback_to_someone_elses_dataset(keyed, limited, churn):
    upload(limited, churn)
    keyed.upload(table(), f"{churn}-feedback")
    assert run(limited, "/train", dataset=churn, **FIT).status_code == 200
    send_feedback(limited, churn)
    assert run(limited, "/train", dataset=churn, **FIT).status_code == 403


def test_a_job_and_its_answers_are_seen_only_by_who_may_read_its_input(keyed, limited, churn):
    upload(limited, churn)
    own = run(limited, "/train", dataset=churn, **FIT).json()
    assert upload(limited, f"{churn}-out").status_code == 201
    payroll = keyed.upload(table())["name"]
    job = keyed.job("/predict/batch", model=churn, dataset=payroll, name=f"{churn}-out")
    assert SECRET in str(job["result"]["warnings"])
    path = f"/jobs/{job['id']}"
    answers = [limited.get(path), limited.get(f"{path}/events"), limited.post(f"{path}/cancel")]
    assert [answer.status_code for answer in answers] == [403] * 3
    page = limited.get("/jobs?limit=1").json()
    assert ([one["id"] for one in page["items"]], page["next"]) == ([own["id"]], None)
    assert job["id"] not in limited.get("/overview").text
    assert reach(limited, f"{churn}-out") == [403] * 4


def test_another_models_answers_for_a_keys_dataset_stay_closed(keyed, limited, churn):
    upload(limited, churn)
    other = keyed.train_on(table(), **FIT)
    job = keyed.job("/predict/batch", model=other["ref"], dataset=churn)
    assert limited.get(f"/datasets/{job['result']['dataset']}").status_code == 403


def test_nothing_about_a_model_quotes_a_dataset_that_the_key_may_not_read(keyed, limited, churn):
    customers = keyed.upload(table())["name"]
    card = keyed.train(customers, name=churn, **FIT)
    assert keyed.job("/diagnose", model=churn)["status"] == "succeeded"
    paths = [f"/models/{churn}{ending}" for ending in ("", ":1", "/versions", "/report")]
    assert all(SECRET in keyed.get(path).text for path in paths)
    answers = [
        *map(limited.get, [*paths, "/models", "/overview", "/jobs", f"/v2/models/{churn}"]),
        limited.put(f"/models/{churn}/aliases/staging", json={"version": 1}),
    ]
    assert [answer.url for answer in answers if SECRET in answer.text or answer.is_error] == []
    seen = answers[0].json()
    assert (seen["metrics"], seen["inputs"]) == (card["metrics"], card["inputs"])
    assert limited.post("/predict", json=seen["example"]).status_code == 200
    assert run(limited, "/diagnose", model=churn).status_code == 403
    upload(limited, f"{churn}-pool")
    for strategy, status in (("margin", 200), ("committee", 403)):
        query = {"dataset": f"{churn}-pool", "strategy": strategy}
        assert limited.post(f"/models/{churn}/query-labels", json=query).status_code == status


def test_the_users_of_a_closed_dataset_cannot_be_listed_as_recommendations(keyed, limited, churn):
    open_shop(keyed, name=churn)
    assert limited.post("/recommend", json={"model": churn, "user": 1}).status_code == 200
    assert run(limited, "/recommend/batch", model=churn).status_code == 403
    made = keyed.job("/recommend/batch", model=churn)["result"]["dataset"]
    assert limited.get(f"/datasets/{made}").status_code == 403


def test_a_grant_opens_a_dataset_with_what_is_made_from_it_until_withdrawn(keyed, limited, churn):
    customers = keyed.upload(table())["name"]
    keyed.train(customers, name=churn, **FIT)
    path = f"/datasets/{customers}/owners/{churn}"
    assert limited.put(path).status_code == 403
    assert keyed.put(path).status_code == 204
    assert SECRET in limited.get(f"/models/{churn}").text
    assert run(limited, "/predict/batch", model=churn, dataset=customers).status_code == 200
    assert listed(limited) == {customers, f"{customers}-predictions"}
    assert keyed.delete(path).status_code == 204
    assert listed(limited) == set()
    assert limited.get("/jobs").json()["items"] == []


def test_a_grant_does_not_cover_cells_that_a_later_job_copies_in(keyed, limited, churn):
    keyed.train(keyed.upload(table("plain"), churn), **FIT)
    answers = keyed.job("/predict/batch", model=churn, dataset=churn, name=(name := unique()))
    keyed.put(f"/datasets/{name}/owners/{churn}")
    assert limited.get(f"/datasets/{answers['result']['dataset']}").status_code == 200
    payroll = keyed.upload(table())["name"]
    keyed.job("/predict/batch", model=churn, dataset=payroll, name=name, keep=["kind"])
    assert limited.get(f"/datasets/{name}/rows").status_code == 403


def test_commands_grant_and_withdraw_and_no_later_job_undoes_that(keyed, limited, churn):
    def command(*arguments):
        place = {key: keyed.settings[key] for key in ("home", "database_url")}
        return fitserve("keys", *arguments, "--model", churn, **place).stdout

    name = keyed.upload(table(), f"{churn}-2026")["name"]
    command("grant", name)
    assert command("datasets").split() == [name]
    command("withdraw", name)
    keyed.train(name, name=churn, **FIT)
    assert listed(limited) == set()


def test_an_evaluation_of_several_models_is_seen_only_by_who_may_use_them_all(
    keyed, limited, churn
):
    keyed.train(keyed.upload(table("plain"), churn), **FIT)
    other = keyed.train_on(table("plain"), **FIT)["name"]
    job = keyed.job("/evaluate", models=[churn, other], dataset=churn)
    assert limited.get(f"/jobs/{job['id']}").status_code == 403
    assert run(limited, "/evaluate", models=[churn, other], dataset=churn).status_code == 403


@pytest.mark.parametrize("word", ["plain", "1"], ids=["other categories", "another type"])
def test_comparing_with_the_live_version_quotes_none_of_its_rows(keyed, limited, churn, word):
    keyed.train(keyed.upload(table(rows=400)), name=churn, **FIT)
    own = table(word, rows=300).replace("1-", "1.")
    assert limited.post(f"/datasets?name={churn}", content=own).status_code == 201
    assert limited.post(f"/models/{churn}/retrain").status_code == 403
    job = run(limited, "/train", dataset=churn, **FIT)
    assert job.json()["status"] == "succeeded"
    assert SECRET not in job.text + limited.get(f"/models/{churn}/versions").text
