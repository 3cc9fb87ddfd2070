"""The pages, as the server sends them and as a person uses them in Chromium."""

import html
import json
import os
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from service.api.pages.charts import Chart, Series
from tests import frames
from tests.servers import eventually, unique
from tests.service.browsers import chromium, visit

KEY = "a-key-for-the-pages"
BROWSER = {"accept": "text/html"}
PLAN, TARGET = "<img src=x onerror=alert(1)>", 'left"></select><marquee>'
BASIC, YES = "it's $(echo b) `echo a` \\ <marquee>", "</script><marquee>yes"
PHONE = {"width": 375, "height": 700}


def marked_up():
    table = frames.churn(300).with_columns(
        pl.col("plan").replace("basic", BASIC), pl.col("churned").replace("yes", YES)
    )
    return table.rename({"plan": PLAN, "churned": TARGET, "fee": "__proto__"})


def report(server, model):
    response = server.get(f"/models/{model['ref']}/report")
    assert response.status_code == 200, server.log[-3000:]
    return response.text


def titles(page):
    return {html.unescape(title) for title in re.findall("<figcaption><h3>(.*?)</h3>", page)}


def numbers_of(pattern, page):
    return [float(text.replace(",", "")) for text in re.findall(pattern, page)]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def customers(server):
    return server.upload(frames.customers(300))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            {"algorithm": "decision_tree", "target": "churned"},
            {"Confusion matrix", "ROC curve", "Precision and recall", "Importances", "Tree"},
        ),
        (
            {"algorithm": "logistic_regression", "target": "plan", "split": None},
            {"Cost curve", "Coefficients: basic", "Coefficients: plus", "Coefficients: pro"},
        ),
        (
            {"algorithm": "linear_regression", "target": "spend"},
            {"Residuals", "Spread of residuals", "Coefficients"},
        ),
        ({"algorithm": "kmeans", "features": ["months", "fee"]}, {"Elbow", "Centres"}),
        ({"algorithm": "pca"}, {"Explained variance"}),
        ({"algorithm": "gaussian_anomaly"}, {"Anomaly scores"}),
    ],
    ids=lambda value: value["algorithm"] if isinstance(value, dict) else "",
)
def test_a_report_has_the_figures_that_suit_its_model(server, customers, body, expected):
    found = titles(report(server, server.train(customers, name=unique(), **body)))
    assert expected <= found <= expected | {"Cost curve"}


def test_a_given_chain_shows_its_transitions(server):
    params = {
        "initial": [0.5, 0.5],
        "transitions": [[0.7, 0.3], [0.125, 0.875]],
        "emissions": [[0.9, 0.1], [0.2, 0.8]],
        "symbols": ["a", "b"],
    }
    page = report(server, server.train(name=unique(), algorithm="hmm", params=params))
    assert numbers_of(r'"shade-\d">(.*?)<', page) == [0.7, 0.3, 0.125, 0.875]
    assert "No rows were held out" in page


def test_a_report_shows_what_was_measured_and_keeps_markup_as_text(server):
    dataset = server.upload(marked_up())
    model = server.train(dataset, algorithm="decision_tree", target=TARGET)
    page, metrics = report(server, model), model["metrics"]
    tile = r"<dt>log_loss</dt>\s*<dd>(.*?)</dd>\s*<dd.*?>baseline (.*?)<"
    shown = list(map(float, re.search(tile, page).groups()))
    assert shown == pytest.approx([metrics[on]["log_loss"] for on in ("test", "baseline")], 1e-3)
    cells = numbers_of(r'"shade-\d">(.*?)<', page)
    assert (cells[0] + cells[3]) / sum(cells) == pytest.approx(metrics["test"]["accuracy"])
    assert ID in model["warnings"][0]
    assert model["warnings"][0] in html.unescape(page)

    others = [server.get(path).text for path in ("/overview", f"/datasets/{dataset['ref']}/page")]
    for text in (page, *others):
        assert TARGET in html.unescape(text)
        assert "<marquee" not in text
        assert "<img src=x" not in text


