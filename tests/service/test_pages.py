"""The pages, as the server sends them."""

import html
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from algorithms.catalogue import CATALOGUE, lookup
from algorithms.parameters import parameter_model
from service.api.pages.charts import Chart, Series
from service.tasks.registry import TASK_NAMES, task_class, tasks_of
from service.tasks.request import TASK_FIELDS, TrainRequest
from tests import frames
from tests.servers import unique
from tests.service.marked_up import ID, TARGET, marked_up

BROWSER = {"accept": "text/html,application/xhtml+xml"}


def report(server, model):
    response = server.get(f"/models/{model['ref']}/report")
    assert response.status_code == 200, server.log[-3000:]
    return response.text


def titles(page):
    return {html.unescape(title) for title in re.findall("<figcaption><h3>(.*?)</h3>", page)}


def numbers_of(pattern, page):
    return [float(text.replace(",", "")) for text in re.findall(pattern, page)]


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

    paths = ["/overview", f"/datasets/{dataset['ref']}/page"]
    paths += [f"/models/{model['ref']}/report/{tab}" for tab in ("versions", "monitor")]
    others = [server.get(path).text for path in paths]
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
    lost = server.get("/no/such/page", headers=BROWSER)
    assert (lost.status_code, '<a href="/">See all' in lost.text) == (404, True)
    assert server.get("/no/such/page", headers={"accept": "text/html, */*"}).json()["status"] == 404


@pytest.mark.parametrize(("positive", "sign"), [("yes", -1), ("no", 1)])
def test_coefficients_speak_of_the_class_that_the_metrics_do(server, customers, positive, sign):
    body = {"algorithm": "logistic_regression", "features": ["months"], "positive": positive}
    page = report(server, server.train(customers, name=unique(), target="churned", **body))
    assert f"in favour of “{positive}”" in page
    assert f"The positive class is “{positive}”" in page
    # The longer customers have stayed, the less likely they are to leave.
    (months,) = numbers_of(r'(?s)<th title="months">.*?"number">(.*?)<', page)
    assert sign * months == pytest.approx(0.12, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASK_NAMES)
def test_the_form_to_train_has_every_field_that_a_task_takes(server, customers, task):
    takes, address = task_class(task), f"/datasets/{customers['ref']}/page/training"
    expected = TrainRequest.model_fields.keys() - (TASK_FIELDS - takes.accepts)
    for algorithm in [name for name in ("auto", *CATALOGUE) if task in tasks_of(name)]:
        form = server.post(address, json={"task": task, "algorithm": algorithm}).raise_for_status()
        paths = [json.loads(html.unescape(one)) for one in re.findall('-path="(.*?)"', form.text)]
        assert {path[0] for path in paths} | {"columns", "params", "dataset"} == expected
        assert [path[1] for path in paths if path[0] == "columns"] == list(takes.roles)
        if algorithm != "auto" and task != "multilabel":
            declared = parameter_model(lookup(algorithm, task)).model_fields
            offered = {path[1] for path in paths if path[0] == "params"}
            assert offered == {*declared, *takes.task_params}


def test_a_key_is_shown_only_links_and_forms_that_it_can_use(keyed, key_with):
    dataset = keyed.upload(frames.churn(100))
    name = unique()
    for _ in range(2):
        keyed.train(dataset, name=name, algorithm="decision_tree", target="churned")
    for scopes, models in ((["predict"], []), (["write"], []), (["write", "predict"], [name])):
        headers, seen, unseen = key_with(*scopes, models=models), {}, {"/overview"}
        while unseen:
            answer = keyed.get(path := unseen.pop(), headers=headers)
            assert answer.status_code == 200, path
            seen[path] = answer.text
            links = set(re.findall('<a [^>]*href="(/[^"]+)"', answer.text))
            unseen |= {link for link in links if name in link or dataset["name"] in link} - {*seen}
        everything = "".join(seen.values())
        assert f"/models/{name}:1/report/versions" in seen
        assert ('"POST /predict"' in everything) == ("predict" in scopes)
        assert ('"PUT /models' in everything) == ("write" in scopes)
        assert "?all=true" not in everything
        assert ("/export" in everything) == (scopes == ["write"])
        assert not models or "basic" not in everything
