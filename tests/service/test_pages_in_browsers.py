"""The pages, as a person uses them in Chromium and in Firefox."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import date
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from tests import frames
from tests.nginx import nginx
from tests.servers import free_port, unique
from tests.service.browsers import chromium, firefox, visit
from tests.service.every_task import TASKS, train_for
from tests.service.keys import ADMIN_KEY
from tests.service.marked_up import BASIC, ID, PLAN, TARGET, YES, marked_up

pytestmark = pytest.mark.slow

PHONE = {"width": 375, "height": 700}
TREE = {"algorithm": "decision_tree", "target": "churned"}
OVERFLOW = """selector => Math.max(
    ...[...document.querySelectorAll(selector)].map(box => box.scrollWidth - box.clientWidth))"""
LOSE_NEXT_ANSWER = """() => {
    const real = fetch;
    window.fetch = async (...request) => {
        window.fetch = real;
        await real(...request);
        throw new TypeError("The connection broke.");
    };
}"""


@pytest.fixture(scope="module", params=[chromium, firefox], ids=["chromium", "firefox"])
def browser(request):
    with request.param() as started:
        yield started


@pytest.fixture
def page(browser, server):
    with visit(browser, server) as (tab, _):
        yield tab


@pytest.fixture(scope="module")
def models_of_every_task(server):
    return {task: train_for(server, task) for task in TASKS}


def test_a_newcomer_goes_from_a_file_to_a_prediction(page, server, tmp_path):
    name = unique("a-very-long-name" * 5)
    marked_up().write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "empty.csv").touch()
    page.goto("/")
    upload(page, tmp_path / "empty.csv")
    expect(page.get_by_role("alert")).to_contain_text("empty")
    upload(page, tmp_path / f"{name}.csv")
    expect(page.locator("main h1")).to_have_text(f"{name}:1")
    enter(page, target=TARGET, algorithm="decision_tree")
    press(page, "Train", then=f"{name}:1 live")
    expect(page.locator("main .warnings")).to_contain_text(f"named in features: '{ID}'")

    enter(page, months="soon")
    press(page, "Predict")
    expect(page.get_by_role("alert")).to_contain_text("months")
    enter(page, **{PLAN: BASIC, "months": "2", "__proto__": ""})
    answer = predict(page)
    assert answer == server.predict(name, [{PLAN: BASIC, "months": 2, "__proto__": None}])
    expect(page.locator(".prediction")).to_have_text(YES)
    expect(page.locator("output")).to_contain_text(f"{max(answer['probabilities'][0]):.1%}")
    assert run_curl(page) == answer
    enter(page, months="3")
    expect(page.locator("output")).to_be_empty()

    press(page, "Diagnose")
    expect(page.get_by_role("heading", name="Learning curve")).to_be_visible()
    page.set_viewport_size(PHONE)
    report = f"/models/{name}/report"
    for path in (report, f"{report}/versions", f"{report}/monitor", f"/datasets/{name}/page", "/"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(TARGET)
        assert page.locator("marquee, main img, main script").count() == 0
        assert page.evaluate(OVERFLOW, "html, .scroll:has(.stacked)") == 0, path


def test_a_typed_number_is_read_as_in_the_training_file(page, server):
    rows = [
        f"{thousands}.{rest};{rest % 7 + 1},5;{'rich' if thousands > 4 else 'poor'}"
        for thousands in range(1, 10)
        for rest in range(115, 999, 100)
    ]
    table = "\n".join(["income;rate;group", *rows])
    model = server.train_on(table, target="group", algorithm="logistic_regression")
    page.goto(f"/models/{model['ref']}/report")
    assert predict(page) == server.predict(model, model["example"]["rows"])
    enter(page, income="7.115", rate="2,125")
    answer = predict(page)
    assert answer == server.predict(model, [{"income": 7115, "rate": 2.125}]) == run_curl(page)
    assert answer["predictions"] == ["rich"]


def test_every_task_can_be_tried(page, server, models_of_every_task):
    for task, model in models_of_every_task.items():
        page.goto(f"/models/{model['ref']}/report")
        press(page, "Predict")
        expect(output := page.locator("output:visible")).to_contain_text(re.compile(r"\w"))
        assert not re.search(r"undefined|NaN|object|[{}]", output.inner_text()), task
    page.goto(f"/models/{models_of_every_task['regression']['ref']}/report")
    enter(page, interval="0.9", explain="true")
    answer = predict(page)
    low, high = (round(answer[end][0], 2) for end in ("lower", "upper"))
    expect(page.locator("output")).to_contain_text(f"interval {low:.10g} to {high:.10g}")
    expect(page.locator("output").get_by_role("cell", name="district")).to_be_visible()


def test_the_form_sends_what_was_entered_and_is_filled_from_an_earlier_version(page, server):
    name = server.upload(frames.customers(200))["name"]
    page.goto(f"/datasets/{name}/page")
    enter(page, algorithm="gradient_boosting", weight="fee", positive="no", metric="roc_auc")
    dotted = {"monotone.months": "1", "split.test": "0.1", "params.learning_rate": "0.3"}
    enter(page, **dotted, **{"threshold.recall": "0.9"}, ignore=["spend"])
    press(page, "Train", then=f"{name}:1 live")
    sent = {
        "dataset": f"{name}:1",
        "target": "churned",
        "algorithm": "gradient_boosting",
        "params": {"learning_rate": 0.3},
        "ignore": ["spend"],
        "weight": "fee",
        "monotone": {"months": 1},
        "metric": "roc_auc",
        "positive": "no",
        "threshold": {"recall": 0.9},
        "split": {"test": 0.1},
    }
    assert server.get(f"/models/{name}:1").json()["submitted"] == sent
    page.get_by_role("link", name="train again").click()
    press(page, "Train", then=f"{name}:2")
    assert server.get(f"/models/{name}:2").json()["submitted"] == sent | {"name": name}

    for task, change in (("anomaly", {"task": "anomaly"}), ("clustering", {"algorithm": "kmeans"})):
        page.goto(f"/datasets/{name}/page")
        enter(page, **change)
        enter(page, algorithm=change.get("algorithm", "gaussian_anomaly"))
        press(page, "Train", then=f"{name}-{task}:1")
        assert server.get(f"/models/{name}-{task}").json()["target"] is None


def test_a_recommender_is_trained_on_columns_of_any_name(page, server):
    rng = np.random.default_rng(0)
    viewers, titles, stars = (rng.integers(1, top, 400) for top in (30, 40, 6))
    table = {"Viewer": viewers, "Title": [f"film {one}" for one in titles], "Stars": stars}
    name = server.upload(table)["name"]
    films = server.upload({"Title": [f"film {one}" for one in range(40)], "odd": ["n", "y"] * 20})
    page.goto(f"/datasets/{name}/page")
    enter(page, task="recommendation", algorithm="collaborative_filtering", items=films["name"])
    press(page, "Train")
    expect(page.get_by_label("columns.user")).to_be_focused()
    enter(page, **{"columns.user": "Viewer", "columns.item": "Title"})
    press(page, "Train", then=f"{name}:1 live")
    enter(page, n="3", where='{"odd": "y"}')
    press(page, "Recommend")
    expect(page.locator("output td:first-child")).to_have_text([re.compile(r"[13579]$")] * 3)


def test_a_forecast_is_trained_and_tried(page, server):
    days = pl.date_range(date(2024, 1, 1), date(2024, 3, 31), eager=True)
    shops = [pl.DataFrame({"day": days, "shop": shop, "units": days.dt.weekday()}) for shop in "ab"]
    name = server.upload(pl.concat(shops))["name"]
    page.goto(f"/datasets/{name}/page")
    enter(page, task="forecast", horizon="7", algorithm="seasonal_naive")
    press(page, "Train", then=f"{name}:1 live")
    enter(page, shop="b", horizon="2")
    press(page, "Forecast")
    rows = [re.compile(rf"^b2024-04-0{day}{day}") for day in (1, 2)]
    expect(page.locator("output tbody tr")).to_have_text(rows)
    newer = [{"day": "2024-04-01", "shop": "b", "units": 1}]
    server.checked(server.post("/feedback", json={"model": name, "rows": newer}), 200)
    press(page, "Forecast")
    expect(page.locator("output tbody tr").first).to_contain_text("2024-04-02")


def test_a_leak_is_left_out_and_the_version_that_is_held_back_is_promoted(page, server):
    table = frames.churn(300).with_columns(refund=pl.col("churned") == "yes")
    name = server.train_on(table, **TREE)["name"]
    page.goto(f"/models/{name}/report")
    curl = page.locator(".curl")
    expect(curl).to_contain_text(f'"model":"{name}"')
    press(page, "Train again without refund", then=f"{name}:2")
    reason = server.get(f"/models/{name}:2").json()["promotion"]
    expect(page.locator(".notice > p")).to_contain_text(f"It was held back. {reason}")
    expect(page.locator(".notice > p")).to_contain_text("figures rest on refund")
    expect(curl).to_contain_text(f'"model":"{name}:2"')

    page.get_by_role("link", name="Versions").click()
    expect(page.get_by_role("row", name="inputs that only it has")).to_contain_text("refund")
    expect(page.get_by_role("heading", name="rows that the live version")).to_be_visible()
    page.locator("header").get_by_role("button", name="Promote").click()
    expect(page.get_by_role("dialog")).to_contain_text(reason)
    page.get_by_role("dialog").get_by_label("Reason").fill("No <b>leak</b>")
    press(page, "Confirm", then=f"{name}:2 live")
    expect(page.get_by_role("cell", name="No <b>leak</b>")).to_be_visible()

    page.goto("/")
    expect(page.locator("[data-live=models]")).to_contain_text(f"{name}:2")
    server.put(f"/models/{name}/aliases/live", json={"version": 1})
    expect(page.locator("[data-live=models]")).to_contain_text(f"{name}:1")


def test_a_file_is_scored_and_its_answers_are_downloaded(page, server, tmp_path):
    model, new = server.train_on(frames.churn(200), **TREE), frames.churn(30, seed=1)
    new.write_csv(file := tmp_path / f"{model['name']}.csv")
    page.goto(f"/models/{model['ref']}/report")
    upload(page, file)
    press(page, "Score", then="succeeded")
    answers = pl.read_csv(download(page, "Download CSV"))
    assert answers["customer_id"].equals(new["customer_id"])
    assert answers["prediction"].to_list() == server.predict(model, new.to_dicts())["predictions"]
    assert server.get(f"/datasets/{model['name']}").json()["version"] == 1

    page.goto(f"/datasets/{model['name']}-to-score/page?model={model['ref']}")
    page.get_by_text("Measure models").click()
    press(page, "Measure", then="evaluate")
    accuracy = (answers["prediction"] == new["churned"]).mean()
    expect(page.get_by_role("row", name=re.compile("^accuracy"))).to_contain_text(f"{accuracy:.4g}")


def test_guesses_about_a_file_are_corrected(page, server, tmp_path):
    name = unique()
    (file := tmp_path / f"{name}.csv").write_text("day,area,x\n01/02/2024,12,7\n03/04/2024,14,8\n")
    page.goto("/")
    upload(page, file)
    expect(page.get_by_label("day_first")).to_be_focused()
    enter(page, day_first="true", missing="8")
    press(page, "Upload", then=f"{name}:1")
    expect(page.get_by_label("day_first")).to_have_value("true")
    enter(page, **{"Type of area": "category"}, missing="")
    press(page, "Upload as a new version", then=f"{name}:2")
    rows = server.get(f"/datasets/{name}/rows").json()["items"]
    assert rows[1] == {"day": "2024-04-03", "area": "14", "x": 8}


def test_a_model_is_run_from_its_pages(page, server):
    name = server.train_on(frames.churn(200), **TREE)["name"]
    path = f"/models/{name}"
    server.upload(frames.churn(300), name)
    for version in (2, 3):
        page.goto(f"{path}:1/report/versions")
        press(page, "Retrain", then=f"{name}:{version}")
    assert server.get(f"{path}:3").json()["dataset"] == f"{name}:2"

    page.get_by_role("link", name="Versions").click()
    enter(page, version="3", **{"canary.version": "2", "canary.share": "0.25"})
    press(page, "Set the alias")
    expect(page.get_by_text("25% of live")).to_be_visible()
    enter(page, cron="0 3 1 1 *", timezone="Europe/Paris")
    press(page, "Save the schedule")
    expect(page.get_by_text("It is retrained at 0 3 1 1 * (Europe/Paris)")).to_be_visible()
    press(page, "End the schedule")
    expect(page.get_by_text("Retrain on a schedule")).to_be_visible()
    exported = download(page, f"Export {name}:3")
    press(page, "Prune")
    page.get_by_label("versions to keep").fill("1")
    press(page, "Confirm")
    expect(page.locator("[data-live=versions] tbody th")).to_have_text([f"{name}:3", f"{name}:2"])

    server.predict(f"{name}:3", [{"plan": "pro", "months": 500, "fee": 20}] * 200)
    page.get_by_role("link", name="Monitor").click()
    expect(page.get_by_role("row", name="months")).to_contain_text("drifted")

    page.goto("/")
    page.get_by_text("Import a model").click()
    form = page.locator("form", has=page.get_by_label("Model file"))
    form.get_by_label("Model file").set_input_files(exported)
    enter(form, name=(copy := unique()))
    press(page, "Import model", then=f"{copy}:1 live")
    assert predict(page)["model"] == f"{copy}:1"
    page.get_by_role("link", name="Versions").click()
    press(page, "Delete")
    press(page, "Confirm", then="A table goes in")
    assert server.get(f"/models/{copy}").status_code == 404


def test_trying_again_after_a_lost_answer_trains_once(page, server):
    name = server.upload(frames.churn(100))["name"]
    page.goto(f"/datasets/{name}/page")
    enter(page, algorithm="decision_tree")
    page.evaluate(LOSE_NEXT_ANSWER)
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    press(page, "Train", then=f"{name}:1 live")
    assert len(server.get(f"/models/{name}/versions").json()["items"]) == 1


def test_behind_a_prefix_a_slow_key_follows_a_job_through_a_restart_and_a_reload(
    browser, store, start_server, tmp_path
):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE owners (x INTEGER, owner INTEGER)")
        shop.executemany("INSERT INTO owners VALUES (?, ?)", [(1, 2**62 + 1), (9, 7)] * 40)
    sources = json.dumps({"shop": f"sqlite:///{tmp_path}/shop.db"})
    settings = {"api_key": ADMIN_KEY, "root_path": "/ml", "port": free_port(), "sources": sources}
    slow_key = store.keys.create("slow", ["write", "predict"], [], 1)
    server = start_server(workers=0, **settings)
    server.upload(frames.churn(100), "churn")
    with (
        nginx(tmp_path, f"location /ml/ {{ proxy_pass {server.url}/; }}") as url,
        visit(browser, SimpleNamespace(url=f"{url}/ml"), "4|502|503") as (page, requested),
    ):
        page.goto(f"{url}/ml/datasets/churn/page")
        enter_key(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("unknown, or has been revoked")
        enter_key(page, slow_key)
        enter(page, algorithm="decision_tree")
        press(page, "Train")
        press(page, "Cancel")
        expect(page.get_by_role("alert")).to_contain_text("cancelled")
        press(page, "Train")
        expect(page.get_by_text("waiting for a worker")).to_be_visible()
        page.reload()
        expect(page.locator("main h1")).to_have_text("train churn queued")
        page.goto(f"{url}/ml/datasets/churn/page")
        enter(page, algorithm="decision_tree")
        press(page, "Train")
        expect(page.get_by_text("waiting for a worker")).to_be_visible()
        server.stop()
        expect(page.get_by_text("Trying again")).to_be_visible()
        server = start_server(**settings)
        expect(page.locator("main h1")).to_contain_text("churn:2")
        assert len(server.get("/jobs").json()["items"]) == 3

        page.goto(f"{url}/ml/models/absent/report")
        page.get_by_role("link", name="See all models").click()
        expect(page.get_by_role("heading", name="Datasets")).to_be_visible()
        press(page, "Forget key")
        enter_key(page, ADMIN_KEY)
        page.get_by_text("Import a table").click()
        form = page.locator("form", has=page.get_by_label("query"))
        enter(form, source="shop", name="owners", query="SELECT * FROM owners")
        press(page, "Import table", then="owners:1")
        enter(page, target="owner", algorithm="decision_tree")
        press(page, "Train", then="owners:1 live")
        enter(page, x="1")
        answer = predict(page)
        assert answer["predictions"] == [2**62 + 1]
        assert run_curl(page, FITSERVE_API_KEY=ADMIN_KEY) == answer
        assert ADMIN_KEY not in page.content()
        assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        assert [address for address in requested if ADMIN_KEY in address] == []


def test_jobs_appear_by_themselves_and_a_running_one_stays_listed(browser, store, start_server):
    server = start_server(workers=0)
    with visit(browser, server) as (page, _):
        page.goto("/")
        press(page, "Load sample data")
        expect(page.get_by_role("link", name="sample-churn:1")).to_be_visible()
        for _ in range(10):
            server.post("/train", json={"dataset": "sample-churn", **TREE})
        store.leases.claim()
        statuses = page.locator("[data-live=jobs] .tag")
        expect(statuses).to_have_text(["running", *["queued"] * 9])
        page.get_by_role("button", name="Cancel").nth(1).click()
        expect(statuses).to_have_text(["running", "cancelled", *["queued"] * 8])


def enter(within, /, **values):
    """Unfold each labelled control, and give it a value."""
    for label, value in values.items():
        control = within.get_by_label(label, exact=True).first
        expect(control).to_be_enabled()
        for title in control.locator("xpath=ancestor::details[not(@open)]/summary").all():
            title.click()
        if isinstance(value, list):
            for choice in value:
                control.get_by_label(choice).check()
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(value)
        expect(within.locator("fieldset[disabled]")).to_have_count(0)


def press(page, button, then=None):
    """Press a button, and wait for a page with this heading, or for the form's complaint."""
    page.get_by_role("button", name=button, exact=True).click()
    if then:
        heading, complaint = page.locator("main h1", has_text=then), page.get_by_role("alert")
        expect(heading.or_(complaint)).to_be_visible()
        assert complaint.all_inner_texts() == []


def upload(page, path):
    page.get_by_label("File", exact=True).set_input_files(path)
    press(page, "Upload")


def download(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value.path()


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    press(page, "Continue")


def predict(page):
    press(page, "Predict")
    expect(page.locator("output")).to_be_visible()
    return json.loads(page.locator(".answer").text_content())


def run_curl(page, **variables):
    """The answer to the page's curl line, as a shell reads it."""
    line, path = page.locator(".curl").inner_text(), {"PATH": os.environ["PATH"]}
    run = subprocess.run(["sh", "-c", line], env=path | variables, capture_output=True, check=True)
    return json.loads(run.stdout)