def test_auto_shows_its_leaderboard_and_a_diagnosis_belongs_to_one_version(server):
    dataset = server.upload(frames.customers(120).select("months", "fee", "spend"))
    first = server.train(dataset, target="spend")
    second = server.train(dataset, target="spend", algorithm="linear_regression")
    diagnosis = server.job("/diagnose", model=second["ref"])["result"]
    raced, diagnosed = report(server, first), report(server, second)
    for entry in first["summary"]["leaderboard"]:
        assert f"<th>{entry['algorithm']}</th>" in raced
    assert "Learning curve" not in titles(raced)
    assert {"Learning curve", "Remedies"} <= titles(diagnosed)
    for remedy in diagnosis["remedies"]:
        assert remedy["advice"] in html.unescape(diagnosed)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1, 1e12, 1e30])
def test_a_chart_draws_values_of_any_size_in_proportion(scale):
    def drawn(values):
        chart = Chart("", "", "x", "y", [Series.counted("cost", values)])
        return ElementTree.fromstring(chart.svg())

    values = np.random.default_rng(0).normal(size=10)
    dots = drawn((values * scale).tolist()).findall(".//{*}circle")
    heights = [-float(dot.get("cy")) for dot in dots]
    assert np.corrcoef(heights, values)[0, 1] == pytest.approx(1)
    assert len(drawn([scale, None, scale]).findall(".//{*}circle")) == 2


def test_a_browser_is_told_in_a_page_what_went_wrong(server):
    missing = server.get("/models/<marquee>/report", headers=BROWSER)
    assert (missing.status_code, missing.headers["content-type"][:9]) == (404, "text/html")
    assert "&lt;marquee&gt;&#39; names nothing" in missing.text
    assert "default-src 'none'" in missing.headers["content-security-policy"]
    assert "names nothing" in server.get("/models/<marquee>/report").json()["detail"]


@pytest.mark.slow
def test_a_newcomer_goes_from_a_file_to_a_prediction(browser, start_server, tmp_path):
    server = start_server()
    marked_up().write_csv(tmp_path / "my churn.csv")
    (tmp_path / "empty.csv").touch()
    with visit(browser, server) as (page, _):
        page.goto("/")
        page.get_by_role("button", name="Load sample data").click()
        expect(page.get_by_role("link", name="sample-churn:1")).to_be_visible()
        upload(page, tmp_path / "empty.csv")
        expect(page.get_by_role("alert")).to_contain_text("empty")
        upload(page, tmp_path / "my churn.csv")
        page.get_by_label("Target to predict").select_option(label=TARGET)
        page.get_by_label("Algorithm").select_option(label="decision_tree")
        page.get_by_role("button", name="Train").click()
        page.wait_for_url("**/models/my-churn:1/report")

        page.get_by_label("months").fill("soon")
        page.get_by_role("button", name="Predict").click()
        expect(page.get_by_role("alert")).to_contain_text("months")
        page.get_by_label(PLAN).fill(BASIC)
        page.get_by_label("months").fill("2")
        page.get_by_label("__proto__").fill("")
        answer = predict(page)
        assert answer == server.predict("my-churn", [{PLAN: BASIC, "months": 2, "__proto__": None}])
        expect(page.locator("output")).to_have_text(YES)
        assert run_curl(page) == answer

        page.get_by_role("button", name="Diagnose").click()
        expect(page.get_by_role("heading", name="Learning curve")).to_be_visible()
        page.set_viewport_size(PHONE)
        for path in ("/models/my-churn/report", "/datasets/my-churn/page", "/"):
            page.goto(path)
            expect(page.locator("main")).to_contain_text(TARGET)
            assert page.locator("marquee, main img, main script").count() == 0
            assert page.locator("html").evaluate("root => root.scrollWidth") == PHONE["width"]


@pytest.mark.slow
def test_with_a_key_the_shell_asks_for_it_and_sends_it_only_in_a_header(
    browser, store, start_server
):
    server = start_server(api_key=KEY)
    long_id = 2**62 + 1
    rows = {"x": [1, 2, 8, 9] * 20, "owner": [long_id, long_id, 7, 7] * 20}
    dataset = server.upload(rows, "owners")
    for promote in (True, False):
        server.train(dataset, target="owner", algorithm="decision_tree", promote=promote)
    for path, status in (("/", 200), ("/overview", 401), ("/models/owners/report", 401)):
        shell = server.get(path, headers=BROWSER | {"authorization": ""})
        assert (shell.status_code, "owners" in shell.text) == (status, False)

    with visit(browser, server) as (page, requested):
        page.goto("/models/owners:1/report")
        enter_key(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("unknown, or has been revoked")
        enter_key(page, KEY)
        page.get_by_label("x integer").fill("1")
        answer = predict(page)
        assert answer["predictions"] == [long_id]
        assert run_curl(page, FITSERVE_API_KEY=KEY) == answer
        assert KEY not in page.content()
        for press, then, live in (("Promote", "Roll back", 2), ("Roll back", "Promote", 1)):
            page.get_by_role("button", name=press).click()
            expect(page.get_by_role("button", name=then)).to_be_visible()
            assert server.get("/models/owners").json()["version"] == live

        page.get_by_role("link", name="fitserve").click()
        expect(page.get_by_role("heading", name="Datasets")).to_be_visible()
        assert page.context.storage_state() == {"cookies": [], "origins": []}
        assert [url for url in requested if KEY in url] == []

        reader = store.keys.create("reader", ["predict"], [], None)
        limited = {"authorization": f"Bearer {store.keys.create('other', ['write'], ['x'], None)}"}
        eventually(lambda: server.get("/overview", headers=limited).is_success)
        assert "owners" not in server.get("/overview", headers=limited).text
        for path in ("/models/owners/report", "/datasets/owners/page"):
            assert server.get(path, headers=limited | BROWSER).status_code == 403

        page.get_by_role("button", name="Forget key").click()
        enter_key(page, reader)
        expect(page.locator("main h2")).to_have_text(["Models"])
        page.get_by_role("link", name="owners:1").click()
        expect(page.locator("main").get_by_role("button")).to_have_text(["Predict"])


@pytest.mark.slow
def test_jobs_appear_by_themselves_and_can_be_cancelled(browser, start_server):
    server = start_server(workers=0)
    server.upload(frames.churn(50), "churn")
    with visit(browser, server) as (page, _):
        page.goto("/datasets/churn/page")
        page.get_by_role("button", name="Train").click()
        expect(page.get_by_text("waiting for a worker")).to_be_visible()
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_role("alert")).to_contain_text("cancelled")

        page.goto("/")
        expect(page.locator("[data-job] .tag")).to_have_text(["cancelled"])
        server.post("/train", json={"dataset": "churn", "target": "churned"})
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("[data-job] .tag")).to_have_text(["cancelled", "cancelled"])

        server.post("/train", json={"dataset": "churn", "algorithm": "pca", "name": "map"})
        expect(page.get_by_role("progressbar")).to_be_visible()
        start_server()
        expect(page.get_by_role("link", name="map:1")).to_have_count(2)


def upload(page, path):
    page.get_by_label("File", exact=True).set_input_files(path)
    page.get_by_role("button", name="Upload").click()


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Continue").click()


def predict(page):
    page.get_by_role("button", name="Predict").click()
    expect(page.locator(".answer")).to_be_visible()
    return json.loads(page.locator(".answer").inner_text())


def run_curl(page, **variables):
    """The answer to the page's curl line, as a shell reads it."""
    line, path = page.locator(".curl").inner_text(), {"PATH": os.environ["PATH"]}
    run = subprocess.run(["sh", "-c", line], env=path | variables, capture_output=True, check=True)
    return json.loads(run.stdout)
